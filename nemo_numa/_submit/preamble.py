"""The script that a carried task becomes. It is both bash and Python, so it starts under either."""

import os
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from nemo_numa._rank.options import OPTIONS
from nemo_numa._rank.version import VERSION
from nemo_numa._submit import archive

# Without a launcher, NeMo-Run lets us choose the whole command. This word then comes before `run`'s own arguments.
WHOLE_COMMAND = "--nemo-numa-command"


@dataclass(frozen=True)
class Target:
    """What a launcher would have started, without the task's arguments."""

    words: list[str]
    python: bool = False  # The words are arguments for the launcher's Python.
    otherwise: str = ""  # The entrypoint, for a path that turns out not to be executable.

    def run_arguments(self, *, encode: bool = False) -> list[str]:
        flags = []
        if self.python:
            flags.append("--python")
        elif self.otherwise:
            flags.append(f"--otherwise={encoded(self.otherwise)}")
        if encode:
            return [*flags, f"--encoded={len(self.words)}", "--", *map(encoded, self.words)]
        return [*flags, "--", *self.words]


def encoded(text: str) -> str:
    """`text` in characters that no executor quotes, expands or escapes."""
    return quote(text, safe="=:,/", errors="surrogateescape").replace("~", "%7E")


def option_flags(arguments: Mapping[str, str], submitted: Mapping[str, str] | None = None) -> list[str]:
    """The flags of `run` for these options."""
    flags = [f"{OPTIONS[name].flag}={encoded(value)}" for name, value in arguments.items()]
    for name, value in (submitted or {}).items():
        if name not in arguments:
            flags.append(f"--submitted={name}={encoded(value)}")
    return flags


def carried_command(arguments: Mapping[str, str], python: str = "python3") -> list[str]:
    """The start of a command that binds and then runs the words after it, where no file can be shipped."""
    start = f"from {archive.CARRIED_PACKAGE} import start; start.main(sys.argv[1:], loaded)"
    return [python, *archive.python_arguments_with_zip(start), *option_flags(arguments), "--"]


def write(file: Path, flags: list[str], target: Target, *, comments: bool = True) -> None:
    """Write the preamble, and beside it the zip, with or without its `comments`."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"#!/usr/bin/bash\n{render(flags, target, comments=comments)}")
    file.chmod(0o755)
    draft = file.with_name(f".{uuid.uuid4().hex}")  # Another task of the job may be running from the zip already.
    draft.write_bytes(archive.zip_bytes(comments=comments))
    draft.replace(file.with_name(archive.zip_name(comments=comments)))


def render(flags: list[str], target: Target, *, comments: bool = True) -> str:
    values = {
        "VERSION": VERSION,
        "ZIP_NAME": archive.zip_name(comments=comments),
        "ZIP_SHA256": archive.zip_sha256(comments=comments),
        "BASH_TASK": " ".join(map(bash_word, target.run_arguments())),
        # A Python task must get the launcher's interpreter, however old. Any other task takes the first that will do.
        "PYTHON_TEST": "" if target.python else "import ctypes, sys; sys.exit(sys.version_info < (3, 10))",
        "ON_ERROR": _on_error_in_bash(flags),
        "OPTIONS": ascii(flags),
        "TASK": ascii(target.run_arguments()),
    }
    template = Path(__file__).with_name("preamble.txt").read_text(encoding="ascii")
    return re.sub(r"@([A-Z_0-9]+)@", lambda placeholder: values[placeholder[1]], template)


def _on_error_in_bash(flags: list[str]) -> str:
    """An argument outranks the rank's variable, which outranks the submitter's."""
    values = dict(flag.rpartition("=")[::2] for flag in flags)
    if argument := values.get("--on-error"):
        return bash_word(argument)
    return f"${{numa_on_error:-{bash_word(values.get('--submitted=on_error', 'fail'))}}}"


def bash_word(text: str) -> str:
    """Quoted for bash, in a form that can't end the Python string around it."""
    if re.fullmatch(r"[\w./=:,%-]+", text, re.ASCII):
        return text
    return "$'" + re.sub(rb"[^\w ./-]", lambda byte: b"\\x%02x" % byte[0][0], os.fsencode(text)).decode() + "'"
