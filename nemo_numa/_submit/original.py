"""What NeMo-Run would have started for a task, had it not been wrapped."""

import re
from dataclasses import dataclass

from nemo_numa._rank.python_command import parse_python
from nemo_numa._submit.preamble import Target

_PYTHON = re.compile(r"(.*/)?python[\d.]*")


@dataclass(frozen=True)
class Original:
    """The fields that the task had before it was wrapped.

    In the methods, `inline_file` is the file that holds an inline task's text, or None if no file does.
    `runner_arguments` are the arguments for the module that runs a Partial, and are empty for a Script.
    """

    name: str
    path: str
    inline: str
    m: bool
    entrypoint: str

    @property
    def runs_python(self) -> bool:
        """Whether the entrypoint ends with a Python and its flags, as `uv run python -W ignore` does."""
        words = self.entrypoint.split()
        for place, word in enumerate(words, 1):
            if _PYTHON.fullmatch(word) and parse_python([*words[place:], "task"]).program == "task":
                return True
        return False

    def text_is_an_argument(self, inline_file: str | None) -> bool:
        """Whether the task is inline text that no file holds, so that it must follow `-c`."""
        return bool(self.inline) and not inline_file

    def under_torchrun(self, inline_file: str | None, runner_arguments: list[str]) -> Target:
        """The command that a worker of torchrun would run. torchrun ignores every entrypoint but `python`."""
        if self.m:  # Even where there is inline text too.
            return Target(["-m", self.path, *runner_arguments], python=True)
        if self.text_is_an_argument(inline_file):
            return self.without_launcher(None, [])
        program = self._program(inline_file, [])
        return Target(program, python=self.entrypoint == "python", otherwise=self.entrypoint)

    def without_launcher(self, inline_file: str | None, runner_arguments: list[str]) -> Target:
        program = self._program(inline_file, runner_arguments)
        if self.runs_python:
            return Target(program, python=True)
        if self.text_is_an_argument(inline_file):
            return Target([*self.entrypoint.split(), *program])
        return Target([self.entrypoint, *program])

    def _program(self, inline_file: str | None, runner_arguments: list[str]) -> list[str]:
        """What follows the entrypoint."""
        if not self.inline:
            if self.m:
                return ["-m", self.path, *runner_arguments]
            return [self.path, *runner_arguments]
        if inline_file:
            return [inline_file]
        if self.runs_python:
            return ["-c", self.inline]
        return ["-c", self.inline, "bash"]  # A shell takes the word after the text as $0.
