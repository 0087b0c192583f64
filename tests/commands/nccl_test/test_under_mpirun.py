"""The real Open MPI, with a stand-in benchmark."""

import functools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.docs import run_examples
from tests.support.in_process import command
from tests.support.logs import job_lines, write
from tests.support.paths import TOOLS, require_program, unavailable

pytestmark = pytest.mark.slow

NAMES = ["all_reduce_perf", "all_gather_perf", "alltoall_perf", "reduce_scatter_perf"]
CPUS = sorted(os.sched_getaffinity(0))
LOOPBACK_UP = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x41))  # SIOCSIFFLAGS: up and running.
os.execv(sys.argv[1], sys.argv[1:])
"""


both_releases = pytest.mark.parametrize("release", [4, 5])


@pytest.fixture
def release():
    return 4


@pytest.fixture(autouse=True)
def cluster(tmp_path, monkeypatch, standins, release):
    """mpirun listens on every address whatever it is told, so it gets a network that has only loopback."""
    if subprocess.run(["unshare", "-rn", "true"]).returncode:
        unavailable("permission to make a network namespace")
    mpirun = require_program("mpirun", TOOLS / "openmpi5/bin" if release == 5 else None)
    isolated = f"""exec unshare -rn "{sys.executable}" -Sc '{LOOPBACK_UP}' {mpirun} "$@" """
    write(tmp_path / "mpirun", ["#!/bin/sh", isolated]).chmod(0o755)
    (tmp_path / "build").mkdir()
    source = Path(__file__).with_name("standin_perf.py").read_text()
    for name in NAMES:
        write(tmp_path / "build" / name, [f"#!{standins.bare_python}", source]).chmod(0o755)
    variables = {
        "PATH": f"{tmp_path}:{standins.bare_path}:{os.environ['PATH']}",  # Its python3 has no packages.
        "NCCL_STANDIN_NOTES": str(tmp_path / "notes"),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_plm": "isolated",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "OMPI_MCA_odls_base_sigkill_timeout": "0",
    }
    if release == 5:
        del variables["OMPI_MCA_plm"]
        variables["PRTE_MCA_rmaps_default_mapping_policy"] = ":oversubscribe"
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)


FLAGS = ["nccl-test", "--platform", "hgx", "--fabric", "ib", "--np", "2", "--build-dir", "build"]
BINDING = ["--numa-nodes", "0,0"]


def notes():
    *whole_lines, _being_written = Path("notes").read_text().split("\n")
    return list(map(json.loads, whole_lines))


@both_releases
def test_the_four_run_in_order_with_the_stack_and_no_binding(monkeypatch):
    monkeypatch.setenv("EXTRA_MPI_ENV", "NCCL_IB_HCA=a,b,NCCL_X=$(false);' HF_TOKEN=hunter2")
    monkeypatch.setenv("NVIDIA_API_KEY", "hunter3")
    result = command(*FLAGS)
    assert "hunter" not in result.stdout + result.stderr
    assert {(note["env"]["HF_TOKEN"], note["env"]["NVIDIA_API_KEY"]) for note in notes()} == {("hunter2", "hunter3")}
    assert result.returncode == 0 and result.stdout.endswith("Passed.\n"), result.stdout
    assert result.stdout.index("benchmark 4/4") < result.stdout.index("nccl-test run 1/4")
    assert [note["name"] for note in notes()] == [name for name in NAMES for _ in range(2)]
    for note in notes():
        assert [note["env"][f"NCCL_{key}"] for key in ("IB_HCA", "X", "NET_PLUGIN")] == ["a,b", "$(false);'", "none"]
        assert set(note["cpus"]) >= set(CPUS) and "NEMO_NUMA_BOUND" not in note["env"]


@both_releases
def test_bind_places_each_rank_with_only_python_on_the_workers(monkeypatch):
    monkeypatch.setenv("NEMO_NUMA_CPUS", f"{CPUS[-1]}/{CPUS[0]}")
    result = command(*FLAGS, "--json", "--bind", *BINDING, "alltoall_perf", "-n", "a b")
    assert (result.returncode, result.json["results"][0]["bound"]) == (0, True), result.stderr
    assert {note["rank"]: note["cpus"] for note in notes()} == {0: CPUS[-1:], 1: CPUS[:1]}
    assert notes()[0]["argv"] == ["-n", "a b"] and len(result.stderr) < 5000


def test_compare_sets_bound_beside_unbound_and_its_output_can_be_read_again():
    result = command(*FLAGS, "--compare", "--pairs", 2, *BINDING, "alltoall_perf")
    assert ["NEMO_NUMA_BOUND" in note["env"] for note in notes()[::2]] == [True, False, False, True]
    assert "Result: better with binding by 10.0%" in result.stdout
    assert ["2048", "101.00", "111.00"] in [line.split() for line in result.stdout.splitlines()]
    again = command("nccl-test", "--json", "--from-log", write(Path("log"), [result.stdout]))
    assert again.returncode == 0 and again.json["comparisons"][0]["ratio"] == pytest.approx(1.1)


def test_a_run_that_did_not_bind_is_not_compared():
    result = command(*FLAGS, "--json", "--compare", "--numa-nodes", "999,999", "--on-error", "warn", "alltoall_perf")
    assert (result.returncode, result.codes(), result.json["comparisons"]) == (1, ["not-bound"], [])


@both_releases
def test_the_first_failure_ends_the_runs_with_its_own_code(monkeypatch):
    monkeypatch.setenv("NCCL_STANDIN", "fail")
    result = command(*FLAGS, "--json")
    assert (result.returncode, {note["name"] for note in notes()}) == (7, {"all_reduce_perf"})
    assert command(*FLAGS, "--bind", "--numa-nodes", "999,999").returncode == 78


@pytest.mark.parametrize(
    ("mode", "code"), [("wrong", "wrong-values"), ("silent", "no-results"), ("alone", "ranks-apart"), ("", "low-busbw")]
)
def test_a_run_can_fail_though_mpirun_succeeds(monkeypatch, mode, code):
    monkeypatch.setenv("NCCL_STANDIN", mode)
    result = command(*FLAGS, "--json", "--min-busbw", 1 if mode else 101, "alltoall_perf")
    assert (result.returncode, result.codes()) == (1, [code])


@both_releases
@pytest.mark.parametrize(
    ("mode", "code", "cause"),
    [
        ("crash", "run-failed", "exited on signal 9 (Killed)"),
        ("few-gpus", "run-failed", "only 1 were found. Remedy: start no more processes"),
        ("no-mpi", "ranks-apart", "MPI=1"),
    ],
)
def test_a_failure_has_its_cause_both_live_and_from_the_log(monkeypatch, mode, code, cause):
    monkeypatch.setenv("NCCL_STANDIN", mode)
    live = command(*FLAGS, "--json", "alltoall_perf")
    again = command("nccl-test", "--json", "--from-log", write(Path("log"), [live.stderr]))
    for result in (live, again):
        assert result.returncode and set(result.codes()) == {code}, live.stderr
        assert cause in result.json["findings"][0]["message"]


@both_releases
def test_report_understands_how_mpirun_words_a_kill(monkeypatch):
    monkeypatch.setenv("NCCL_STANDIN", "crash")
    log = command(*FLAGS, "--json", "alltoall_perf").stderr
    assert command("report", "--json", stdin="\n".join([*job_lines(2, room="1.0GiB"), log])).codes() == [
        "strict-bind-kill"
    ]


@both_releases
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_ends_the_ranks(monkeypatch, stop):
    monkeypatch.setenv("NCCL_STANDIN", "hang")
    argv = [sys.executable, "-m", "nemo_numa", *FLAGS]
    without_nohup = functools.partial(signal.signal, stop, signal.SIG_DFL)
    with subprocess.Popen(argv, stdout=subprocess.PIPE, preexec_fn=without_nohup) as process:
        while process.poll() is None and not (os.path.exists("notes") and len(notes()) == 2):
            time.sleep(0.05)
        process.send_signal(stop)
        assert b"(code=interrupted)" in process.communicate()[0]
    assert process.returncode == 130
    for note in notes():
        assert not subprocess.run(["cat", f"/proc/{note['pid']}/cmdline"], capture_output=True).stdout


def test_the_examples_in_the_docs(tmp_path):
    assert run_examples("operators/hardware.md#test-the-fabric", tmp_path, {"NEMO_NUMA_NODES": "0,0"}) >= 3
