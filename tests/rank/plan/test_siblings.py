"""What a rank makes of the little that it knows about the other ranks on its host."""

import pytest

from nemo_numa._rank.errors import NoRankError
from nemo_numa._rank.identity import Identity, identify
from nemo_numa._rank.idsets import format_list
from nemo_numa._rank.plan.peers import Siblings
from nemo_numa._rank.plan.planner import Planner, guess_gpus
from tests.rank.plan.models import codes_of, cpus_of, cpuset, machine, nics_of, plan, port, refusal, settings
from tests.support.machines import GIB


def placed(host, siblings, local_rank, gpu=0, **options):
    placement = Planner(host, settings(**options), siblings).place(local_rank, gpu)
    codes = [notice.code for notice in placement.notices]
    return format_list(placement.cpus), codes


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        ("0-1,8-9", ("1,9", [])),  # A piece of the GPU's node is split between the two tasks that have it.
        ("0-3,8-11", ("0-1,8-9", [])),  # The whole node is divided by GPU.
        ("4-5,12-13", ("0-1,8-9", ["mask-moved"])),  # So is the node that the rank moves to.
    ],
)
def test_exclusive_where_srun_gave_two_tasks_one_mask(mask, expected):
    host = machine(limits=cpuset("0-15", mask))
    assert placed(host, Siblings(4, same_mask=(1, 3)), 3, cpus="exclusive") == expected


@pytest.mark.parametrize(
    ("share_one_mask", "limits", "expected"),
    [
        (False, cpuset("0-15", "0-1,8-9"), ("0-1,8-9", [])),
        (True, cpuset("0-15", "0-1,8-9"), ("1,9", [])),
        (False, cpuset("0-1,8-9"), ("0-1,8-9", ["peers-hidden"])),
    ],
)
def test_rank_that_sees_one_gpu_divides_its_mask_only_if_the_others_have_it(share_one_mask, limits, expected):
    host = machine(visible=(1,), limits=limits)
    assert placed(host, Siblings(2, share_one_mask), 1, cpus="exclusive") == expected


def test_rank_that_sees_one_gpu_goes_by_that_gpu_however_many_ranks_there_are():
    assert placed(machine([0, 0], visible=(1,)), Siblings(4), 0, cpus="exclusive") == ("2-3,10-11", [])


def test_torchruns_ranks_on_one_gpu_divide_their_mask():
    host = machine([0], limits=cpuset("0-15", "0-1,8-9"))
    assert placed(host, Siblings(2, True), 1, cpus="exclusive", ranks_per_gpu="2") == ("1,9", [])


def test_surplus_ranks_on_several_nodes_change_nothing_for_the_others():
    assert placed(machine(), Siblings(8), 2, gpu=2, cpus="exclusive") == ("4-5,12-13", [])


def test_ranks_of_unknown_number_without_gpus_each_get_a_core():
    assert placed(machine([], nodes=1), Siblings(), 3, cpus="exclusive")[0] == "3,7"


def test_room_is_shared_by_exactly_the_ranks_that_there_are():
    def rooms(host, ranks, **options):
        return [rank.room // GIB for rank in plan(host, ranks, memory="bind", **options).ranks]

    assert rooms(machine([0, 0, 0, 0]), 3) == [21, 21, 21]
    assert rooms(machine([0, 0, 0, 0, 1, 1]), 2, gpus_per_rank="2") == [32, 32]
    assert rooms(machine([], nodes=1), 4) == [16] * 4
    own_gpu = Planner(machine([0, 0, 0, 0], visible=(1,)), settings(memory="bind"), Siblings(2))
    assert own_gpu.place(1, 0).room == 32 * GIB


def test_few_cpus_is_for_a_job_that_lacks_some_of_its_node():
    assert codes_of(plan(machine([0], cores=16, limits=cpuset("0-3")))) == ["few-cpus"]  # An eighth of 32.
    assert codes_of(plan(machine([0], cores=16, limits=cpuset("0-4")))) == []
    assert codes_of(plan(machine([0] * 8))) == []  # Eight ranks on eight CPUs, but the node has no more.


def test_rank_outside_its_mask_still_finds_the_sockets_other_node():
    host = machine([0], nodes=4, nodes_per_socket=2, limits=cpuset("4-15,24-31", mask="8-11"))
    assert cpus_of(plan(host)) == ["4-7"]


def test_surplus_rank_reports_a_nic_beside_the_visible_gpu():
    host = machine(visible=(3,), ports=(port("a", 0x20, 0), port("b", 0x21, 1)))
    assert nics_of(plan(host, 2)) == ["b", "b"]


def test_one_visible_gpu_is_the_ranks_own_unless_all_ranks_see_it():
    planner, second = Planner(machine(visible=(2,)), settings()), identify({"LOCAL_RANK": "1"})
    assert (guess_gpus(planner, second), guess_gpus(planner, second, own_list=False)) == ((0,), (1,))


def test_process_without_a_launcher_is_a_rank_only_if_it_has_no_choice():
    assert guess_gpus(Planner(machine(), settings(numa_nodes="1,1")), Identity()) == (0,)
    for planner in (Planner(machine([0, 1]), settings()), Planner(machine(), settings(numa_nodes="0,1"))):
        with pytest.raises(NoRankError, match="no launcher has set a local rank"):
            guess_gpus(planner, Identity())


@pytest.mark.parametrize(
    ("gpu_nodes", "options", "codes"),
    [
        ([0, 1], {}, ["one-rank-many-gpus"]),
        ([1, 1], {}, []),
        ([0, 1], {"gpus_per_rank": "1"}, []),
        ([0, 1], {"numa_nodes": "0"}, []),
    ],
)
def test_only_rank_is_warned_if_its_gpus_are_on_several_nodes(gpu_nodes, options, codes):
    assert codes_of(plan(machine(gpu_nodes), 1, **options)) == codes


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        pytest.param("0-15", "2-3,10-11", id="the whole host"),
        pytest.param("4-5,12-13", "2-3,10-11", id="a mask on the other node"),
        pytest.param("0-1,8-9", "0-1,8-9", id="a piece that srun has cut for this task"),
    ],
)
def test_exclusive_rank_that_sees_only_its_gpu_leaves_room_for_the_others(mask, expected):
    host = machine(visible=(1,), limits=cpuset("0-15", mask))  # The rank sees the second GPU of node 0.
    assert placed(host, Siblings(4), 1, cpus="exclusive")[0] == expected


def test_exclusive_rank_never_takes_the_last_core_from_a_rank_that_it_cannot_see():
    host = machine(cores=1, visible=(0,), limits=cpuset("0-3"))
    assert refusal(placed, host, Siblings(4), 0, cpus="exclusive").code == "too-few-cores"


@pytest.mark.parametrize(("allowed", "ranks", "codes"), [("0-2,4-7", 4, ["few-cpus"]), ("0-7", 4, []), ("0-2", 1, [])])
def test_ranks_are_warned_if_they_have_fewer_than_two_cpus_each(allowed, ranks, codes):
    assert placed(machine(limits=cpuset(allowed)), Siblings(ranks), 0)[1] == codes
