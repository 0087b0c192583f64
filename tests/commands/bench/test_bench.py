import json
import os
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from nemo_numa._commands.bench import rates
from nemo_numa._commands.bench.bench import Bench, Bencher, Copy
from nemo_numa._rank.bind.kernel import memory_policy
from nemo_numa._rank.host.nodes import read_nodes
from nemo_numa._rank.host.tree import Tree
from tests.support.cli import assert_one_clear_line, nemo_numa
from tests.support.cuda_standin import real_torch
from tests.support.in_process import command

SMALL = ("--size", 8, "--rounds", 1)
GPUS = ["0000:18:00.0", "0000:98:00.0"]
NODES = {"NEMO_NUMA_NODES": ",".join(f"{address}=0" for address in GPUS)}


def test_it_measures_and_leaves_its_caller_unbound():
    before = os.sched_getaffinity(0), memory_policy()
    result = command("bench", "--json", "--no-cuda", "--threads", 1, *SMALL)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.json["copies"] and all(
        copy["gb_per_s"] > 0 and copy["threads"] == 1 for copy in result.json["copies"]
    )
    assert (os.sched_getaffinity(0), memory_policy()) == before


@pytest.mark.parametrize(
    ("copies", "conclusion"),
    [
        ([(0, 0, 10.0)], "This host has one NUMA node, so there is nothing to gain from binding."),
        ([(0, 0, 10.0), (0, 1, 5.0), (1, 0, 7.0), (1, 1, 10.0)], "Remote copy bandwidth is 60% of local."),
    ],
)
def test_the_conclusion_follows_from_the_figures(monkeypatch, copies, conclusion):
    rows = [Copy(cpus, memory, cpus == memory, "0", 1, rate, 1.0) for cpus, memory, rate in copies]
    monkeypatch.setattr(Bencher, "run", lambda *_, **__: Bench(1 << 20, len(rows) == 1, rows))
    assert command("bench").stdout.endswith(f"\n\n{conclusion}\n")


def test_it_says_that_one_node_has_nothing_to_gain():
    one_node = sum(node.has_cpus for node in read_nodes(Tree()).values()) == 1
    assert ("nothing to gain" in command("bench", "--no-cuda", *SMALL).stdout) == one_node


def test_a_buffer_that_does_not_fit_is_refused():
    assert_one_clear_line(command("bench", "--size", 1 << 20), 2, "too-little-memory", "--size")


def test_only_the_copy_is_timed(monkeypatch):
    """Each thread has a clock of its own here, which only its copies advance: 1 ms for each MB."""
    clock = threading.local()

    def memmove(target, source, size):
        time.sleep(0.001)
        clock.now += size / 1e9

    monkeypatch.setattr(rates, "ctypes", SimpleNamespace(memmove=memmove))
    monkeypatch.setattr(rates, "time", SimpleNamespace(perf_counter=lambda: vars(clock).setdefault("now", 0.0)))
    assert rates.copy_bandwidth(SimpleNamespace(size=1 << 30, address=0), threads=16, rounds=3) == pytest.approx(16)


@pytest.mark.slow
def test_a_gpu_that_is_full_does_not_lose_the_others(standins):
    env = {**standins.driver(GPUS, ["full", "H100"]), **NODES, **real_torch()}
    result = nemo_numa("bench", *SMALL, env=env)
    assert result.returncode == 1 and "Traceback" not in result.stderr  # torch itself warns there.
    assert "GPU 0 failed: CUDA out of memory." in result.stdout and f"1    {GPUS[1]}" in result.stdout


FIRST_START_FAILS = """
import sys, torch
from nemo_numa._cli.app import main
outcomes = iter([0, 1])
torch.cuda._lazy_call(lambda: 1 / next(outcomes))
main(sys.argv[1:])
"""


@pytest.mark.slow
def test_a_gpu_on_which_cuda_cannot_start_does_not_lose_the_others(standins):
    env = {**os.environ, **standins.driver(GPUS), **NODES, **real_torch()}
    argv = [sys.executable, "-c", FIRST_START_FAILS, "bench", *map(str, SMALL)]
    result = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "")
    cause = "CUDA call failed lazily at initialization with error: division by zero"
    assert f"GPU 0 failed: {cause}. Remedy: check the driver" in result.stdout
    assert f"1    {GPUS[1]}" in result.stdout


@pytest.mark.parametrize("presses", [0, 1, 2])
def test_ctrl_c_ends_it_in_the_middle_of_its_rounds(presses):
    # With 0 presses, the signal goes to a copying thread, as the kernel may choose. That wakes no other thread.
    # Its first round never ends, so a bench that waits for its threads fails here.
    program = f"""
import ctypes, os, signal, time
from nemo_numa.__main__ import main
memmove = ctypes.memmove
def endless(*arguments):
    os.write(1, b".")
    if {presses} == 0:
        time.sleep(0.2)
        signal.raise_signal(signal.SIGINT)
    while True:
        memmove(*arguments)
ctypes.memmove = endless
main()
"""
    argv = [sys.executable, "-c", program, "bench", "--size", "64", "--threads", "1", "--no-cuda"]
    with subprocess.Popen(
        argv,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            assert process.stdout.read(1) == b"."
            for _ in range(presses):
                process.send_signal(signal.SIGINT)
                time.sleep(0.05)
            assert (process.communicate(timeout=30)[1], process.returncode) == (b"", 130)
        finally:
            process.kill()


@pytest.mark.slow
def test_a_real_torch_without_cuda_is_named_and_the_host_is_still_measured(standins):
    if subprocess.run([sys.executable, "-c", "import torch; exit(torch.cuda.is_available())"]).returncode:
        pytest.skip("this needs a torch that cannot use CUDA")
    done = nemo_numa("bench", "--json", *SMALL, env={**standins.driver(GPUS), **NODES})
    result = json.loads(done.stdout)
    assert (done.returncode, result["gpus"], result["findings"]) == (0, [], [])
    assert "no-cuda" in [notice["code"] for notice in result["warnings"]]
    assert result["copies"] and all(copy["gb_per_s"] > 0 for copy in result["copies"])
