"""Where a rank keeps CPUs that its policy would otherwise take away."""

import pytest

from nemo_numa._rank.idsets import parse_list
from nemo_numa._rank.plan.peers import Siblings
from tests.rank.plan.models import cpus_of, cpuset, machine, plan
from tests.rank.plan.test_siblings import placed

FEW = ["few-cpus"]


def host_of_64(gpu_nodes, allowed, mask=None):
    """Node 0 has CPUs 0-15,32-47, and node 1 has 16-31,48-63."""
    return machine(gpu_nodes, cores=16, limits=cpuset(allowed, mask))


@pytest.mark.parametrize(
    ("allowed", "expected"),
    [
        pytest.param("15-19", ("15-19", FEW), id="one of five is local"),
        pytest.param("8-23", ("8-23", FEW), id="exactly half are local"),
        pytest.param("8-22", ("8-15", []), id="just over half are local"),
        pytest.param("8-31,48-55", ("8-31,48-55", FEW), id="the job holds half of the host"),
        pytest.param("8-31,48-56", ("8-15", []), id="the job holds just over half"),
        pytest.param("0-63", ("0-15,32-47", []), id="the whole host"),
        pytest.param("0-7", ("0-7", []), id="all are local"),
    ],
)
def test_a_lone_rank(allowed, expected):
    assert placed(host_of_64([0], allowed), Siblings(1, share_one_mask=True), 0) == expected


@pytest.mark.parametrize(
    ("gpu_nodes", "allowed", "expected"),
    [
        pytest.param([0, 1], "8-23", ["8-15", "16-23"], id="each rank has its share"),
        pytest.param([0, 1], "12-27", ["12-27", "16-27"], id="one rank would have half of its share"),
        pytest.param([0, 1], "11-26", ["11-15", "16-26"], id="just over half of its share"),
        pytest.param([0, 0], "8-23", ["8-23", "8-23"], id="two ranks would leave half of the job idle"),
    ],
)
def test_ranks_that_share_a_cpuset(gpu_nodes, allowed, expected):
    assert cpus_of(plan(host_of_64(gpu_nodes, allowed))) == expected


@pytest.mark.parametrize(
    ("allowed", "siblings", "expected"),
    [
        pytest.param("0-63", Siblings(1), "14-21", id="taskset gave the job its CPUs"),
        pytest.param("6-21", Siblings(2), "14-21", id="srun's slice of a small job"),
        pytest.param("0-63", Siblings(8), "14-15", id="srun's slice of the whole host"),
    ],
)
def test_a_mask_within_the_cpuset(allowed, siblings, expected):
    assert placed(host_of_64([0], allowed, "14-21"), siblings, 0)[0] == expected


def test_memory_stays_beside_the_gpu_and_other_policies_keep_nothing():
    host = host_of_64([0], "14-21")
    [rank] = plan(host).ranks
    assert (rank.numa, str(rank.memory)) == (0, "preferred-many:0")
    assert "keeps them all" in rank.notices[0].cause
    assert cpus_of(plan(host, cpus="exclusive")) == ["14-15"]


@pytest.mark.parametrize(
    ("mask", "launchers_mask", "expected"),
    [
        pytest.param("4-7,20-23", "0-31", "4-7,20-23", id="torchrun has divided the node"),
        pytest.param("2-3,18-19", "0-3,16-19", "2-3,18-19", id="torchrun has divided its own piece of the node"),
        pytest.param("0-7,16-23", "0-31", "4-7,20-23", id="torchrun gave the whole node"),
        pytest.param("0-3,16-19", "0-3,16-19", "2-3,18-19", id="all workers have torchrun's own mask"),
        pytest.param("0-3,16-19", "", "2-3,18-19", id="the launcher's mask is unknown"),
        pytest.param("8-11,24-27", "0-31", "4-7,20-23", id="the mask is on the other node"),
    ],
)
def test_exclusive_divides_a_node_only_once(mask, launchers_mask, expected):
    host = machine(cores=8, limits=cpuset("0-31", mask))
    siblings = Siblings(4, share_one_mask=True, launchers_mask=parse_list(launchers_mask))
    assert placed(host, siblings, 1, gpu=1, cpus="exclusive")[0] == expected
