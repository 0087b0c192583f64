"""What only a real NVIDIA driver can show. The reference is torch for the GPUs, and sysfs for their CPUs."""

import contextlib
import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from nemo_numa._rank.gpus import nvml
from nemo_numa._rank.idsets import parse_list
from tests.gpu.hardware import cpus_beside
from tests.gpu.program import PROGRAM
from tests.support.standins import rank_lines, torchrun_env

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]

RUN = [sys.executable, "-m", "nemo_numa.run", "--"]


def require_modules(*names):
    if missing := [name for name in names if not find_spec(name)]:
        pytest.skip(f"this Python lacks {', '.join(missing)}; `pip install --target .tools/gpu .` adds what is needed")


def result_of(*words):
    require_modules(
        "charset_normalizer", "click", "defusedxml", "psutil", "pydantic", "pynvml", "rich", "typer", "yaml"
    )
    # The driver lists processes by their PIDs, so audit must stay in the PID namespace of the program that it judges.
    command = [sys.executable, "-m", "nemo_numa", *map(str, words), "--json"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=500)
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


@contextlib.contextmanager
def working(*command, env=None):
    """The program's process, once it is on its GPU, and its CPUs."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), env={**os.environ, **(env or {})}, text=True, **pipes) as process:
        line = process.stdout.readline()
        assert line, process.stderr.read()
        yield process, set(json.loads(line)["cpus"])


def test_pynvml_and_nvidia_smi_agree(gpus):
    require_modules("pynvml")
    through_pynvml = nvml._ask_pynvml(60)
    assert {gpu.location.address for gpu in through_pynvml} >= set(gpus)
    assert through_pynvml == nvml._ask_nvidia_smi(60)


def test_check_binds_a_rank_beside_each_of_cudas_gpus(gpus):
    result = result_of("check")
    assert result["ok"], result["findings"]
    assert [rank["gpu_pci"] for rank in result["ranks"]] == gpus
    assert [parse_list(rank["cpus"]) for rank in result["ranks"]] == list(map(cpus_beside, gpus))


def test_a_program_that_calls_follow_is_followed_to_its_gpu(gpus):
    follow = f"import nemo_numa, runpy; nemo_numa.follow(); runpy.run_path({PROGRAM!r}, run_name='__main__')"
    with working(sys.executable, "-c", follow, "select", len(gpus) - 1) as (process, cpus):
        last_line = rank_lines(process.communicate()[1])[-1]
    assert (last_line["gpu_pci"], cpus) == (gpus[-1], cpus_beside(gpus[-1]))


def test_a_rank_whose_guess_was_wrong_moves(gpus):
    with working(*RUN, sys.executable, PROGRAM, "select", len(gpus) - 1, env=torchrun_env(0, len(gpus))) as (_, cpus):
        assert cpus == cpus_beside(gpus[-1])


@pytest.mark.parametrize("is_bound", [True, False])
def test_audit_learns_the_gpu_from_the_driver(gpus, is_bound):
    with working(*(RUN if is_bound else []), sys.executable, PROGRAM, "select", len(gpus) - 1) as (process, cpus):
        result = result_of("audit", process.pid)
    for warning in result["warnings"]:
        if "may be the host's" in warning["message"]:
            pytest.skip(warning["message"])
    [rank] = result["ranks"]
    assert (rank["held_gpus"], rank["gpu_pci"]) == (gpus[-1:], gpus[-1])
    is_outside = "rank-outside" in [finding["code"] for finding in rank["findings"]]
    assert is_outside == (not cpus <= cpus_beside(gpus[-1]))
    assert not (is_bound and is_outside)


def test_bench_copies_to_every_gpu(gpus):
    result = result_of("bench", "--size", 16, "--rounds", 2, "--threads", 2)
    assert [finding for finding in result["findings"] if finding["code"] != "misplaced"] == []
    assert [row["gpu_pci"] for row in result["gpus"] if row["local"]] == gpus
    assert all(row["gb_per_s"] > 0 and row["launches_per_s"] > 0 for row in result["gpus"])
