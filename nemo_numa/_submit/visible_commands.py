"""The commands that a task is seen to start. This is a rough reading: a script file's text is not visible."""

import re
from dataclasses import dataclass

from nemo_numa._rank.launchers import SHELL_KEYWORDS
from nemo_numa._submit.original import Original

_HERE_DOCUMENT = re.compile(r"<<-?\s*\W?(\w+)\W?.*?\n\s*\1$", re.DOTALL | re.MULTILINE)
_QUOTED_TEXT = re.compile(r"\"[^\"]*\"|'[^']*'")
_COMMAND_SEPARATOR = re.compile(r"&&?|\|\|?|;|(?<!=)\(")
_CASE_PATTERN = re.compile(r"(^|\bin\s|;;)\s*[^\s()]+\)")  # Such as `many)`, which stands before a command.
_ASSIGNMENT = re.compile(r"(\w+)=(.*)")
_BEFORE_A_COMMAND = ("env", "exec", "export", "time", *SHELL_KEYWORDS)
_REMOVAL = re.compile(r"(?:-u|--unset=)(\w+)")


@dataclass(frozen=True)
class Command:
    """`variables` are set for this command alone, or for all later ones if it has no `words`. Empty means unset."""

    words: list[str]
    variables: dict[str, str]
    env_flags: list[str]  # The flags of an `env` that starts the command, such as -i.


def commands_of(task: Original) -> list[Command]:
    if task.inline:
        if "python" in task.entrypoint:
            return []
        return shell_commands(task.inline)

    interpreter = task.entrypoint.split()
    if task.m:
        interpreter.append("-m")
    return [_command([*interpreter, task.path]), _command([task.path])]  # torchrun may leave out the entrypoint.


def shell_commands(text: str) -> list[Command]:
    """The commands in a shell script. Here-documents, comments and quoted text are skipped."""
    text = _HERE_DOCUMENT.sub("", text)
    text = text.replace("\\\n", " ")
    commands = []
    for line in text.splitlines():
        if line.lstrip().startswith("#"):
            continue
        unquoted = _CASE_PATTERN.sub(";", _QUOTED_TEXT.sub(_as_one_word, line))
        for command in _COMMAND_SEPARATOR.split(unquoted):
            commands.append(_command(command.split()))
    return commands


def _as_one_word(quoted: re.Match[str]) -> str:
    return re.sub(r"[\s;&]", "_", quoted[0][1:-1])


def _command(words: list[str]) -> Command:
    if words[:1] == ["unset"]:
        return Command([], dict.fromkeys(words[1:], ""), [])
    variables, env_flags = {}, []
    while words:
        word = words.pop(0)
        if word in ("-u", "--unset") and words:
            variables[words.pop(0)] = ""
        elif removal := _REMOVAL.fullmatch(word):
            variables[removal[1]] = ""
        elif assignment := _ASSIGNMENT.fullmatch(word):
            variables[assignment[1]] = assignment[2]
        elif word.startswith("-"):
            env_flags.append(word)
        elif word.rpartition("/")[2] not in _BEFORE_A_COMMAND:
            return Command([word, *words], variables, env_flags)
    return Command([], variables, [])
