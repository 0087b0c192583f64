import os
import subprocess
import sys

import pytest

from tests.support.paths import ROOT
from tests.support.standins import write_preamble


@pytest.fixture
def execute(tmp_path, standins):
    """Run a command in tmp_path, in a small environment with one stand-in GPU."""

    def execute(command, env=None, **details):
        path = f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"
        variables = {"PATH": path, "PYTHONPATH": ROOT, **standins.driver(["0000:fe:00.0"]), **(env or {})}
        variables = {name: str(value) for name, value in variables.items() if value is not None}
        details = {"capture_output": True, "text": True, "timeout": 120, "cwd": tmp_path, **details}
        return subprocess.run(command, env=variables, **details)

    return execute


@pytest.fixture(params=["carried", "installed"])
def bound(request, tmp_path):
    """From what would follow `python`, or from another command, to the command that runs it bound."""

    def bound(*words, python=True, interpreter=sys.executable):
        words = list(map(str, words))
        if request.param == "installed":
            return [interpreter, "-m", "nemo_numa.run", "--", *([interpreter] if python else []), *words]
        preamble = write_preamble(tmp_path / "the preamble.sh", words, python)
        return [interpreter, preamble] if python else [preamble]

    return bound
