"""audit on a kernel with real NUMA nodes."""

import json
import shlex

import pytest

from tests.commands.audit.small_host import RANK
from tests.support.guest import GPUS, started

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest")]

_BOUND = "python -m nemo_numa.run --"
_RANK = shlex.quote(RANK[1])
# Each rank's command, and what audit must find. All are local rank 2, whose GPU is on node 1.
JOB = {
    f"{_BOUND} python {_RANK}": [],
    f"{_BOUND} env python -S {_RANK} pages": ["remote-pages"],
    f"numactl -N1 -m1 python -S {_RANK} policy": ["policy-remote"],
    f"{_BOUND} env python -S {_RANK} no-policy": ["policy-lost"],
    f"python -S {_RANK}": ["rank-outside"],
    f"python {_RANK} bind-to-gpu-0": [],
    f"NEMO_NUMA_NODES=2,2,2 taskset -c 8-11 python -S {_RANK}": [],  # A node without memory.
    f"numactl -N1 -m1 python -S {_RANK} pinned": ["remote-pages"],
    f"numactl -N1 -m1 python -S {_RANK} shared": [],
    f"numactl --interleave=0,1 {_BOUND} python {_RANK} large": [],  # The binding keeps the job's own policy.
    f"numactl -m0 {_BOUND.replace(' --', ' --memory=none --')} python -S {_RANK}": ["policy-remote"],
}


@pytest.fixture(scope="module")
def audited(guest):
    script = started(f"LOCAL_RANK=2 RANK={rank} {line}" for rank, line in enumerate(JOB))
    script += ["python -m nemo_numa audit --json"]
    result = guest.run(["bash", "-c", "\n".join(script)], {"LOCAL_WORLD_SIZE": 4}, timeout=600)
    assert result.returncode == 1, result.stderr
    return {rank["rank"]: rank for rank in json.loads(result.stdout)["ranks"]}


@pytest.mark.parametrize("rank", range(len(JOB)))
def test_audit_finds_each_fault_and_no_other(audited, rank):
    assert [finding["code"] for finding in audited[rank]["findings"]] == list(JOB.values())[rank]


def test_audit_reports_the_kernels_facts(audited):
    good, remote = audited[0], audited[1]["memory"]["private"]
    assert [good[key] for key in ("gpu_pci", "numa", "cpus", "policy", "verdict")] == [
        GPUS[2],
        1,
        "4-7",
        "preferred-many:1",
        "ok",
    ]
    assert remote["by_node"]["0"] >= 32 << 20 and remote["local_share"] < 0.5
    assert good["memory"]["files"]["bytes"] > 0


def run_beside(guest, jobs, script, **details):
    """Start the shell commands `jobs`, and run `script` once they are ready. Returns its JSON lines."""
    lines = ["mkdir -p /dev/shm/dev", ": >$FAKE_HOLDERS", *started(jobs), script]
    env = {"FAKE_HOLDERS": "/dev/shm/dev/holders"}
    result = guest.run(["bash", "-c", "\n".join(lines)], env, **details)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


_AUDIT = "python -m nemo_numa audit --json | tr -d '\\n'; echo"


def codes(notices):
    return [notice["code"] for notice in notices]


def test_an_erased_affinity_is_judged_by_the_ranks_own_pod(guest):
    rank = f"numactl -N1 -m1 python -S {_RANK}"  # A rank of ours would have its mask restored.
    jobs = [f"LOCAL_RANK=2 KUBERNETES_SERVICE_HOST=in-a-pod {rank}", f"LOCAL_RANK=3 {rank}"]
    rewrite = "echo 0-10 >/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/cpuset.cpus"
    [result] = run_beside(guest, jobs, f"{rewrite}; {_AUDIT}", cpuset="0-11")
    assert codes(result["findings"]) == ["rank-outside"] * 2
    in_pod, elsewhere = (finding["message"] for finding in result["findings"])
    assert "kubelet rewrites its cpuset" in in_pod and "Guaranteed" in in_pod and "Linux 6.2" in in_pod
    assert "kubelet" not in elsewhere


def test_a_filling_node_and_a_poor_container_are_warned_of(guest):
    setup = "mount -t tmpfs -o size=64m shm /dev/shm; echo 1 >/proc/sys/kernel/numa_balancing"
    jobs = [f"numactl -N1 -m1 python -S {_RANK} hold=2 fill", f"numactl -N0 python -S {_RANK} hold=0"]
    script = f"numactl -m0 {_AUDIT}; echo 0 >/proc/sys/kernel/numa_balancing"
    [result] = run_beside(guest, jobs, script, setup=setup)
    assert result["ok"] and codes(result["warnings"]) == ["numa-balancing", "small-shm", "node-filling"]
    balancing, shm, filling = (warning["message"] for warning in result["warnings"])
    assert "1 of the ranks" in balancing and "64 MiB" in shm
    assert filling.startswith("node 1 has") and "memory=auto" in filling
