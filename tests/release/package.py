"""The package, today's or a released one, run as a user runs it."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.paths import ROOT

# A release writes a preamble through private modules, which 1.1.0 moved.
_WRITE_PREAMBLE = """
import json, sys, nemo_numa
if nemo_numa.__version__ == "1.0.0":
    from nemo_numa._submit import payload, preamble
else:
    from nemo_numa._carry import payload, preamble
program, *arguments = json.loads(sys.argv[1])
target = preamble.Target(arguments, python=True) if program == "python" else preamble.Target([program, *arguments])
print("#!/usr/bin/bash", preamble.render(payload.option_flags(json.loads(sys.argv[2])), target), sep="\\n")
"""


@dataclass(frozen=True)
class Package:
    parent: Path  # The folder that holds nemo_numa.
    interpreter: str = sys.executable

    def environment(self, variables=None):
        return {**os.environ, "PYTHONPATH": str(self.parent), **(variables or {})}

    def python(self, *arguments, cwd, env=None):
        """`cwd` comes first on Python's path, so it must not be the checkout."""
        return subprocess.run(
            [self.interpreter, *map(str, arguments)],
            cwd=cwd,
            env=self.environment(env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def command(self, *arguments, cwd, env=None):
        return self.python("-m", "nemo_numa", *arguments, cwd=cwd, env=env)

    def write_preamble(self, path, command, **options):
        """Write the script that carries this package to `command`. Returns the words that start the script."""
        written = self.python("-c", _WRITE_PREAMBLE, json.dumps(command), json.dumps(options), cwd=path.parent)
        path.write_text(stdout_of(written))
        return ["python" if command[0] == "python" else "bash", str(path)]

    def source(self):
        return "".join(path.read_text() for kind in ("py", "sh") for path in self.parent.glob(f"nemo_numa/**/*.{kind}"))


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

    def is_at_least(self, other):
        return RELEASES.index(self) >= RELEASES.index(other)

    def unpack(self, folder):
        """The package as this release had it, or None where the clone lacks the commit."""
        paths = ["nemo_numa", *(["nemo_numa.pth"] if self.is_at_least(V1_1) else [])]
        archive = subprocess.run(["git", "-C", ROOT, "archive", self.commit, *paths], capture_output=True)
        if archive.returncode:
            return None
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        return Package(folder)


V1_0 = Release("1.0.0", "bf8791b")
V1_1 = Release("1.1.0", "097e1ac")  # The first release that follows.
V1_2 = Release("1.2.0", "69b00d5")
RELEASES = [V1_0, V1_1, V1_2]  # The oldest comes first.


def stdout_of(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
