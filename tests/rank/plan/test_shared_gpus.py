"""Several ranks on one GPU, as under MPS."""

import pytest

from nemo_numa._rank.identity import identify
from nemo_numa._rank.plan.peers import Siblings
from nemo_numa._rank.plan.planner import Planner, guess_gpus
from tests.rank.plan.models import codes_of, cpus_of, cpuset, machine, nics_of, nodes_of, plan, port, refusal, settings
from tests.support.machines import GIB


def test_local_rank_r_gets_gpu_r_over_n():
    result = plan(machine(), ranks_per_gpu="2", memory="bind")
    assert [rank.gpu_indices for rank in result.ranks] == [(0,), (0,), (1,), (1,), (2,), (2,), (3,), (3,)]
    assert (nodes_of(result), codes_of(result)) == ([0, 0, 0, 0, 1, 1, 1, 1], [])
    assert {rank.room for rank in result.ranks} == {16 * GIB}


def test_room_counts_only_the_ranks_that_exist():
    assert [rank.room // GIB for rank in plan(machine(), 5, ranks_per_gpu="2", memory="bind").ranks] == [
        16,
        16,
        16,
        16,
        64,
    ]


def test_ranks_can_share_a_group_of_gpus():
    result = plan(machine(), ranks_per_gpu="2", gpus_per_rank="2", cpus="exclusive")
    assert [rank.gpu_indices for rank in result.ranks] == [(0, 1), (0, 1), (2, 3), (2, 3)]
    assert cpus_of(result) == ["0,2,8,10", "1,3,9,11", "4,6,12,14", "5,7,13,15"]


def test_exclusive_divides_a_gpus_cores_among_its_ranks():
    result = plan(machine(), ranks_per_gpu="2", cpus="exclusive")
    assert cpus_of(result) == [f"{core},{core + 8}" for core in range(8)]


def test_exclusive_in_a_container_with_one_gpu_and_a_piece_of_the_node():
    result = plan(machine([0], limits=cpuset("0-1,8-9")), ranks_per_gpu="2", cpus="exclusive")
    assert (cpus_of(result), codes_of(result)) == (["0,8", "1,9"], [])


def test_ranks_of_one_gpu_have_its_nic_and_are_not_told_to_spread():
    host = machine([0, 1], ports=(port("a", 0x20, 0), port("b", 0x21, 1), port("idle", 0x22, None)))
    result = plan(host, ranks_per_gpu="2")
    assert (nics_of(result), codes_of(result)) == (["a", "a", "b", "b"], [])


def test_refusal_names_the_option():
    error = refusal(plan, machine(), 8)
    assert error.code == "too-many-ranks" and "ranks_per_gpu=N" in error.remedy
    assert "local rank 8 needs GPU 4" in refusal(plan, machine(), 9, ranks_per_gpu="2").cause


def test_ranks_are_bound_anyway_where_all_visible_gpus_share_a_node():
    result = plan(machine(visible=(2, 3)), 4, cpus="exclusive")
    assert (nodes_of(result), codes_of(result)) == ([1, 1, 1, 1], ["too-many-ranks"])
    assert cpus_of(result) == ["4,12", "5,13", "6,14", "7,15"]
    assert {rank.room for rank in plan(machine(visible=(2, 3)), 4, memory="bind").ranks} == {16 * GIB}


def test_a_shared_node_is_not_enough_where_the_gpu_still_matters():
    with_nic = machine(visible=(2, 3), ports=(port("a", 0x20, 1),))
    assert refusal(plan, with_nic, 3, nic_export="ucx").code == "too-many-ranks"
    unknown_order = Planner(machine(visible=(2, 3), order_known=False), settings())
    assert refusal(unknown_order.place, 2, 2).code == "too-many-ranks"


def test_a_ranks_own_guess_agrees_with_the_plan():
    identity = identify({"LOCAL_RANK": "5", "LOCAL_WORLD_SIZE": "8"})
    assert guess_gpus(Planner(machine(), settings(ranks_per_gpu="2"), Siblings(8)), identity, []) == (2,)


@pytest.mark.parametrize("value", ["0", "1.5", "1025", "1024"])
def test_too_few_or_too_many_ranks_are_refused(value):
    assert refusal(plan, machine(), ranks_per_gpu=value).code == "bad-option"
