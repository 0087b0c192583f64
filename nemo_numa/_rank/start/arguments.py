"""The arguments of `run`. The command's help page is in `_cli`, which a rank can't import."""

import argparse
from dataclasses import dataclass
from typing import NoReturn
from urllib.parse import unquote

from ..errors import InputError
from ..options import OPTIONS, resolve
from ..python_command import is_python, parse_python


@dataclass(frozen=True)
class RunArguments:
    command: list[str]
    options: dict[str, str]
    submitted: dict[str, str]  # Options from the submitter's environment, which the rank's environment outranks.
    python: bool  # The command is the arguments for this interpreter.
    otherwise: list[str]  # The program that runs the command, if that is not executable.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError("usage", message, "use nemo-numa run [options] -- CMD...; --help lists the options")


def parse_arguments(argv: list[str]) -> RunArguments | None:
    """None if `argv` asks for help. Raises InputError."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("-h", "--help", action="store_true")
    for name, option in OPTIONS.items():
        parser.add_argument(option.flag, dest=name, type=_decoded)
    # `wrap_task` passes these flags, and NeMo-Run's stored experiments hold them, so their meanings never change.
    parser.add_argument("--submitted", action="append", default=[], type=_decoded)  # NAME=VALUE
    parser.add_argument("--python", action="store_true")
    parser.add_argument("--otherwise", default="", type=_decoded)
    parser.add_argument("--encoded", default=0, type=int)  # The first so many words of the command are encoded too.
    parser.add_argument("--summary")  # This is only for whoever reads the command.
    # DeepSpeed and torch.distributed.launch put this flag first, and it is meant for the program.
    parser.add_argument("--local_rank")
    parser.add_argument("--local-rank", dest="local_rank_with_dash")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    parsed = parser.parse_args(argv)
    if parsed.help:
        return None

    words = parsed.command[1:] if parsed.command[:1] == ["--"] else parsed.command
    command = [*map(_decoded, words[: parsed.encoded]), *words[parsed.encoded :]]
    if not command:
        parser.error("no command was given")
    for flag, value in (("--local_rank", parsed.local_rank), ("--local-rank", parsed.local_rank_with_dash)):
        if value is not None:
            command.insert(_first_argument(command, parsed.python), f"{flag}={value}")
    options = {name: getattr(parsed, name) for name in OPTIONS if getattr(parsed, name) is not None}
    resolve(options, {})  # A bad flag is bad usage, whatever the environment says.
    submitted = dict(pair.partition("=")[::2] for pair in parsed.submitted)
    return RunArguments(command, options, submitted, parsed.python, parsed.otherwise.split())


def _first_argument(command: list[str], for_this_python: bool) -> int:
    """Where the program's own arguments start: after the script or module, if the command is a Python."""
    if for_this_python or is_python(command[0]):
        return len(command) - len(parse_python(command if for_this_python else command[1:]).arguments)
    return 1


def _decoded(text: str) -> str:
    """`wrap_task` percent-encodes values, to get them past NeMo-Run's quoting."""
    return unquote(text, errors="surrogateescape")
