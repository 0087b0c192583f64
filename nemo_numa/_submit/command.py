"""The first half of `nemo-numa submit`: find the Python behind the user's command, and start it on `command_main`."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from nemo_numa._rank import options
from nemo_numa._rank.errors import InputError
from nemo_numa._rank.python_command import is_python, parse_python
from nemo_numa._submit.wrap import check_delivery_name

_MAIN = Path(__file__).with_name("command_main.py")
# pip starts a console script with these words if Python's path is too long for a shebang, or has a space.
_LONG_SHEBANG = "#!/bin/sh\n'''exec' "


def become_command(command: Sequence[str], binding: Mapping[str, str], delivery: str | None) -> NoReturn:
    """Replace this process by `command`, whose tasks then get the options `binding` and the `delivery`."""
    if delivery is not None:
        check_delivery_name(delivery)
    options.resolve(binding, {})
    if options.read_flag(os.environ) is None:
        os.environ[options.FLAG] = "1"  # A `wrap_task` in the script itself then acts too, with its own options.

    python, *arguments = python_command(command)
    parsed = parse_python(arguments)
    if parsed.kind not in ("script", "module") or not parsed.program:
        raise InputError("usage", f"{shlex.join(command)} names no script or module", "put the code in a file")
    if parsed.kind == "script" and not os.path.isfile(parsed.program):
        raise InputError("cannot-start", f"{parsed.program} is not a file", "check the script's path")

    request = json.dumps({"options": binding, "delivery": delivery})
    program = ["-m" if parsed.kind == "module" else "--", parsed.program, *parsed.arguments]
    try:
        os.execvp(python, [python, *parsed.flags, str(_MAIN), request, *program])
    except OSError as error:
        cause = f"cannot start {python}: {error.strerror}"
        raise InputError("cannot-start", cause, "check that it is installed, executable and on PATH") from None


def python_command(command: Sequence[str]) -> list[str]:
    """`command` with its Python in front, as the kernel would start it. NeMo-Run may be in that Python alone."""
    name = command[0]
    if is_python(name) and not name.endswith(".py"):
        return list(command)
    path = shutil.which(name) or name
    interpreter = _interpreter_of(path)
    if interpreter and is_python(interpreter[0]):
        return [*interpreter, path, *command[1:]]
    if name.endswith(".py"):
        return [sys.executable, path, *command[1:]]
    cause = f"{name} is no Python script, module or console script, so the tasks that it adds would not be seen"
    remedy = "put `nemo-numa submit --` right before the Python command that submits, also inside a shell script"
    raise InputError("not-python", cause, remedy)


def _interpreter_of(path: str) -> list[str]:
    """The words of a program's shebang, without `env` and its flags. Empty if the program has none."""
    try:
        with open(path, "rb") as program:
            head = os.fsdecode(program.read(4096))
    except OSError as error:
        cause = f"cannot start {path}: {error.strerror}"
        raise InputError("cannot-start", cause, "check that it is installed and on PATH") from None
    if head.startswith(_LONG_SHEBANG):
        return shlex.split(head.removeprefix(_LONG_SHEBANG).partition(' "$0"')[0])
    words = head[2:].partition("\n")[0].split() if head.startswith("#!") else []
    if words and os.path.basename(words[0]) == "env":
        return words[2:] if words[1:2] == ["-S"] else words[1:]
    return words
