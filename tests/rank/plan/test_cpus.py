"""The CPU policies, under masks, cpusets and hidden peers."""

from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nemo_numa._rank.errors import NumaError
from nemo_numa._rank.idsets import format_list, parse_list
from nemo_numa._rank.machine import Limits, Node
from nemo_numa._rank.plan.peers import Siblings
from nemo_numa._rank.plan.planner import Planner
from tests.rank.plan.models import codes_of, cpus_of, cpuset, gpu, machine, plan, refusal, settings


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("node", ["0-3,16-19", "0-3,16-19", "0-3,16-19", "12-15,28-31"]),
        ("socket", ["0-7,16-23", "0-7,16-23", "0-7,16-23", "8-15,24-31"]),
        ("exclusive", ["0-1,16-17", "2,18", "3,19", "12-15,28-31"]),
        ("core-complex", ["0-1,16-17", "2-3,18-19", "0-1,16-17", "12-13,28-29"]),
        ("none", [None] * 4),
        ("0-1/2-3/16-17/12-13", ["0-1", "2-3", "16-17", "12-13"]),
    ],
)
def test_each_policy(policy, expected):
    result = plan(machine([0, 0, 0, 3], nodes=4, nodes_per_socket=2), cpus=policy)
    assert (cpus_of(result), result.warnings) == (expected, [])


def test_socket_works_where_torch_raises():
    host = machine([0, 0], limits=cpuset("0-3,8-11"))
    host.nodes[2] = Node(frozenset(), 1 << 36)
    assert cpus_of(plan(host, cpus="socket")) == ["0-3,8-11"] * 2


def test_listed_cpus_that_are_remote_or_absent_get_warnings():
    result = plan(machine([0]), cpus="3-4,99")
    assert (cpus_of(result), codes_of(result)) == (["3-4"], ["cpus-dropped", "cpus-remote"])


def test_a_short_list_is_bad_usage():
    error = refusal(plan, machine(), cpus="0-1/2-3")
    assert (error.code, error.exit_code) == ("list-too-short", 2)


def test_a_mask_on_the_wrong_node_is_left_for_the_cpuset():
    result = plan(machine([1], limits=cpuset("0-8", mask="0-1")))
    assert (cpus_of(result), codes_of(result)) == (["4-7"], ["mask-moved"])


def test_a_cpuset_on_the_wrong_node_is_an_error():
    assert refusal(plan, machine(limits=cpuset("0-3"))).code == "cpuset-misses-node"


def test_a_sliver_of_the_node_gets_a_warning():
    assert codes_of(plan(machine([0, 0], limits=cpuset("0")))) == ["few-cpus"]


def test_exclusive_needs_a_core_for_each_rank():
    host = machine([0, 0, 0], limits=cpuset("0-1,8-9"))
    assert refusal(plan, host, cpus="exclusive").code == "too-few-cores"
    assert cpus_of(plan(host, 2, cpus="exclusive")) == ["0,8", "1,9"]


def test_a_policy_names_what_the_source_lacks():
    error = refusal(plan, machine(caches=None), cpus="core-complex")
    assert (error.exit_code, "last-level cache" in error.cause) == (2, True)


def test_nodes_that_claim_the_same_cpus_are_an_error():
    host = machine()
    host.nodes[1] = host.nodes[0]
    assert refusal(plan, host).code == "bad-topology"


def test_a_lone_rank_keeps_all_of_a_cpuset_that_was_cut_for_it():
    host = machine(visible=(1,), limits=cpuset("0-1,8-9"))
    assert cpus_of(plan(host, cpus="exclusive")) == ["0-1,8-9"]


def test_virtual_local_ranks_divide_the_cpuset_that_they_share():
    hosts = [machine([0, 0], visible=(rank,), limits=cpuset("0-1,8-9")) for rank in range(2)]
    planners = [Planner(host, settings(cpus="exclusive"), Siblings(2, share_one_mask=True)) for host in hosts]
    assert [format_list(planner.place(rank, 0).cpus) for rank, planner in enumerate(planners)] == ["0,8", "1,9"]


def test_a_two_gpu_pod_uses_all_its_local_cores():
    others = tuple(gpu(0x20 + index, index // 3) for index in range(6))
    host = machine([0, 0], cores=8, hidden_gpus=others, limits=cpuset("2-5,18-21,10-11"))
    assert cpus_of(plan(host, cpus="exclusive")) == ["2-3,18-19", "4-5,20-21"]


@st.composite
def machines(draw):
    """Any small machine, under a cpuset."""
    nodes, cores = draw(st.sampled_from([1, 2, 4])), draw(st.sampled_from([2, 4, 6]))
    host = machine(
        draw(st.lists(st.integers(0, nodes - 1), min_size=2, max_size=6)),
        nodes,
        cores,
        nodes_per_socket=draw(st.sampled_from([1, 2])),
        cores_per_cache=draw(st.sampled_from([1, 2, 3, 4])),
    )
    everything = frozenset(range(2 * nodes * cores))
    allowed = everything - draw(st.sets(st.sampled_from(sorted(everything)), max_size=len(everything) - 1))
    return replace(host, limits=Limits(allowed, allowed), visible=tuple(draw(st.permutations(range(len(host.gpus))))))


@given(machines(), st.sampled_from(["node", "socket", "exclusive", "core-complex"]))
def test_cpus_are_local_allowed_and_never_empty(host, policy):
    allowed = host.limits.cpuset
    homes = [host.nodes[each.location.node].cpus for each in host.visible_gpus]
    if policy == "socket":
        homes = [next(socket for socket in host.sockets if home <= socket) for home in homes]
    cores = [sum(bool(core & home & allowed) for core in host.cores) for home in homes]
    needed = [homes.count(home) if policy == "exclusive" else 1 for home in homes]
    if any(have < need for have, need in zip(cores, needed, strict=True)):
        with pytest.raises(NumaError):
            plan(host, cpus=policy)
        return
    slices = [rank.cpus for rank in plan(host, cpus=policy).ranks]
    assert all(own and own <= home & allowed for own, home in zip(slices, homes, strict=True))
    if policy == "exclusive":
        assert all(first.isdisjoint(second) for first, second in combinations(slices, 2))
        assert all(core & allowed <= own for own in slices for core in host.cores if core & own)
        assert frozenset().union(*slices) == frozenset().union(*homes) & allowed


@given(st.frozensets(st.integers(0, 600)))
def test_cpu_lists_survive_a_round_trip(cpus):
    assert parse_list(format_list(cpus)) == cpus
