"""Ports that are active, and yet reach no other host or are not meant for the job."""

import pytest

from nemo_numa._captures.capture_write import capture_text
from nemo_numa._captures.reader import read_topology
from nemo_numa._rank.discovery import discover
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.plan.planner import Planner
from tests.rank.plan.models import nics_of, plan_file, refusal, settings
from tests.support.machines import Sysfs

CONNECTX_7, VIRTUAL_FUNCTION = 0x1021, 0x101E
ZERO, ADDRESS = "0000:" * 7 + "0000", "0000:" * 5 + "ffff:0a00:0001"
MARKED = "\x82 ConnectX7 mezz\x90VA MLX:MN=MLNX:MODL=C7010Z:SMDL=SW_MNG"


@pytest.fixture
def host(tmp_path):
    return Sysfs(tmp_path / "host").sockets().gpu("0000:18:00.0", 0)


def exports_of_a_rank(host, environ=None):
    asked = settings(nic_export="ucx,nccl", numa_nodes="0")
    machine = discover(asked, environ or {}, Tree(str(host.root)))
    machine.limits = None  # Those are this machine's.
    return dict(Planner(machine, asked).place(0, 0).exports)


def assert_all_rejected(host, words):
    """By a rank, in the plan of a copy, and in the plan of a capture."""
    error = refusal(exports_of_a_rank, host)
    assert error.code == "no-nic" and words in error.cause
    capture = host.root.parent / "host.json"
    capture.write_text(capture_text(read_topology(str(host.root)).machine))
    for result in (plan_file(host.root), plan_file(capture)):
        assert nics_of(result) == [""] and all(words in reason for reason in result.rejected_ports.values())
    assert refusal(plan_file, host.root, nic="mlx5_0").code == "nic-unusable"


@pytest.mark.parametrize(
    ("functions", "device", "marked", "is_bridge"),
    [
        pytest.param(1, CONNECTX_7, [0], True, id="marked"),
        pytest.param(2, CONNECTX_7, [1], True, id="only one function is marked"),
        pytest.param(4, CONNECTX_7, [], True, id="only root may read the mark"),
        pytest.param(2, CONNECTX_7, [], False, id="a network card with two ports"),
        pytest.param(4, VIRTUAL_FUNCTION, [], False, id="virtual functions"),
    ],
)
def test_the_nvswitches_bridge(host, functions, device, marked, is_bridge):
    for function in range(functions):
        host.nic(f"mlx5_{function}", f"0000:05:00.{function}", 0, rate=100, device=device)
    for function in marked:
        host.write(f"/sys/class/infiniband/mlx5_{function}/device/vpd", MARKED)
    if is_bridge:
        assert_all_rejected(host, "NVSwitches")
    else:
        assert "mlx5_0:1" in exports_of_a_rank(host)["UCX_NET_DEVICES"]


@pytest.mark.parametrize(("gids", "works"), [([ZERO] * 3, False), ([ZERO, ZERO, ADDRESS], True), ([], True)])
def test_an_ethernet_port_needs_an_address(host, gids, works):
    host.nic("mlx5_0", "0000:19:00.0", 0, layer="Ethernet")
    for index, gid in enumerate(gids):
        host.write(f"/sys/class/infiniband/mlx5_0/ports/1/gids/{index}", gid)
    if works:
        assert exports_of_a_rank(host)["NCCL_IB_HCA"] == "=mlx5_0:1"
    else:
        assert_all_rejected(host, "GIDs are all zero")


@pytest.mark.parametrize(
    ("environ", "exported"),
    [
        ({"NCCL_CONF_FILE": "/absent.conf"}, "=mlx5_1:1"),
        ({"NCCL_CONF_FILE": "/own.conf"}, "=mlx5_0:1"),
        ({"NCCL_IB_HCA": ""}, "=mlx5_0:1,mlx5_1:1"),
    ],
)
def test_an_export_keeps_to_the_ports_in_nccls_files(host, environ, exported):
    host.nic("mlx5_0", "0000:19:00.0", 0).nic("mlx5_1", "0000:1a:00.0", 0)
    host.write("/etc/nccl.conf", "#NCCL_IB_HCA=mlx5\nNCCL_DEBUG=WARN\nNCCL_IB_HCA=^mlx5_0")
    host.write("/own.conf", "NCCL_IB_HCA==mlx5_0")
    assert exports_of_a_rank(host, environ)["NCCL_IB_HCA"] == exported
