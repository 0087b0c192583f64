"""Reading Python's own command line: the interpreter's flags, the program, and the program's arguments."""

from collections.abc import Sequence
from dataclasses import dataclass

_PROGRAM_KINDS = {"m": "module", "c": "code"}
_LETTERS_WITH_VALUES = "mcWX"


@dataclass(frozen=True)
class PythonCommand:
    flags: tuple[str, ...]  # Each flag by itself, with its value: `-uW error` gives -u and -Werror.
    kind: str  # script, module, code or stdin.
    program: str  # The script's path, the module's name, or the code.
    arguments: tuple[str, ...]


def is_python(word: str) -> bool:
    return word.rpartition("/")[2].startswith("python")


def parse_python(words: Sequence[str]) -> PythonCommand:
    """`words` are what follows the interpreter's name."""
    rest, flags = list(words), []
    while rest and rest[0].startswith("-") and rest[0] != "-":
        word = rest.pop(0)
        if word == "--":
            break
        if word.startswith("--"):
            flags.append(word)
            if word == "--check-hash-based-pycs" and rest:
                flags.append(rest.pop(0))
            continue
        for place, letter in enumerate(word[1:], 2):
            if letter not in _LETTERS_WITH_VALUES:
                flags.append(f"-{letter}")
                continue
            value = word[place:] or (rest.pop(0) if rest else "")
            if letter in _PROGRAM_KINDS:
                return PythonCommand(tuple(flags), _PROGRAM_KINDS[letter], value, tuple(rest))
            flags.append(f"-{letter}{value}")
            break
    if not rest or rest[0] == "-":
        return PythonCommand(tuple(flags), "stdin", "", tuple(rest[1:]))
    return PythonCommand(tuple(flags), "script", rest[0], tuple(rest[1:]))
