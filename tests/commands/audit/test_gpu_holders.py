"""The driver's list of processes decides who is a rank, and where it belongs."""

import shlex
import sys

import pytest

from tests.commands.audit.small_host import CPUS, GPUS, NEMO_NUMA, RANK
from tests.support.standins import LONE_TASK, SMALL_TORCH, torchrun_env

pytestmark = pytest.mark.skipif(len(CPUS) < 2, reason="drift needs a second CPU")

RUN = [sys.executable, "-m", "nemo_numa.run"]


def child(*words, node=None, variables=""):
    placed = [] if node is None else ["taskset", "-c", str(CPUS[node])]
    return f"start={variables} {shlex.join([*placed, *RANK, *words])}"


def verdicts(result):
    """Each rank's nodes, number of workers and findings."""
    ranks = result["ranks"]
    return sorted(
        (rank["numa_nodes"], len(rank["workers"]), [each["code"] for each in rank["findings"]]) for rank in ranks
    )


def test_a_process_that_nobody_numbered_is_found_and_judged(start, audit):
    beside, away = start([*RANK, "hold=1"], {}, node=1), start([*RANK, "hold=1"], {}, node=0)
    ranks = {rank["pid"]: rank for rank in audit()["ranks"]}
    assert (ranks[beside]["verdict"], ranks[away]["verdict"]) == ("ok", "drift")
    assert [ranks[away][key] for key in ("local_rank", "gpu_pci", "held_gpus")] == [None, GPUS[1], GPUS[1:]]
    assert f"holds GPU {GPUS[1]}" in ranks[away]["findings"][0]["message"]


@pytest.mark.parametrize(
    "env",
    [
        torchrun_env(0, 2),
        torchrun_env(5, 8),
        {"LOCAL_RANK": "0", "CUDA_VISIBLE_DEVICES": "0", "SLURM_STEP_GPUS": "1"},
        {**torchrun_env(0, 2), "NEMO_NUMA_NODES": "0,0"},
    ],
)
def test_the_gpu_that_it_holds_outranks_its_variables(start, audit, env):
    assert verdicts(audit(start([*RANK, "hold=1"], env, node=1))) == [([1], 0, [])]
    assert verdicts(audit(start([*RANK, "hold=1"], env, node=0))) == [([1], 0, ["rank-outside"])]


def test_the_gpu_that_it_holds_outranks_its_record(start, audit):
    env = torchrun_env(0, 2)
    bound = [*RUN, "--memory=none", "--follow=off", f"--numa-nodes={GPUS[0]}=0,{GPUS[1]}=1", "--", *RANK]
    result = audit(start([*bound, "hold=1"], env))
    assert verdicts(result) == [([1], 0, ["rank-outside"])]
    assert "was placed on node 0" in result["findings"][0]["message"]
    assert verdicts(audit(start([*bound, "hold=0,1"], env))) == [([0], 0, [])]


def test_nodes_that_the_user_states_outrank_the_hosts(host, start, audit):
    pid = start([*RANK, "hold=1"], {**torchrun_env(0, 2), "NEMO_NUMA_NODES": "0,0"})
    for nodes in ("0,0", f"{GPUS[1]}=0"):
        assert verdicts(audit(pid, "--numa-nodes", nodes)) == [([0], 0, [])]
    host.sysfs.write(f"/sys/bus/pci/devices/{GPUS[1]}/numa_node", -1)
    assert verdicts(audit(pid)) == [([0], 0, [])]
    assert verdicts(audit(start([*RANK, "hold=1"], {}))) == [([], 0, ["no-locality"])]


def test_a_stray_context_neither_blames_nor_excuses(start, audit):
    start([*RANK, "hold=0"], {})
    assert verdicts(audit(start([*RANK, "hold=0,1"], {}, node=1))) == [([1], 0, [])]
    assert verdicts(audit(start([*RANK, "hold=0,1"], torchrun_env(0, 1), node=0))) == [([1], 0, ["rank-outside"])]


def test_a_rank_with_gpus_on_two_nodes_may_use_both(start, audit):
    result = audit(start([*RANK, "hold=0,1"], {}, node=None))
    assert verdicts(result) == [([0, 1], 0, [])] and result["ranks"][0]["gpus"] == GPUS


def test_gpus_per_rank_without_the_drivers_list(start, audit):
    env = {**torchrun_env(0, 1), "NEMO_NUMA_GPUS_PER_RANK": "2"}
    assert verdicts(audit(start(RANK, env, node=None))) == [([0, 1], 0, [])]


@pytest.mark.parametrize("env", [{}, LONE_TASK])
@pytest.mark.parametrize("parent_holds", [[], ["hold=0"]])
def test_spawned_workers_are_ranks_and_their_parent_is_none(start, audit, env, parent_holds):
    children = [child("hold=0", node=0), child("hold=0,1", node=0), child()]
    result = audit(start([*RANK, *parent_holds, *children], env, node=None, ready=4))
    assert verdicts(result) == [([0], 0, []), ([1], 0, ["rank-outside"])]
    assert [rank["rank"] for rank in result["ranks"]] == [None, None]


@pytest.mark.parametrize("env", [{}, LONE_TASK])
def test_a_rank_that_is_the_parent_of_the_others(start, audit, env):
    children = [child("hold=0,1", "worker", node=1, variables="LOCAL_RANK=1"), child(variables="LOCAL_RANK=0")]
    [first, second] = audit(start([*RANK, "hold=0", *children], env, ready=3))["ranks"]
    assert (first["numa"], len(first["workers"]), first["verdict"]) == (0, 1, "ok")
    assert (second["numa"], [each["code"] for each in second["findings"]]) == (1, ["worker-outside"])


def test_workers_with_contexts_stay_workers(start, audit):
    start([*RANK, "hold=0"], {})
    pid = start([*RANK, "hold=1", child("hold=1"), child("hold=0")], torchrun_env(1, 2), node=1, ready=3)
    assert verdicts(audit(pid)) == [([1], 2, [])]


def test_a_parent_that_follows_is_no_rank_before_its_workers_bind(start, audit):
    pid = start([*RUN, "--", *RANK, child()], LONE_TASK, node=None, ready=2)
    assert pid not in [rank["pid"] for rank in audit()["ranks"]]


def test_a_driver_that_hangs_is_only_a_warning(host, start):
    pid = start(RANK, {**torchrun_env(0, 1), "NEMO_NUMA_NODES": "0"})
    result = host.run([*NEMO_NUMA, "audit", pid], {"FAKE_NVML": "hang", "NEMO_NUMA_DRIVER_TIMEOUT": "0.2"})
    assert result.returncode == 0 and "timed out after 0.2 s" in result.stdout
    assert "(code=gpu-holders-unknown)" in result.stdout


def test_followed_workers_are_found_with_and_without_the_drivers_list(start, audit):
    bound, with_torch = [*RUN, "--memory=none", "--", *RANK], {"PYTHONPATH": SMALL_TORCH}
    start([*bound, child("select=1", "hold=1"), child()], {**with_torch, **LONE_TASK}, node=None, ready=3)
    second_rank = child("select=1", "hold=0,1", variables="LOCAL_RANK=1")
    start([*bound, "select=0", "hold=0", second_rank], {**with_torch, "LOCAL_RANK": 0}, node=None, ready=2)
    start([*bound, "hold=1"], torchrun_env(0, 2), node=None)

    def bases(result):
        return sorted((rank["numa_nodes"], rank["basis"], rank["verdict"]) for rank in result["ranks"])

    followed = [([0], "marker", "ok"), ([1], "marker", "ok"), ([1], "marker", "ok")]
    assert bases(audit()) == sorted([*followed, ([1], "gpu", "drift")])
    assert bases(audit(env={"FAKE_HOLDERS": "/dev/null"})) == sorted([*followed, ([0], "marker", "ok")])
