"""Which NICs each rank gets, on sysfs trees of small machines."""

import pytest

from nemo_numa._rank.discovery import discover
from nemo_numa._rank.gpus import nvml as driver
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.plan.nics import with_tcp_interfaces
from nemo_numa._rank.plan.peers import Siblings
from nemo_numa._rank.plan.planner import Planner
from tests.rank.plan.models import (
    codes_of,
    cpus_of,
    distances_of,
    gpu,
    machine,
    nics_of,
    plan,
    plan_file,
    port,
    refusal,
    settings,
)
from tests.support.machines import Sysfs, add_rails, switch_path
from tests.support.standins import driver_gpus

BOTH = pytest.mark.parametrize("policy", ["nearest", "spread"])


@pytest.fixture
def host(tmp_path):
    return Sysfs(tmp_path).sockets(2)


def on_switch(bus, slot, node=0):
    return {"address": f"0000:{bus + 3 + slot:02x}:00.0", "node": node, "path": switch_path(bus, slot)}


@BOTH
def test_eight_gpus_and_one_nic_a_socket(host, policy):
    add_rails(host, 8, 0, 2).nic("mlx5_0", "0000:e0:00.0", 1).nic("mlx5_1", "0000:f0:00.0", 0)
    result = plan_file(host.root, nic=policy)
    assert (nics_of(result), distances_of(result)) == (["mlx5_1"] * 4 + ["mlx5_0"] * 4, ["NODE"] * 8)
    assert result.warnings == []


@BOTH
def test_a_shared_host_bridge_or_node_beats_the_first_name(host, policy):
    host.gpu("0000:20:1c.0", 0).gpu("0000:90:1c.0", 1)
    host.nic("mlx5_0", "0000:10:1b.0", 0).nic("mlx5_1", "0000:20:1b.0", 0).nic("mlx5_2", "0000:a0:1b.0", 1)
    result = plan_file(host.root, nic=policy)
    assert (nics_of(result), distances_of(result)) == (["mlx5_1", "mlx5_2"], ["PHB", "NODE"])


def test_the_deepest_shared_switch_wins():
    outer = ("bridge", "root port", "outer", "left")
    ports = (port("far", 2, 0, (*outer[:3], "right", "other", "a")), port("near", 3, 0, (*outer, "inner", "b")))
    host = machine(gpus=(gpu(1, 0, (*outer, "inner", "a")),), ports=ports)
    assert (nics_of(plan(host)), distances_of(plan(host))) == (["near"], ["PIX"])
    assert distances_of(plan(host, nic_filter="far")) == ["PXB"]


def test_node_distance_breaks_a_tie_and_one_socket_gets_no_warning():
    host = machine([0], nodes=4, nodes_per_socket=2, ports=(port("a", 1, 2), port("b", 2, 1)))
    host.nodes[0].distances = {0: 10, 1: 12, 2: 32, 3: 32}
    assert (nics_of(plan(host)), distances_of(plan(host)), plan(host).warnings) == (["b"], ["SYS"], [])


def test_four_gpus_beside_one_nic_and_three_far_away(host):
    for slot in range(4):
        host.gpu(**on_switch(0x10, slot))
    host.nic("mlx5_3", **on_switch(0x10, 4))
    for slot in range(3):
        host.nic(f"mlx5_{slot}", **on_switch(0x80, slot, node=1))
    nearest, spread = plan_file(host.root), plan_file(host.root, nic="spread")
    assert nics_of(nearest) == ["mlx5_3"] * 4
    assert [(warning.code, "spread" in warning.remedy) for warning in nearest.warnings] == [("nic-shared", True)]
    assert sorted(nics_of(spread)) == ["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3"]
    assert ["across sockets" in warning.cause for warning in spread.warnings] == [True] * 3


@BOTH
def test_thirty_two_nics_go_four_to_a_gpu(host, policy):
    result = plan_file(add_rails(host, 8, 4, 2).root, nic=policy)
    assert nics_of(result) == [",".join(f"mlx5_{4 * rank + nic}" for nic in range(4)) for rank in range(8)]


def test_spare_nics_are_even_where_one_gpus_choice_is_part_of_anothers():
    switch = ("bridge", "root port", "switch")
    ports = tuple(port(f"n{index}", index, 0, (*switch, str(index)) if index < 2 else ()) for index in range(4))
    host = machine(gpus=(gpu(16, 0, (*switch, "gpu")), gpu(17, 0)), ports=ports)
    assert nics_of(plan(host)) == ["n0,n1", "n2,n3"]


def test_the_ports_of_one_card_stay_together(host):
    host.gpu("0000:10:00.0", 0).gpu("0000:11:00.0", 0)
    host.nic("mlx4_0", "0000:20:00.0", 0, ports=2).nic("mlx4_1", "0000:21:00.0", 0, ports=2)
    labels = [[nic.label for nic in rank.nics] for rank in plan_file(host.root).ranks]
    assert labels == [["mlx4_0:1", "mlx4_0:2"], ["mlx4_1:1", "mlx4_1:2"]]


@pytest.mark.parametrize(
    ("defect", "reason"),
    [
        ({"rate": 25}, "25 Gb/s, slower than the fastest usable port (400 Gb/s)"),
        ({"state": "1: DOWN", "rate": 800}, "DOWN"),
        ({"rate": None}, "no rate"),
        ({"verbs": False}, "verbs device"),
    ],
)
def test_the_nearest_port_is_passed_over_with_the_reason(host, defect, reason):
    host.gpu(**on_switch(0x10, 0)).nic("mlx5_0", **on_switch(0x10, 1), **defect).nic("mlx5_1", "0000:40:00.0", 0)
    result = plan_file(host.root)
    assert (nics_of(result), list(result.rejected_ports)) == (["mlx5_1"], ["mlx5_0:1"])
    assert reason in result.rejected_ports["mlx5_0:1"]


def test_a_bond_is_used_unless_it_is_slower(host):
    host.gpu(**on_switch(0x10, 0)).nic("mlx5_bond_0", **on_switch(0x10, 1), rate=200, layer="Ethernet")
    assert nics_of(plan_file(host.root)) == ["mlx5_bond_0"]
    host.nic("mlx5_2", "0000:40:00.0", 0)
    assert nics_of(plan_file(host.root)) == ["mlx5_2"]
    assert nics_of(plan_file(host.root, nic_min_rate="200")) == ["mlx5_bond_0"]


@pytest.mark.parametrize(
    ("nic_filter", "expected"),
    [
        ("=mlx5_1", "mlx5_1:1"),
        ("mlx5_1", "mlx5_1:1 mlx5_10:1"),
        ("^mlx5_1", "mlx4_0:1 mlx4_0:2"),
        ("^=mlx5_1,mlx4_0:1", "mlx5_10:1 mlx4_0:2"),
        ("mlx4:2:0:0", "mlx4_0:2"),
        ("=", "mlx5_1:1 mlx5_10:1 mlx4_0:1 mlx4_0:2"),
    ],
)
def test_the_filter_reads_as_nccl_ib_hca(nic_filter, expected):
    ports = (port("mlx5_1", 1, 0), port("mlx5_10", 2, 0), port("mlx4_0", 3, 0), port("mlx4_0", 3, 0, number=2))
    (rank,) = plan(machine([0], ports=ports), nic_filter=nic_filter).ranks
    assert " ".join(nic.label for nic in rank.nics) == expected


@pytest.mark.parametrize("hidden_by", ["CUDA_VISIBLE_DEVICES", "the cgroup"])
def test_ranks_that_see_only_their_own_gpu_stay_disjoint(host, monkeypatch, hidden_by):
    for node, bus in enumerate((0x10, 0x80)):
        for slot in range(2):
            host.gpu(**on_switch(bus, slot, node)).nic(f"mlx5_{2 * node + slot}", **on_switch(bus, slot + 2, node))
    options = settings(cpus="exclusive")
    placements = []
    for rank, address in enumerate(host.gpus):
        shown, devices = (host.gpus, str(rank)) if hidden_by == "CUDA_VISIBLE_DEVICES" else ([address], "0")
        monkeypatch.setattr(driver, "query_gpus", lambda *_, shown=shown, **__: driver_gpus(shown))
        seen = discover(options, {"CUDA_VISIBLE_DEVICES": devices}, Tree(str(host.root)))
        seen.limits = None  # They are this test's own.
        placements.append(Planner(seen, options, Siblings(4)).place(rank, 0))
    together = plan_file(host.root, cpus="exclusive")
    assert [(each.cpus, each.nics) for each in placements] == [(each.cpus, each.nics) for each in together.ranks]
    assert cpus_of(together) == ["0-1,8-9", "2-3,10-11", "4-5,12-13", "6-7,14-15"]
    assert nics_of(together) == ["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3"]


def test_a_two_gpu_pod_with_two_nics_on_an_eight_gpu_host(host):
    add_rails(host, 8, 0, 2)
    for index in range(8):
        host.nic(f"mlx5_{index}", f"0000:{0xE0 + index:02x}:00.0", index // 4, verbs=index in (5, 7))
    result = plan_file(host.root, visible_devices="4,5", allowed_cpus="4-7,12-15", cpus="exclusive")
    assert (nics_of(result), cpus_of(result)) == (["mlx5_5", "mlx5_7"], ["4-5,12-13", "6-7,14-15"])


def test_explicit_nics():
    ports = (port("a", 1, 0), port("b", 2, 1, rate=100.0), port("c", 3, 1, state="DOWN"))
    host = machine([0, 1], ports=ports)
    result = plan(host, nic="b:1,a")
    assert (nics_of(result), codes_of(result), list(result.rejected_ports)) == (["b", "a"], ["nic-remote"], ["c:1"])
    for listed, code in (
        ("a,d", "unknown-nic"),
        ("a,b:2", "unknown-nic"),
        ("a", "list-too-short"),
        ("a,c", "nic-unusable"),
    ):
        assert refusal(plan, host, nic=listed).code == code


def test_without_an_export_no_usable_nic_stops_nothing():
    host = machine([0], ports=(port("a", 1, 0, state="DOWN"),))
    assert (nics_of(plan(host)), codes_of(plan(host))) == ([""], ["no-nic"])
    assert "a:1: its state is DOWN" in refusal(plan, host, nic_export="ucx").cause


def test_mixing_infiniband_and_roce_gets_a_warning():
    assert codes_of(plan(machine([0, 1], ports=(port("a", 1, 0), port("b", 2, 1, kind="roce"))))) == ["nic-mixed"]


def test_nccl_gets_one_exact_list_and_the_others_their_own(host):
    result = plan_file(add_rails(host, 2, 2, 2).root, nic_export="ucx,nvshmem,nccl")
    shared = "=mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1"
    assert [dict(rank.exports) for rank in result.ranks] == [
        {"UCX_NET_DEVICES": own, "NVSHMEM_HCA_LIST": own, "NCCL_IB_HCA": shared}
        for own in ("mlx5_0:1,mlx5_1:1", "mlx5_2:1,mlx5_3:1")
    ]


def test_the_nccl_export_says_that_efa_ignores_it(host):
    host.gpu("0000:10:1c.0", 0).nic("rdmap16s27", "0000:10:1b.0", 0, vendor=0x1D0F, layer="Unknown")
    result = plan_file(host.root, nic_export="nccl")
    assert (nics_of(result), result.ranks[0].exports, codes_of(result)) == (["rdmap16s27"], (), ["efa-export"])


def test_more_ports_than_nccl_reads_is_an_error():
    host = machine([0], ports=tuple(port(f"n{index}", index, 0) for index in range(33)))
    assert refusal(plan, host, nic_export="nccl").code == "too-many-nics"


@pytest.mark.parametrize(
    ("current", "expected"),
    [("", "eth0,eth1"), ("all", "eth0,eth1"), ("mlx5_9:1,bond0", "bond0"), ("mlx5_9", "eth0,eth1"), ("^eth0", "eth1")],
)
def test_ucx_keeps_tcp_interfaces(current, expected):
    assert with_tcp_interfaces("mlx5_0:1", current, {"mlx5_9"}, lambda: ["eth0", "eth1"]) == f"mlx5_0:1,{expected}"
