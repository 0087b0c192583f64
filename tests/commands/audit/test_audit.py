"""Real processes on this host, judged against a sysfs that makes each of two CPUs a node. Memory needs the guest."""

import json
import os
import shlex
import sys

import pytest

from nemo_numa._submit.preamble import carried_command
from tests.commands.audit.small_host import CPUS, GPUS, NEMO_NUMA, RANK
from tests.support.cli import assert_one_clear_line
from tests.support.standins import torchrun_env, uuid_of, write_preamble

pytestmark = pytest.mark.skipif(len(CPUS) < 2, reason="drift needs a second CPU")


def summary(result):
    [rank] = result["ranks"]
    return rank["numa"], rank["basis"], [finding["code"] for finding in rank["findings"]]


@pytest.mark.parametrize(
    ("env", "node"),
    [
        (torchrun_env(1, 2), 1),
        ({**torchrun_env(1, 2), "CUDA_VISIBLE_DEVICES": "1,0"}, 0),
        ({**torchrun_env(1, 2), "CUDA_VISIBLE_DEVICES": "0"}, 0),
        ({**torchrun_env(0, 2), "CUDA_VISIBLE_DEVICES": uuid_of(1)}, 1),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": "1"}, 1),
        ({"SLURM_LOCALID": "0", "SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_GPUS": "0,1"}, 0),
    ],
)
def test_a_rank_that_we_did_not_bind_is_judged_by_its_own_gpu(start, audit, env, node):
    assert summary(audit(start(RANK, env, node))) == (node, "gpu", [])
    assert summary(audit(start(RANK, env, 1 - node))) == (node, "gpu", ["rank-outside"])


def test_a_stray_thread_and_a_stray_worker_are_named(start, audit):
    result = audit(start([*RANK, "worker", "thread"], torchrun_env(0, 2)))
    assert summary(result) == (0, "gpu", ["thread-outside", "worker-outside"])
    [rank] = result["ranks"]
    assert (rank["threads"], len(rank["stray_threads"]), rank["verdict"]) == (2, 1, "drift")
    assert str(rank["workers"][0]["pid"]) in rank["findings"][1]["message"]


def test_options_are_found_however_the_rank_was_bound(start, audit, tmp_path):
    """By its GPU, local rank 1 would belong on node 1."""
    env, run = torchrun_env(1, 2), [sys.executable, "-m", "nemo_numa.run", "--numa-nodes", "0,0", "--"]
    ways = [
        (RANK, {"NEMO_NUMA_NODES": "0,0"}, "numa_nodes"),
        ([*run, *RANK], {}, "marker"),
        ([sys.executable, "-m", "nemo_numa", "run", *run[3:], *RANK], {}, "marker"),
        ([*carried_command({"numa_nodes": "0,0"}, sys.executable), *RANK], {}, "marker"),
        ([write_preamble(tmp_path / "task.sh", RANK[1:], numa_nodes="0,0")], {"PYTHON_EXEC": RANK[0]}, "marker"),
        ([*run, "env", *RANK], {}, "marker"),
    ]
    for argv, more, basis in ways:
        assert summary(audit(start(argv, {**env, **more}))) == (0, basis, []), argv[:4]
    assert summary(audit(start(RANK, env), "--numa-nodes=0,0")) == (0, "numa_nodes", [])


def test_spaces_in_a_list_of_nodes_change_nothing(start, audit):
    for nodes in ("0,0", "0, 0", " 0 ,0 "):
        run = [sys.executable, "-m", "nemo_numa.run", "--numa-nodes", nodes, "--", *RANK, "hold=1"]
        assert summary(audit(start(run, torchrun_env(1, 2)))) == (1, "gpu", ["rank-outside"])


def test_the_socket_policy_may_leave_the_node(start, audit):
    assert summary(audit(start([*RANK, "thread"], {**torchrun_env(0, 2), "NEMO_NUMA_CPUS": "socket"})))[2] == []


def test_a_marker_for_another_rank_or_device_is_not_believed(start, audit):
    run = [sys.executable, "-m", "nemo_numa.run", "--numa-nodes=0,0", "--memory=none", "--follow=off", "--", "env"]
    for change in ("CUDA_VISIBLE_DEVICES=1", "LOCAL_RANK=1"):
        assert summary(audit(start([*run, change, *RANK], torchrun_env(0, 2)))) == (1, "gpu", ["rank-outside"])


def test_launchers_and_wrappers_are_not_ranks(host, start, audit):
    rank = shlex.join(RANK)
    piped, timed = f"bash -c '{rank} | cat'", f"taskset -c {CPUS[1]} timeout --foreground 600 {rank}"
    workers = f"LOCAL_RANK=0 {piped} & LOCAL_RANK=1 {timed} & wait"
    launcher = start(["sh", "-c", workers], {"SLURM_LOCALID": "0"}, ready=2)
    ranks = audit(launcher)["ranks"]
    assert [(rank["local_rank"], rank["verdict"]) for rank in ranks] == [(0, "ok"), (1, "ok")]
    programs = [host.run(["cat", f"/proc/{rank['pid']}/cmdline"]).stdout.partition("\0")[0] for rank in ranks]
    assert programs == [RANK[0]] * 2
    start(RANK, {"SLURM_LOCALID": "0", "SLURM_JOB_ID": "7"})  # A batch script.
    assert [rank["pid"] for rank in audit()["ranks"]] == [rank["pid"] for rank in ranks]


@pytest.mark.parametrize(
    ("env", "code"),
    [
        ({}, "no-local-rank"),
        ({"LOCAL_RANK": "hunter2"}, "no-local-rank"),
        (torchrun_env(2, 3), "too-many-ranks"),
        ({"LOCAL_RANK": "0", "NEMO_NUMA_NODES": "hunter2"}, "bad-option"),
        ({"LOCAL_RANK": "0", "CUDA_VISIBLE_DEVICES": "0", "SLURM_STEP_GPUS": "1"}, "other-gpu-view"),
    ],
)
def test_it_says_when_it_cannot_tell_and_quotes_no_environment(start, audit, env, code):
    result = audit(start([*RANK, "--token=hunter2"], {**env, "HF_TOKEN": "hunter2"}))
    assert summary(result) == (None, None, [code]) and result["ranks"][0]["verdict"] == "unknown"
    assert not result["ok"] and "hunter2" not in json.dumps(result)


AUDIT_40_TIMES = """
import os, sys
from contextlib import suppress
from nemo_numa._cli.app import main
for _ in range(40):
    with suppress(SystemExit):
        main(["audit", "--json", "--min-local=0", sys.argv[1]])
    os.write(1, bytes(1))
"""


def test_threads_and_children_that_come_and_go(host, start):
    pid = start([*RANK, "churn"], torchrun_env(0, 2))
    *outputs, _ = host.run([sys.executable, "-c", AUDIT_40_TIMES, pid]).stdout.split("\0")
    assert [summary(json.loads(output)) for output in outputs] == [(0, "gpu", [])] * 40


def test_a_process_that_may_not_be_read(host, start):
    private = "import ctypes, time; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); print('ready', flush=True); time.sleep(600)"
    pid = start([sys.executable, "-c", private], torchrun_env(0, 1))
    powerless = ["setpriv", "--bounding-set=-all"] if os.getuid() == 0 else []
    result = host.run([*powerless, *NEMO_NUMA, "audit", pid])
    assert (result.returncode, result.stderr) == (1, "") and "(code=not-permitted)" in result.stdout


def test_the_table_and_bad_usage(host, start):
    pid = start([sys.executable, "-m", "nemo_numa.run", "--numa-nodes", "0", "--", *RANK], torchrun_env(0, 1))
    result = host.run([*NEMO_NUMA, "audit", pid])
    rank, shown_pid, *_, verdict = result.stdout.splitlines()[1].split()
    assert (result.returncode, rank, shown_pid, verdict) == (0, "0", str(pid), "ok")
    assert_one_clear_line(host.run([*NEMO_NUMA, "audit", 99_999_999]), 2, "no-process")
    for flag in ("--numa-nodes=x", "--ranks-per-gpu=0"):
        assert_one_clear_line(host.run([*NEMO_NUMA, "audit", flag]), 2, "bad-option")


def test_a_ranks_narrow_link_is_only_a_warning(host, start, audit):
    for gpu, lanes in zip(GPUS, (8, 16), strict=True):
        host.sysfs.write(f"/sys/bus/pci/devices/{gpu}/current_link_width", lanes)
        host.sysfs.write(f"/sys/bus/pci/devices/{gpu}/max_link_width", 16)
    result = audit(*(start(RANK, torchrun_env(rank, 2), node=rank) for rank in (0, 1)))
    assert result["ok"] and [warning["code"] for warning in result["warnings"]] == ["narrow-link"]
    assert result["host"] == os.uname().nodename
