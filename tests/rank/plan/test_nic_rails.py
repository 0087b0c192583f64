"""Ports that differ: in rate, where the slower are the GPUs' own; and in fabric, where they are equally near."""

import pytest

from nemo_numa._captures.capture_write import capture_text
from tests.captures.samples import saved
from tests.rank.plan.models import codes_of, nics_of, plan_file
from tests.support.machines import Sysfs, add_rails, switch_path

CONNECTX_7, BLUEFIELD_3 = 0x1021, 0xA2DC


@pytest.fixture
def host(tmp_path):
    return Sysfs(tmp_path / "host").sockets(2)


def beside(host, gpu, name, slot=1, gpus=8, **details):
    """A NIC on the switch that `add_rails` gives that GPU."""
    bus = 12 * gpu + 16
    host.nic(name, f"0000:{bus + 3 + slot:02x}:00.0", gpu * 2 // gpus, path=switch_path(bus, slot), **details)


def with_rails(host, gpus, rate, **details):
    add_rails(host, gpus, 0, 2)
    for gpu in range(gpus):
        beside(host, gpu, f"rail{gpu}", gpus=gpus, rate=rate, **details)
    return [f"rail{gpu}" for gpu in range(gpus)]


def with_far_ports(host, rate=400):
    return host.nic("far0", "0000:e0:00.0", 0, rate=rate).nic("far1", "0000:f0:00.0", 1, rate=rate)


@pytest.mark.parametrize("policy", ["nearest", "spread"])
@pytest.mark.parametrize(
    ("gpus", "rate", "layer"), [(8, 200, "InfiniBand"), (2, 100, "Ethernet"), (1, 200, "InfiniBand")]
)
def test_each_gpu_keeps_its_rail_although_far_ports_are_faster(host, policy, gpus, rate, layer):
    rails = with_rails(host, gpus, rate, layer=layer)
    result = plan_file(with_far_ports(host).root, nic=policy)
    assert (nics_of(result), result.warnings) == (rails, [])
    assert nics_of(plan_file(host.root, visible_devices=str(gpus - 1))) == rails[-1:]


@pytest.mark.parametrize(("ports", "usable"), [(4, True), (3, False)])
def test_slower_ports_are_rails_from_one_for_every_two_gpus(host, ports, usable):
    add_rails(host, 8, 0, 2)
    for gpu in range(0, 2 * ports, 2):
        beside(host, gpu, f"rail{gpu}", rate=200)
    result = plan_file(with_far_ports(host).root)
    assert len(result.rejected_ports) == (0 if usable else ports)
    assert nics_of(result)[0] == ("rail0" if usable else "far0")


def test_a_stated_floor_holds_for_rails_too(host):
    with_rails(host, 2, 200)
    assert nics_of(plan_file(with_far_ports(host).root, nic_min_rate="400")) == ["far0", "far1"]


def test_management_ports_are_never_rails(host):
    with_rails(host, 2, 25, layer="Ethernet")
    assert nics_of(plan_file(with_far_ports(host).root)) == ["far0", "far1"]


def test_a_slower_port_beside_a_rail_does_not_take_over_when_that_is_down(host):
    add_rails(host, 8, 0, 2)
    for gpu in range(8):
        beside(host, gpu, f"rail{gpu}", state="1: DOWN" if gpu == 0 else "4: ACTIVE")
    for gpu in (0, 4):
        beside(host, gpu, f"storage{gpu}", slot=2, rate=200)
    assert list(plan_file(host.root).rejected_ports) == ["rail0:1", "storage0:1", "storage4:1"]


@pytest.mark.parametrize("far_rate", [25, 400])
def test_a_speed_that_the_kernel_calls_sdr_is_not_slow(host, tmp_path, far_rate):
    rails = with_rails(host, 2, 800)
    for rail in rails:
        host.write(f"/sys/class/infiniband/{rail}/ports/1/rate", "10 Gb/sec (4X SDR)")
    beside(host, 0, "management", slot=2, gpus=2, rate=25, layer="Ethernet")
    beside(host, 1, "gigabit", slot=2, gpus=2, layer="Ethernet")
    host.write("/sys/class/infiniband/gigabit/ports/1/rate", "2.5 Gb/sec (1X SDR)")
    result = plan_file(with_far_ports(host, far_rate).root)
    assert (nics_of(result), result.warnings) == (rails, [])
    assert {"management:1", "gigabit:1"} <= result.rejected_ports.keys()
    assert nics_of(plan_file(saved(tmp_path, capture_text(result.machine)))) == rails


def tied(host, second, files=()):
    add_rails(host, 2, 0, 2)
    for gpu in range(2):
        beside(host, gpu, f"a{gpu}", gpus=2, device=CONNECTX_7)
        beside(host, gpu, f"b{gpu}", slot=2, gpus=2, **{"device": CONNECTX_7, **second})
        for card in "ab":
            usual = {"gids/0": f"fe80:0000:0000:0000:946d:ae03:0000:0{card}0{gpu}", "sm_lid": "0x1"}
            for name, text in {**usual, **dict(files if card == "b" else ())}.items():
                host.write(f"/sys/class/infiniband/{card}{gpu}/ports/1/{name}", text)
    return host.root


@pytest.mark.parametrize(
    ("second", "files", "word"),
    [
        ({"device": BLUEFIELD_3}, {}, "b0:1,b1:1 (BlueField)"),
        ({"layer": "Ethernet"}, {}, "b0:1,b1:1 (RoCE)"),
        ({}, {"gids/0": "fec0:0000:0000:0002:946d:ae03:0000:0001"}, "subnet"),
        ({}, {"sm_lid": "0x2a"}, "subnet"),
    ],
)
def test_a_tie_between_unlike_ports_is_reported_once(host, tmp_path, second, files, word):
    result = plan_file(tied(host, second, files))
    [tie] = [warning for warning in result.warnings if warning.code == "nic-tie"]
    assert (word in tie.cause, "a0:1,a1:1" in tie.cause, "nic_filter" in tie.remedy) == (True, True, True)

    capture = capture_text(result.machine)
    assert tie.args in [warning.args for warning in plan_file(saved(tmp_path, capture)).warnings]
    assert "946d" not in capture
    assert codes_of(plan_file(host.root, nic_filter="a")) == []
    assert "nic-tie" not in codes_of(plan_file(host.root, nic_filter="=a0,a1,b0,b1"))


def test_like_ports_and_farther_ones_are_no_tie(host):
    tied(host, {})
    assert codes_of(plan_file(host.nic("dpu", "0000:e0:00.0", 0, device=BLUEFIELD_3).root)) == []
