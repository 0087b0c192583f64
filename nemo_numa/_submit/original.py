"""What NeMo-Run would have started for a task, had it not been wrapped."""

import re
from dataclasses import dataclass, field

from nemo_numa._rank.python_command import parse_python
from nemo_numa._submit.preamble import Target

_PYTHON = re.compile(r"(.*/)?python[\d.]*")


@dataclass
class Original:
    """The fields that the task had before it was wrapped, and what packaging adds to them."""

    name: str
    path: str
    inline: str
    m: bool
    entrypoint: str
    inline_file: str | None = None  # The file that holds an inline task's text, if one does.
    runner_arguments: list[str] = field(default_factory=list)  # For the module that runs a Partial.

    @property
    def runs_python(self) -> bool:
        """Whether the entrypoint ends with a Python and its flags, as `uv run python -W ignore` does."""
        words = self.entrypoint.split()
        for place, word in enumerate(words, 1):
            if _PYTHON.fullmatch(word) and parse_python([*words[place:], "task"]).program == "task":
                return True
        return False

    @property
    def text_is_an_argument(self) -> bool:
        """Whether the task is inline text that no file holds, so that it must follow `-c`."""
        return bool(self.inline) and not self.inline_file

    def under_torchrun(self) -> Target:
        """The command that a worker of torchrun would run. torchrun ignores every entrypoint but `python`."""
        if self.m:  # Even where there is inline text too.
            return Target(["-m", self.path, *self.runner_arguments], python=True)
        if self.text_is_an_argument:
            return self.without_launcher()
        return Target(self._program(), python=self.entrypoint == "python", otherwise=self.entrypoint)

    def without_launcher(self) -> Target:
        if self.runs_python:
            return Target(self._program(), python=True)
        if self.text_is_an_argument:  # A shell takes the word after the text as $0.
            return Target([*self.entrypoint.split(), *self._program(), "bash"])
        return Target([self.entrypoint, *self._program()])

    def _program(self) -> list[str]:
        """What follows the entrypoint."""
        if self.inline_file:
            return [self.inline_file]
        if self.inline:
            return ["-c", self.inline]
        if self.m:
            return ["-m", self.path, *self.runner_arguments]
        return [self.path]
