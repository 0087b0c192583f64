"""What a strict bind leaves each rank, and ranks with several GPUs."""

from dataclasses import replace

import pytest

from nemo_numa._commands.plan.plan import make_plan
from nemo_numa._rank.hazards import hazards
from nemo_numa._rank.machine import Gpu, Limits, Location
from tests.rank.plan.models import codes_of, cpus_of, gpu, machine, plan, port, refusal, settings
from tests.support.machines import GIB


@pytest.mark.parametrize(
    ("ranks", "options", "rooms"),
    [
        (4, {"memory": "bind"}, [32, 32, 32, 32]),
        (3, {"memory": "bind"}, [32, 32, 64]),
        (2, {"memory": "bind", "gpus_per_rank": "2"}, [64, 64]),
        (1, {}, [None]),
        (1, {"memory": "host"}, [None]),
        (1, {"memory": "preferred"}, [None]),
    ],
)
def test_room_is_the_nodes_memory_over_the_ranks_that_share_it(ranks, options, rooms):
    assert [rank.room and rank.room // GIB for rank in plan(machine(), ranks, **options).ranks] == rooms


@pytest.mark.parametrize(
    ("ranks", "limit", "memory", "codes"),
    [
        (2, None, "bind", ["memory-room"]),
        (2, 100 * GIB, "bind", ["memory-limit"]),
        (2, 60 * GIB, "bind", []),
        (2, None, "host", []),
        (2, None, "auto", []),
        (2, 100 * GIB, "auto", []),
        (4, None, "bind", []),
    ],
)
def test_local_rank_0_warns_when_the_jobs_nodes_hold_less_than_it_could_use(ranks, limit, memory, codes):
    first, *others = make_plan(machine(limits=Limits(memory=limit)), settings(memory=memory), ranks).ranks
    assert [notice.code for notice in first.notices] == codes
    assert all("memory=auto" in notice.remedy for notice in first.notices)
    assert not any(rank.notices for rank in others)


def test_rank_with_several_gpus_gets_the_cores_and_nics_of_all():
    host = machine(ports=tuple(port(f"mlx5_{index}", 0x20 + index, index // 2) for index in range(4)))
    result = plan(host, gpus_per_rank="2", cpus="exclusive", nic_export="ucx")
    assert (cpus_of(result), codes_of(result)) == (["0-3,8-11", "4-7,12-15"], [])
    assert result.ranks[1].exports == (("UCX_NET_DEVICES", "mlx5_2:1,mlx5_3:1"),)
    assert result.as_json()["ranks"][1]["gpus"] == ["0000:12:00.0", "0000:13:00.0"]


def test_gpus_that_span_nodes_give_both_and_a_warning():
    result = plan(machine(), gpus_per_rank="4")
    assert (cpus_of(result), str(result.ranks[0].memory), codes_of(result)) == (
        ["0-15"],
        "preferred-many:0-1",
        ["gpus-span-nodes"],
    )
    assert refusal(plan, machine(), 2, gpus_per_rank="3").code == "too-many-ranks"


@pytest.mark.parametrize(("rank", "stops"), [(0, False), (1, True), (2, True), (3, False)])
def test_lost_gpu_stops_only_a_rank_whose_node_it_puts_in_doubt(rank, stops):
    gpus = (gpu(1, 0), Gpu(Location(), lost=True), gpu(3, 0), gpu(4, 1), gpu(5, 1))
    host = machine(gpus=gpus, doubts=(refusal(settings, cpus="any notice will do"),))
    placement = make_plan(host, settings(), 4, tolerant=True).ranks[rank]
    assert (placement.cpus is None, "gpu-lost" in [notice.code for notice in placement.notices]) == (stops, stops)
    assert make_plan(replace(host, by_id=True), settings(), 4, tolerant=True).ranks[2].numa == 0


def test_more_openmp_threads_than_cpus():
    [notice] = hazards({"OMP_NUM_THREADS": "96", "KMP_AFFINITY": "verbose,none"}, frozenset(range(48)))
    assert "96" in notice.cause and "48" in notice.cause
    assert hazards({"OMP_NUM_THREADS": "48"}, frozenset(range(48))) == []
