"""Finding commands in a task's text, such as `PYTHONPATH=/code python train.py`, that would drop our hook.

The hook is the sitecustomize module, on PYTHONPATH, that binds the Python processes which a task starts.
"""

import re
from collections.abc import Iterator

from nemo_numa._rank.follow.pythonpath import way_of_losing_hook
from nemo_numa._rank.launchers import launcher_in
from nemo_numa._rank.python_command import is_python, parse_python
from nemo_numa._rank.variables import HANDOFF_VARIABLE
from nemo_numa._submit.visible_commands import Command

_INHERITED = "$PYTHONPATH"  # Stands for any value that still has the hook.
_REFERENCE = re.compile(r"\$\{?(\w+)")
_MAY_TRAIN = re.compile(r"bash|sh|.*\.(py|sh)")
_BINDS_ITSELF = ("nemo_numa.run", "nemo-numa")


def how_hook_is_lost(commands: list[Command], *, installed: bool, task_is_rank: bool) -> str | None:
    """The words that lose the hook, such as "python -I". None if the hook is kept, or is not needed.

    A task that is a rank itself is bound before its text runs. It needs the hook only if it starts a launcher.
    """
    starts_launcher = any(launcher_in(command.words) for command in commands)
    if task_is_rank and not starts_launcher:
        return None
    for command, pythonpath in _with_pythonpath(commands):
        is_launcher = launcher_in(command.words) is not None
        needs_hook = is_launcher if starts_launcher else _may_train(command.words)
        if not needs_hook or any(word.endswith(_BINDS_ITSELF) for word in command.words):
            continue
        if pythonpath != _INHERITED and not installed:  # An installed package's .pth file needs no PYTHONPATH.
            return f"PYTHONPATH={pythonpath}" if pythonpath else "unset PYTHONPATH"
        way = None
        if HANDOFF_VARIABLE not in command.variables:
            way = way_of_losing_hook(["env", *command.env_flags], installed)
        if not is_launcher:  # A launcher's workers don't get its interpreter's flags.
            way = way or way_of_losing_hook(command.words, installed)
        if way:
            return way
    return None


def _with_pythonpath(commands: list[Command]) -> Iterator[tuple[Command, str]]:
    """Each command that runs something, and its PYTHONPATH. A script may save PYTHONPATH, and later restore it."""
    shell = {"PYTHONPATH": _INHERITED}
    for command in commands:
        variables = dict(shell) if command.words else shell
        for name, value in command.variables.items():
            keeps_hook = any(variables.get(other) == _INHERITED for other in _REFERENCE.findall(value))
            variables[name] = _INHERITED if keeps_hook else value
        if command.words:
            yield command, variables["PYTHONPATH"]


def _may_train(words: list[str]) -> bool:
    if is_python(words[0]):
        python = parse_python(words[1:])
        return python.kind != "code" and python.program != "pip"
    return "-c" not in words[1:3] and _MAY_TRAIN.fullmatch(words[0].rpartition("/")[2]) is not None
