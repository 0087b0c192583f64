"""Which node a GPU is on, and which memory its rank gets."""

import pytest

from nemo_numa._rank.errors import Notice
from nemo_numa._rank.host.devices import scan_gpus
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.idsets import parse_list
from nemo_numa._rank.machine import Limits, Node
from nemo_numa._rank.pci import normalize_address
from tests.rank.plan.models import codes_of, cpus_of, gpu, machine, memory_of, nodes_of, plan, plan_file, refusal
from tests.support.machines import GIB, Sysfs


def with_gpu_memory(host):
    host.nodes |= {2: Node(frozenset(), 96 * GIB), 10: Node(frozenset(), 96 * GIB)}
    host.reports_gpu_memory = True
    return host


@pytest.mark.parametrize(
    ("text", "address"),
    [("00000018:01:00.0", "0018:01:00.0"), ("00010000:01:00.0", "10000:01:00.0"), ("C1:00.0", "0000:c1:00.0")],
)
def test_addresses_are_numbers(text, address):
    assert normalize_address(text) == address


@pytest.mark.parametrize("reported", [None, 10])
def test_local_cpus_decide_when_the_node_is_unknown_or_gpu_memory(reported):
    host = with_gpu_memory(machine(gpus=(gpu(1, reported, local_cpus=parse_list("4-7,12-15")),)))
    result = plan(host)
    assert (nodes_of(result), cpus_of(result), memory_of(result)) == ([1], ["4-7,12-15"], ["bind:0-1"])


def test_a_garbled_file_stops_only_the_ranks_that_need_it(tmp_path):
    sysfs = Sysfs(tmp_path).sockets(2).gpu("0000:10:00.0", 1, local_cpus="junk").gpu("0000:20:00.0", "junk")
    host = machine(gpus=scan_gpus(Tree(str(sysfs.root))))
    assert nodes_of(plan(host, 1)) == [1]
    assert "0000:20:00.0/numa_node is garbled" in refusal(plan, host).cause


def test_several_nodes_and_no_locality_is_a_finding_that_names_the_way_out():
    host = machine(gpus=(gpu(1, None, local_cpus=parse_list("0-15")), gpu(2, None)))
    error = refusal(plan, host)
    assert (error.code, error.exit_code) == ("no-locality", 1)
    assert "--numa-nodes" in error.remedy
    assert nodes_of(plan(host, numa_nodes="0000:01:00.0=1,00000000:02:00.0=0")) == [1, 0]
    assert nodes_of(plan(host, numa_nodes="1,1,0")) == [1, 1, 0]


@pytest.mark.parametrize("stated", ["0,2", "0,7", "0000:10:00.0=2"])
def test_a_stated_node_must_have_cpus(stated):
    assert refusal(plan, with_gpu_memory(machine()), numa_nodes=stated).code == "bad-node"


def test_one_node_has_one_answer_even_without_a_driver():
    assert nodes_of(plan(machine([None], nodes=1))) == [0]
    no_driver = Notice("no-driver", "no answer", "install it")
    result = plan(machine([], nodes=1, no_driver=no_driver))
    assert (nodes_of(result), codes_of(result)) == ([0], ["no-driver"])
    assert refusal(plan, machine([], no_driver=no_driver)).code == "no-driver"


def test_more_ranks_than_gpus_is_an_error():
    assert refusal(plan, machine(), 5).code == "too-many-ranks"


def test_an_unknown_gpu_order_stops_the_plan_only_where_it_matters():
    assert refusal(plan, machine(order_known=False)).code == "gpu-order-unknown"
    assert codes_of(plan(machine([1, 1], order_known=False))) == ["gpu-order-unknown"]


def test_sparse_nodes_offline_cpus_and_devices_that_are_not_gpus(tmp_path):
    sysfs = Sysfs(tmp_path).node(1, [[0], [1], [2], [3]]).node(33, [[4], [5], [6], [7]]).node(250)
    sysfs.write("/sys/devices/system/cpu/online", "1-2,4-6")
    sysfs.gpu("0000:10:00.0", 33).gpu("0000:20:00.0", 0, local_cpus="0-3")  # Node 0 is offline.
    sysfs.device("0000:05:00.0", 1, 0x10DE, 0x068000)  # NVSwitch
    sysfs.device("0000:02:00.0", 1, 0x1A03, 0x030000)  # ASPEED VGA
    sysfs.device("0000:03:00.0", 1, 0x1002, 0x030000, 0x515E)  # ATI ES1000
    result = plan_file(tmp_path)
    assert [rank.gpu_pci for rank in result.ranks] == ["0000:10:00.0", "0000:20:00.0"]
    assert (nodes_of(result), cpus_of(result)) == ([33, 1], ["4-6", "1-2"])


@pytest.mark.parametrize(
    ("memory", "expected"),
    [
        ("auto", ["bind:0-1", "bind:0-1"]),
        ("bind", ["bind:0", "bind:1"]),
        ("preferred", ["preferred:0", "preferred:1"]),
        ("host", ["bind:0-1", "bind:0-1"]),
        ("none", ["none", "none"]),
    ],
)
def test_memory_policies_never_take_gpu_memory(memory, expected):
    assert memory_of(plan(with_gpu_memory(machine([0, 1])), memory=memory)) == expected


@pytest.mark.parametrize("cause", ["has no memory", "outside cpuset.mems"])
def test_memory_moves_to_the_nearest_usable_node(cause):
    host = machine([3], nodes=4)
    host.nodes[3].distances = {0: 32, 1: 32, 2: 12, 3: 10}
    if cause == "has no memory":
        host.nodes[3].memory = 0
    else:
        host.limits = Limits(memory_nodes=parse_list("0-2"))
    result = plan(host)
    assert (nodes_of(result), memory_of(result)) == ([3], ["preferred-many:2"])
    assert cause in result.warnings[0].cause


def test_no_allowed_memory_node_is_an_error():
    host = with_gpu_memory(machine(limits=Limits(memory_nodes=parse_list("2"))))
    assert refusal(plan, host).code == "no-memory-node"
