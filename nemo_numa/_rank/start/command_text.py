"""What the text of a wrapped command shows. This is a rough reading: a file that a script sources is not visible."""

import os
from shutil import which

from ..launchers import launcher_in
from ..python_command import is_python

_SCRIPT_LIMIT = 1 << 16  # Bytes of a script that are read.
_MOST_FILES = 4  # The most files that are read, of those that the command names.
_AS_SPACES = str.maketrans(";&|()\"'`", " " * 8)


class CommandText:
    """The words of a command, and the text of the scripts that it names, without their comments."""

    def __init__(self, command: list[str]) -> None:
        files = [path for word in command if os.path.isfile(path := which(word) or word)]
        self.text = "\n".join([*command, *(line for path in files[:_MOST_FILES] for line in _lines_of(path))])
        self._words = self.text.translate(_AS_SPACES).split()

    @property
    def starts_python(self) -> bool:
        return any(is_python(word) or word.endswith(".py") or launcher_in([word]) for word in self._words)

    @property
    def changes_gpu_list(self) -> bool:
        return any("=" in word and word.partition("=")[0].endswith("_VISIBLE_DEVICES") for word in self._words)

    @property
    def other_binder(self) -> str | None:
        return next((word for word in self._words if word.rpartition("/")[2] in ("numactl", "taskset")), None)

    @property
    def entry_that_hides_hook(self) -> str | None:
        """Python imports only the first sitecustomize.py on its path, so a folder that has one can hide our hook."""
        for place, word in enumerate(self._words):
            if not word.startswith("PYTHONPATH="):
                continue
            value = word.removeprefix("PYTHONPATH=") or "".join(self._words[place + 1 : place + 2])  # If quoted.
            for entry in value.split(":"):
                if "PYTHONPATH" in entry:
                    break
                if entry and os.path.isfile(os.path.join(os.path.expandvars(entry), "sitecustomize.py")):
                    return f"PYTHONPATH={value}"
        return None


def _lines_of(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            data = file.read(_SCRIPT_LIMIT)
    except OSError:
        return []
    lines = [] if b"\0" in data else data.decode(errors="replace").splitlines()
    return [line.partition(" #")[0] for line in lines if line.startswith("#!") or not line.lstrip().startswith("#")]
