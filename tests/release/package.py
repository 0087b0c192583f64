"""The package, today's or a released one, run as a user runs it."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.paths import ROOT

_WRITE_PREAMBLE = """
import pathlib, sys
from nemo_numa._submit import preamble
preamble.write(pathlib.Path(sys.argv[1]), [], preamble.Target(sys.argv[2:]))
"""


@dataclass(frozen=True)
class Package:
    parent: Path  # The folder that holds nemo_numa.
    interpreter: str = sys.executable
    enter: tuple[str, ...] = ()  # The words that start a command on a made-up host.

    def environment(self, variables=None):
        return {**os.environ, "PYTHONPATH": str(self.parent), **(variables or {})}

    def python(self, *arguments, cwd, env=None):
        """`cwd` comes first on Python's path, so it must not be the checkout."""
        return subprocess.run(
            [*self.enter, self.interpreter, *map(str, arguments)],
            cwd=cwd,
            env=self.environment(env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def command(self, *arguments, cwd, env=None):
        return self.python("-m", "nemo_numa", *arguments, cwd=cwd, env=env)

    def write_preamble(self, path, command):
        """Write the files that carry this package to `command`. Returns the words that start them."""
        stdout_of(self.python("-c", _WRITE_PREAMBLE, path, *command, cwd=path.parent))
        return ["bash", str(path)]

    def source(self):
        paths = [path for kind in ("py", "sh", "txt") for path in self.parent.glob(f"nemo_numa/**/*.{kind}")]
        return "".join(path.read_text() for path in paths)


TODAY = Package(ROOT)


@dataclass(frozen=True)
class Release:
    version: str
    commit: str

    def __str__(self):
        return self.version

    @property
    def frozen(self):
        """The folder that freeze.py has filled by running this release. Never edit its files."""
        return Path(__file__).with_name("v" + self.version.replace(".", "_"))

    @property
    def interface(self):
        return json.loads((self.frozen / "interface.json").read_text())

    @property
    def outcomes_on_a_host(self):
        return json.loads((self.frozen / "on_a_host.json").read_text())

    def is_at_least(self, other):
        return RELEASES.index(self) >= RELEASES.index(other)

    def unpack(self, folder):
        """The package as this release had it. Only freeze.py runs an old release."""
        paths = ["nemo_numa", *(["nemo_numa.pth"] if self.is_at_least(V1_1) else [])]
        archive = subprocess.run(["git", "-C", ROOT, "archive", self.commit, *paths], capture_output=True, check=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        return Package(folder)


V1_0 = Release("1.0.0", "bf8791b")
V1_1 = Release("1.1.0", "097e1ac")  # The first release that follows.
V1_2 = Release("1.2.0", "69b00d5")
RELEASES = [V1_0, V1_1, V1_2]  # The oldest comes first.


def stdout_of(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
