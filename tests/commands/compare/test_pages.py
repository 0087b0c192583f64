"""The measurement in "Getting started", and the ranking in "What did it gain?"."""

import shlex
from pathlib import Path

import pytest

from tests.support.cli import OWN_PID_NAMESPACE
from tests.support.docs import examples, run_shell
from tests.support.paths import require_program

ENDLESS_TRAINING = """
import itertools, time
for step in itertools.count():
    print(f"completed step: {step}, seconds: 0.500,")
    time.sleep(0.02)
"""
FASTER_WHEN_EXCLUSIVE = """
import os, nemo_numa
nemo_numa.bind()
seconds = 0.4001 if os.environ.get("NEMO_NUMA_CPUS") == "exclusive" else 0.5001
for step in range(30):
    print(f"completed step: {step}, seconds: {seconds:.4f},")
"""


def run_apart(script, folder, env=None):
    """Run `script` where it sees only its own processes and its own network."""
    apart = ["--dev-bind", "/", "/", "--unshare-net", *OWN_PID_NAMESPACE, "--die-with-parent"]
    return run_shell(shlex.join([require_program("bwrap"), *apart, "bash", "-ec", script]), folder, env)


@pytest.mark.slow
def test_the_compare_example_ends_a_real_torchrun_and_its_workers(tmp_path):
    [compare] = examples("getting-started.md#4-measure-the-gain", "bash")
    Path("train.py").write_text(ENDLESS_TRAINING)
    # Each start of torchrun takes seconds, so the test makes only two pairs.
    script = compare.replace("--steps", "--pairs 2 --log-dir logs --steps") + "cat /proc/[0-9]*/comm > left; true"
    said = run_apart(script, tmp_path, {"NEMO_NUMA_NODES": "0,0,0,0,0,0,0,0"})
    assert set(Path("left").read_text().split()) == {"bwrap", "bash"}
    assert "auto picked maxtext" in said and "Result: no measurable difference" in said
    assert Path("logs/on-1.log").read_text().count("status=bound") == 8


@pytest.mark.slow
def test_the_four_policies_are_ranked(tmp_path):
    [example] = [block for block in examples("training/measuring.md", "bash") if "cpus=priority" in block]
    Path("launch.py").write_text(FASTER_WHEN_EXCLUSIVE)
    said = run_shell(example.replace("--steps", "--pairs 2 --steps"), tmp_path, {"NEMO_NUMA_NODES": "0"})
    assert "Result: use cpus=exclusive." in said and said.count("no measurable difference") == 3
