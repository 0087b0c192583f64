import shutil
import sys
from pathlib import Path

import pytest

from tests.launchers.host import GPUS, sandbox
from tests.rank.conftest import bound, execute  # noqa: F401
from tests.support.standins import SMALL_TORCH, fake_gpus, rank_lines

SITE = {"NEMO_NUMA_SITE": 1}
WITH_MEMORY = {"NEMO_NUMA_MEMORY": "auto"}  # Only node 0 has real memory.


def add_driver_program(folder):
    shutil.copy(Path(__file__).with_name("driver_program.py"), folder)
    (folder / "cupy.py").touch()
    (folder / "small_torch").symlink_to(SMALL_TORCH)


@pytest.fixture
def on_two_nodes(execute, tmp_path):  # noqa: F811
    """`execute` on a made-up host: CPU 0 and GPUs 0-1 are node 0, CPU 1 and GPUs 2-3 node 1. Only CPUs are bound."""
    enter = sandbox(tmp_path, nodes=2)
    add_driver_program(tmp_path)

    def run(command, env=None, program=None):
        if program:
            (tmp_path / "train.py").write_text(f"import os, sys\nfrom driver_program import *\n{program}")
        variables = {"FAKE_GPUS": fake_gpus(GPUS), "NEMO_NUMA_MEMORY": "none", "TMPDIR": tmp_path, **(env or {})}
        return execute([*enter, *command], variables)

    return run


@pytest.fixture
def followed(on_two_nodes):
    """Run a program under `nemo-numa run`."""

    def followed(program, env=None, before=()):
        result = on_two_nodes([*before, sys.executable, "-m", "nemo_numa.run", "--", "train.py"], env, program)
        assert result.returncode == 0, result.stderr
        return result

    return followed


def bound_lines(log, *keys):
    """These fields of each rank line, but for the line that only says that a process is followed."""
    return [tuple(line.get(key) for key in keys) for line in rank_lines(log) if line["status"] != "following"]
