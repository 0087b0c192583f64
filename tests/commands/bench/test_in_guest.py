"""bench on a kernel with real NUMA nodes."""

import json
from pathlib import Path

import pytest

from tests.support.guest import GPUS, NODE_CPUS
from tests.support.paths import ROOT

STANDIN_TORCH = Path(__file__).with_name("standin_torch")

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest")]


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


def test_bench_falls_back_on_first_touch_and_voids_a_figure_whose_buffer_it_could_not_place(guest, standins):
    """The container has CPUs of nodes 1 and 2. So a thread can touch a page first on node 1, but not on node 0."""
    result = bench(guest, [standins.forbid_mempolicy], {"CUDA_VISIBLE_DEVICES": ""}, exit_code=1, cpuset="6-9")
    copies = [(copy["cpus"], copy["memory_node"], copy["placed_share"]) for copy in result["copies"]]
    assert copies == [("6-7", 0, 0), ("6-7", 1, 1), ("8-9", 0, 0), ("8-9", 1, 1)]
    assert {finding["code"] for finding in result["findings"]} == {"misplaced"}
    assert [warning["code"] for warning in result["warnings"]] == ["nodes-left-out", "no-gpu"]
