"""Deciding whether a command can run in this interpreter, and starting a command that can't."""

import errno
import os
import signal
import sys
from shutil import which
from typing import NoReturn

from ..bind import log
from ..errors import one_line
from ..host.process import Process
from ..launchers import WRAPPERS
from ..python_command import is_python, parse_python


def interpreter_flags() -> list[str]:
    """The flags that this interpreter was started with."""
    return list(parse_python(sys.orig_argv[1:]).flags)


def python_arguments(command: list[str], for_this_python: bool) -> list[str] | None:
    """What `command` would hand to this very interpreter, or None if it is another program."""
    if for_this_python:
        return command
    program = which(command[0])
    if program is None:
        return command if command[0].endswith(".py") and os.path.isfile(command[0]) else None
    # A venv's python is a link to the base one, so the folder must match too.
    ours = os.path.samefile(os.path.dirname(program) or ".", os.path.dirname(sys.executable))
    if ours and os.path.samefile(program, sys.executable) and interpreter_flags() in ([], ["-u"]):
        return command[1:]
    return None


def is_compiled(command: list[str]) -> bool:
    """Whether the command is a binary that does the work itself, and so is no interpreter, shell or wrapper."""
    name = command[0].rpartition("/")[2]
    if is_python(name) or name in WRAPPERS or command[0] == sys.executable:
        return False
    try:
        with open(which(command[0]) or "", "rb") as program:
            return program.read(4) == b"\x7fELF"
    except OSError:
        return False


def become(command: list[str], otherwise: list[str], before: dict[str, str]) -> NoReturn:
    """Replace this process by `command`, run with the program `otherwise` if it is not executable.

    Python ignores two signals and may set LC_CTYPE as it starts. The command gets the signals and the environment that
    this process was given, but for the variables that we have changed since `os.environ` was as in `before`.
    """
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    environment = Process().environment() or dict(os.environ)
    for removed in before.keys() - os.environ.keys():
        environment.pop(removed, None)
    environment.update(os.environ.items() - before.items())
    if otherwise and not which(command[0]):
        command = [*otherwise, *command]
    try:
        try:
            os.execve(which(command[0]) or _path_of(command[0]), command, environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            shell = which("bash") or "/bin/sh"  # As a shell runs a script that has no shebang.
            os.execve(shell, [shell, which(command[0]) or "", *command[1:]], environment)
    except OSError as error:
        problem = f"cannot run {one_line(command[0])!r}: {error.strerror}. Remedy: check its path and permissions."
        log.write_line(f"{log.TAG} error: host={os.uname().nodename} code=cannot-run {problem}")
        os._exit(127 if error.errno == errno.ENOENT else 126)


def _path_of(program: str) -> str:
    if "/" not in program:
        raise FileNotFoundError(errno.ENOENT, "it is not on PATH")
    return program
