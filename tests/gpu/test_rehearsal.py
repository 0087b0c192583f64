"""`scripts/test -m gpu` runs on the stand-ins too, so that it still works on the day that somebody has a GPU."""

import os
import subprocess

import pytest

from tests.launchers.host import GPUS, sandbox
from tests.support.cli import OWN_PID_NAMESPACE
from tests.support.cuda_standin import CUDA_PYTHON, cuda_standin
from tests.support.paths import ROOT

# The real programs run on the stand-in anyway. These few try each way of wrapping, and a network of their own.
SOME_TESTS = "not test_placement or bindings-sweep or (test_unwrapped and wrapped-after-torchrun)"


@pytest.mark.slow
def test_the_gpu_tests_pass_with_no_network_on_a_python_that_has_no_test_plugins(standins, tmp_path):
    (tmp_path / "dev").mkdir()
    env = {
        "PATH": f"{CUDA_PYTHON.parent}:{standins.smi}:{os.defpath}",
        "HOME": str(tmp_path),
        "FAKE_HOLDERS": str(tmp_path / "dev/holders"),
        "CUDA_VISIBLE_DEVICES": "1,2,3",  # The job has only some of the node's GPUs.
        **standins.driver(GPUS),
        **cuda_standin().for_torch,
    }
    options = ["-m", "gpu", "-k", SOME_TESTS, f"--basetemp={tmp_path / 'inner'}"]
    command = [*sandbox(tmp_path, nodes=1), *OWN_PID_NAMESPACE, ROOT / "scripts/test", *options]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0 and "skipped" not in result.stdout, result.stdout + result.stderr
    gpus_with_contexts = {line.split()[1] for line in (tmp_path / "dev/holders").read_text().splitlines()}
    assert gpus_with_contexts == {"1", "2", "3"}
