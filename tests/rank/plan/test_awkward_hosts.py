"""Hosts and jobs on which the GPU's own node is not the whole answer."""

import pytest

from nemo_numa._captures.capture_write import capture_text
from nemo_numa._rank.discovery import discover
from nemo_numa._rank.errors import NumaError
from nemo_numa._rank.gpus import nvml
from nemo_numa._rank.hazards import hazards
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.idsets import format_list, parse_list
from nemo_numa._rank.plan.peers import Siblings
from nemo_numa._rank.plan.planner import Planner
from tests.rank.plan.models import codes_of, cpus_of, cpuset, machine, memory_of, plan, plan_file, refusal, settings
from tests.support.machines import Sysfs


def two_nodes_a_socket(gpu_nodes, limits):
    """Node N has the cores 4N to 4N+3, whose second threads are 16 higher."""
    return machine(gpu_nodes, nodes=4, nodes_per_socket=2, limits=limits)


def test_job_with_cpus_on_the_sockets_other_node_runs_there():
    result = plan(two_nodes_a_socket([0], cpuset("4-9,20-25")))
    assert (cpus_of(result), memory_of(result), codes_of(result)) == (
        ["4-7,20-23"],
        ["preferred-many:1"],
        ["cpus-other-node"],
    )
    assert result.ranks[0].numa == 0 and "runs on node 1" in result.warnings[0].cause


def test_job_with_cpus_only_on_the_other_socket_is_still_refused():
    assert refusal(plan, two_nodes_a_socket([0], cpuset("8-15"))).code == "cpuset-misses-node"


def test_rank_returns_to_its_gpus_node_if_only_its_mask_is_on_the_other():
    result = plan(two_nodes_a_socket([0], cpuset("0-31", mask="4-7")))
    assert (cpus_of(result), memory_of(result), codes_of(result)) == (
        ["0-3,16-19"],
        ["preferred-many:0"],
        ["mask-moved"],
    )


def test_displaced_rank_divides_the_other_node_with_that_nodes_own_ranks():
    result = plan(two_nodes_a_socket([0, 1], cpuset("4-7,20-23")), cpus="exclusive")
    assert (cpus_of(result), memory_of(result)) == (
        ["4-5,20-21", "6-7,22-23"],
        ["preferred-many:1", "preferred-many:1"],
    )


@pytest.mark.parametrize(
    ("mask", "policy", "cpus", "memory"),
    [
        (None, "node", "6-11", "preferred-many:1-2"),
        ("6-7", "node", "6-7", "preferred-many:1"),
        (None, "exclusive", "8-11", "preferred-many:2"),
        (None, "socket", "6-11", "preferred-many:0"),
    ],
)
def test_four_nodes_a_socket(mask, policy, cpus, memory):
    result = plan(machine([0], nodes=4, nodes_per_socket=4, limits=cpuset("6-11", mask)), cpus=policy)
    assert (cpus_of(result), memory_of(result)) == ([cpus], [memory])


def test_a_rank_finds_the_sockets_without_a_policy_that_needs_them(tmp_path):
    sysfs = Sysfs(tmp_path)
    for node in range(4):
        sysfs.node(node, [[2 * node], [2 * node + 1]], socket=node // 2)
    host = discover(settings(numa_nodes="2"), {}, Tree(str(tmp_path)))
    host.limits = cpuset("6-7")
    placement = Planner(host, settings(numa_nodes="2"), Siblings(1)).place(0, 0)
    assert (format_list(placement.cpus), str(placement.memory)) == ("6-7", "preferred-many:3")


def test_a_rank_runs_where_plan_says_if_the_kernel_numbers_no_socket(tmp_path):
    Sysfs(tmp_path).sockets(2, cores=2, threads=1, socket=-1)
    predicted = plan_file(tmp_path, allowed_cpus="2-3", numa_nodes="0")
    host = discover(settings(numa_nodes="0"), {}, Tree(str(tmp_path)))
    host.limits = cpuset("2-3")
    actual = plan(host, numa_nodes="0")
    assert cpus_of(actual) == cpus_of(predicted) == ["2-3"]
    assert codes_of(actual) == codes_of(predicted) == ["cpus-other-node"]


@pytest.mark.parametrize(
    ("options", "cpus"),
    [
        ({}, ["0-1,8-9", "0-1,8-9"]),
        ({"cpus": "exclusive"}, ["0,8", "1,9"]),
        ({"cpus": "socket"}, ["0-1,8-9", "0-1,8-9"]),
        ({"cpus": "2-3/0-3"}, ["2-3", "0-3"]),
    ],
)
def test_isolated_cpus_are_left_out_unless_listed(options, cpus):
    result = plan(machine([0, 0], isolated=parse_list("2-3,10-11")), **options)
    assert (cpus_of(result), codes_of(result)) == (cpus, [])


def test_isolated_cpus_are_used_if_they_are_all_there_is():
    result = plan(machine([0], isolated=parse_list("2-3,10-11"), limits=cpuset("2-3,10-11")))
    assert (cpus_of(result), codes_of(result)) == (["2-3,10-11"], ["cpus-isolated"])


def test_isolated_cpus_are_read_from_sysfs_and_kept_in_copies_and_captures(tmp_path):
    root = tmp_path / "host"
    Sysfs(root).sockets(2, cores=4, threads=1).gpu("0000:18:00.0", 0).write("/sys/devices/system/cpu/isolated", "2-3")
    assert discover(settings(numa_nodes="0"), {}, Tree(str(root))).isolated == {2, 3}
    from_copy = plan_file(root)
    (tmp_path / "host.json").write_text(capture_text(from_copy.machine))
    assert cpus_of(from_copy) == cpus_of(plan_file(tmp_path / "host.json")) == ["0-1"]


@pytest.mark.parametrize(
    "variable",
    ["SGLANG_SET_CPU_AFFINITY", "TLLM_NUMA_AWARE_WORKER_AFFINITY", "AMD_CPU_AFFINITY", "ACCELERATE_CPU_AFFINITY"],
)
def test_a_frameworks_own_binding_is_a_second_binder(variable):
    for word in ("1", "True"):
        [notice] = hazards({variable: word})
        assert (notice.code, f"set {variable}=0" in notice.remedy) == ("two-binders", True)
    assert [hazards({variable: word}) for word in ("", "0", "False")] == [[], [], []]


def test_an_inherited_memory_policy_is_a_second_binder():
    [notice] = hazards({}, inherited_policy="interleave:0-1")
    assert (notice.code, "interleave:0-1" in notice.cause) == ("two-binders", True)
    assert hazards({}, inherited_policy="none") == []


@pytest.mark.parametrize(
    ("devices", "code", "words"),
    [
        ([(0x8086, 0x038000)], "no-gpu", "no supported GPU"),
        ([(0x1DA3, 0x120000)], "no-gpu", "no supported GPU"),
        ([(0x1002, 0x120000)], "no-driver", "/sys/class/kfd"),
        ([(0x8086, 0x030000), (0x10DE, 0x030200)], "no-driver", "NVIDIA driver"),
        ([(0x8086, 0x020000)], "no-driver", "NVIDIA driver"),
    ],
)
def test_nvidias_driver_is_not_blamed_for_other_vendors_gpus(tmp_path, monkeypatch, devices, code, words):
    def no_answer(timeout):
        raise NumaError("no-driver", "the NVIDIA driver gave no answer", "install it")

    monkeypatch.setattr(nvml, "query_gpus", no_answer)
    sysfs = Sysfs(tmp_path).sockets(2)
    for bus, (vendor, pci_class) in enumerate(devices, 16):
        sysfs.device(f"0000:{bus}:00.0", 0, vendor, pci_class)
    error = refusal(Planner(discover(settings(), {}, Tree(str(tmp_path))), settings()).place, 0, 0)
    assert (error.code, words in error.cause) == (code, True)
