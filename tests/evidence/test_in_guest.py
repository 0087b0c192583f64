"""audit and bench on a kernel with real NUMA nodes."""

import json
import shlex

import pytest

from tests.evidence.test_audit import RANK
from tests.evidence.test_bench import STANDIN_TORCH
from tests.support.guest import GPUS, NODE_CPUS
from tests.support.paths import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest")]

_BOUND = "python -m nemo_numa.run --"
_RANK = shlex.quote(RANK[1])
# Each rank's command, and what audit must find. All are local rank 2, whose GPU is on node 1.
JOB = {
    f"{_BOUND} python {_RANK}": [],
    f"{_BOUND} python {_RANK} thread worker": ["thread-outside", "worker-outside"],
    f"{_BOUND} python {_RANK} pages": ["remote-pages"],
    f"numactl -N1 -m1 python -S {_RANK} policy": ["policy-remote"],
    f"{_BOUND} env python -S {_RANK} no-policy": ["policy-lost"],
    f"python -S {_RANK}": ["rank-outside"],
    f"python {_RANK} bind-to-gpu-0": [],
    f"NEMO_NUMA_NODES=2,2,2 taskset -c 8-11 python -S {_RANK}": [],  # A node without memory.
}


@pytest.fixture(scope="module")
def audited(guest):
    script = [
        f"LOCAL_RANK=2 RANK={rank} setsid env {line} >>/dev/shm/ready & pids+=(-$!)" for rank, line in enumerate(JOB)
    ]
    script = [": >/dev/shm/ready", *script, f"until [ $(wc -l </dev/shm/ready) = {len(JOB)} ]; do sleep 1; done"]
    script += ["python -m nemo_numa audit --json; code=$?", 'kill -- "${pids[@]}"', "exit $code"]
    result = guest.run(["bash", "-c", "\n".join(script)])
    assert result.returncode == 1, result.stderr
    return {rank["rank"]: rank for rank in json.loads(result.stdout)["ranks"]}


@pytest.mark.parametrize("rank", range(len(JOB)))
def test_audit_finds_each_fault_and_no_other(audited, rank):
    assert [finding["code"] for finding in audited[rank]["findings"]] == list(JOB.values())[rank]


def test_audit_reports_the_kernels_facts(audited):
    good, remote = audited[0], audited[2]["memory"]["private"]
    assert [good[key] for key in ("gpu_pci", "numa", "cpus", "policy", "verdict")] == [
        GPUS[2],
        1,
        "4-7",
        "bind:1",
        "ok",
    ]
    assert remote["by_node"]["0"] >= 32 << 20 and remote["local_share"] < 0.5
    assert good["memory"]["files"]["bytes"] > 0


def bench(guest, prefix=(), env=None, exit_code=0, **limits):
    result = guest.run(
        [*prefix, "python", "-m", "nemo_numa", "bench", "--json", "--size=8", "--rounds=1"], env, **limits
    )
    assert result.returncode == exit_code, result.stdout + result.stderr
    return json.loads(result.stdout)


def test_bench_places_its_threads_and_buffers_where_it_says(guest):
    notes = guest.folder / "torch-notes"
    env = {"PYTHONPATH": f"{STANDIN_TORCH}:{ROOT}", "TORCH_NOTES": notes, "CUDA_VISIBLE_DEVICES": "2,0"}
    result = bench(guest, env=env)
    copies = [(copy["cpu_node"], copy["cpus"], copy["memory_node"], copy["placed_share"]) for copy in result["copies"]]
    assert copies == [(node, cpus, memory, 1) for node, cpus in enumerate(["0-3", "4-7", "8-11"]) for memory in (0, 1)]
    assert [(gpu["gpu_pci"], gpu["cpu_node"]) for gpu in result["gpus"] if gpu["local"]] == [(GPUS[2], 1), (GPUS[0], 0)]
    # The stand-in asked the kernel itself, at each of a row's two copies.
    claimed = [[f"cuda:{gpu['gpu']}", NODE_CPUS[gpu["cpu_node"]], gpu["memory_node"]] for gpu in result["gpus"]]
    assert list(map(json.loads, notes.read_text().splitlines()))[::2] == claimed and len(claimed) == 6
    assert not result["one_node"] and all(result["remote_over_local"].values())


def test_bench_falls_back_on_first_touch_within_a_containers_limits(guest, standins):
    result = bench(guest, [standins.forbid_mempolicy], {"CUDA_VISIBLE_DEVICES": ""}, cpuset="2-5")
    copies = [(copy["cpus"], copy["memory_node"], copy["placed_share"]) for copy in result["copies"]]
    assert copies == [("2-3", 0, 1), ("2-3", 1, 1), ("4-5", 0, 1), ("4-5", 1, 1)]
    assert [warning["code"] for warning in result["warnings"]] == ["nodes-left-out", "no-gpu"]


def test_bench_voids_a_figure_whose_buffer_it_could_not_place(guest, standins):
    result = bench(guest, [standins.forbid_mempolicy], {"CUDA_VISIBLE_DEVICES": ""}, exit_code=1, cpuset="0-1")
    assert [(copy["memory_node"], copy["placed_share"]) for copy in result["copies"]] == [(0, 1), (1, 0)]
    assert [finding["code"] for finding in result["findings"]] == ["misplaced"]
