"""Getting the hook into a process's Python descendants, without changing what their PYTHONPATH means.

Python imports a module named sitecustomize as it starts, so our folder with that module goes first on PYTHONPATH. Where
the package is installed, its .pth file starts the same hook.
"""

import os
import re
import shutil
import sys
from collections.abc import Sequence

from ..errors import Notice
from ..interpreter import FOLDER
from ..python_command import is_python, parse_python
from ..variables import HANDOFF_VARIABLE

_HOOK = "/follow/hook"  # The folder of sitecustomize.py, within this package.
# With PYTHONPATH unset, `PYTHONPATH=$PYTHONPATH:/lib` makes an empty entry, which means the working folder. This ending
# tells sitecustomize.py that our entry has taken the place of that empty one.
_FOR_EMPTY_ENTRY = "/."

# The ways in which a shell script or a Python program gives an unset PYTHONPATH a default.
_GIVES_DEFAULT = re.compile(
    r"""\$\{PYTHONPATH:?[-=](?!["']*\})[^}]*\}"""
    r"""|-z\s+"?\$\{?PYTHONPATH\b"""
    r"""|(?:setdefault|get|getenv)\(\s*["']PYTHONPATH["']\s*,\s*(?!["']{2}|None)"""
    r"""|["']PYTHONPATH["']\s+not\s+in\b"""
)
# The ways in which they check that PYTHONPATH is set before they extend it.
_AVOIDS_EMPTY_ENTRY = re.compile(
    r"""\$\{PYTHONPATH:?\+"""
    r"""|-n\s+"?\$\{?PYTHONPATH\b"""
    r"""|(?:get|getenv)\(\s*["']PYTHONPATH["']\s*(?:,\s*None\s*)?\)"""
    r"""|["']PYTHONPATH["']\s+in\b"""
)


def add_hook(script: str = "") -> Notice | None:
    """`script` is the visible text of what will run. Returns a warning if the hook can't be handed on."""
    if ":" in FOLDER or FOLDER.startswith("/proc/"):  # The second is a zip that only this process holds.
        return None if _is_installed() else hook_lost(f"the path {FOLDER}")
    entries = os.environ["PYTHONPATH"].split(":") if os.environ.get("PYTHONPATH") else []
    hook = FOLDER + _HOOK
    # An ancestor's hook may be on another host or in another container, so ours replaces it.
    others = [entry for entry in entries if not entry.removesuffix(_FOR_EMPTY_ENTRY).endswith(_HOOK)]
    if not others:
        if _is_installed():
            return None
        if default := _GIVES_DEFAULT.search(script):
            return hook_lost(default[0].strip())
    was_unset = not entries or any(entry.endswith(_HOOK + _FOR_EMPTY_ENTRY) for entry in entries)
    if was_unset and not _AVOIDS_EMPTY_ENTRY.search(script):
        hook += _FOR_EMPTY_ENTRY
    os.environ["PYTHONPATH"] = ":".join([hook, *others])
    return None


def _is_installed() -> bool:
    """Whether the Pythons that a job is likely to start have our .pth file, and so need no PYTHONPATH."""
    return all(map(_has_pth_file, {sys.executable, shutil.which("python3") or sys.executable}))


def _has_pth_file(python: str) -> bool:
    prefix, version = os.path.dirname(os.path.dirname(python)), os.path.basename(os.path.realpath(python))
    for folder in (f"{prefix}/lib/{version}/site-packages", f"{prefix}/local/lib/{version}/dist-packages"):
        if os.path.isfile(path := f"{folder}/nemo_numa.pth") and os.access(path, os.R_OK):
            with open(path, errors="replace") as file:
                return HANDOFF_VARIABLE in file.read()
    return False


def way_of_losing_hook(command: Sequence[str], installed: bool) -> str | None:
    """The part of a command that keeps the hook from the Python that the command starts.

    `installed` says that the .pth file is a second way in, which only `python -S` skips.
    """
    if command and is_python(command[0]):
        skipping = ("-S",) if installed else ("-S", "-I", "-E")
        return next((f"python {flag}" for flag in parse_python(command[1:]).flags if flag in skipping), None)
    if command and command[0].rpartition("/")[2] == "env":
        for word in command[1:]:
            if word in ("-", "-i", "--ignore-environment"):
                return f"env {word}"
            if not word.startswith("-"):
                break
    return None


def hook_lost(way: str) -> Notice:
    cause = f"`{way}` keeps nemo_numa out of the Python processes that are started that way, so they may not bind"
    remedy = (
        f"set PYTHONPATH for the job and keep its entries and {HANDOFF_VARIABLE}, "
        "or install nemo_numa in the image and call nemo_numa.follow() first"
    )
    return Notice("hook-lost", cause, remedy)
