"""What slows a rank that is well placed, read from real directory trees."""

import os
import tarfile

import pytest

from nemo_numa._commands.check.host_findings import before_the_job, host_findings
from nemo_numa._rank.host.health import read_links
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.placement import RankPlacement
from tests.support.machines import GIB, Sysfs, add_rails, switch_path

PID = os.getpid()
GPU, OTHER_GPU, NIC = "0000:13:00.0", "0000:1f:00.0", "0000:14:00.0"
_, ROOT_PORT, SWITCH, SLOT = switch_path(16, 0)


def set_lanes(host, address, current, most=16):
    host.write(f"/sys/bus/pci/devices/{address}/current_link_width", current)
    host.write(f"/sys/bus/pci/devices/{address}/max_link_width", most)


def set_memlock(host, limit, capabilities="00000000a80425fb"):
    host.write(f"/proc/{PID}/limits", f"Max open files 1024 1024 files\nMax locked memory    {limit}   unlimited bytes")
    host.write(f"/proc/{PID}/status", f"Name:\tpython\nCapEff:\t{capabilities}")


def set_usage(host, node, total, free, cache):
    sizes = {"MemTotal": total, "MemFree": free, "Active(file)": 0, "Inactive(file)": cache}
    lines = [f"Node {node} {name}:   {gib * GIB // 1024} kB" for name, gib in sizes.items()]
    host.write(f"/sys/devices/system/node/node{node}/meminfo", "\n".join(lines))


@pytest.fixture
def host(tmp_path):
    """A healthy one, with all that could go wrong."""
    host = add_rails(Sysfs(tmp_path).sockets(), gpus=2, nics_per_gpu=1, nodes=2).node(2)
    for address in (GPU, OTHER_GPU, NIC, ROOT_PORT, SWITCH, SLOT):
        set_lanes(host, address, 16)
    host.write(f"/sys/bus/pci/devices/{GPU}/current_link_speed", "2.5 GT/s PCIe")
    set_memlock(host, "unlimited")
    host.write(f"/proc/{PID}/cgroup", "0::/pod/box")
    host.write("/sys/fs/cgroup/pod/cpu.max", "400000 100000")
    host.write("/sys/fs/cgroup/pod/cpu.stat", "nr_periods 5000\nnr_throttled 40")
    host.write("/sys/fs/cgroup/pod/box/cpu.max", "max 100000")
    host.write(f"/proc/driver/nvidia/gpus/{GPU}/numa_status", "Node:      2\nStatus:    online")
    set_usage(host, 2, total=96, free=95, cache=1)
    set_usage(host, 0, total=64, free=1, cache=60)
    host.write("/proc/sys/kernel/numa_balancing", 1)
    return host


def found(host, without_policy=0):
    notices = host_findings(Tree(str(host.root)), [GPU, OTHER_GPU], [PID, PID], without_policy)
    return [f"{notice.code}: {notice.cause}" for notice in notices]


def test_a_healthy_host_has_none(host):
    assert found(host) == []


def test_narrow_links(host):
    set_lanes(host, GPU, 4)
    assert found(host) == [f"narrow-link: the PCIe link of GPU {GPU} runs on 4 of its 16 lanes"]
    set_lanes(host, GPU, 16)
    set_lanes(host, SWITCH, 8)
    assert found(host) == [
        f"narrow-link: the PCIe link of {device}, at the switch {SWITCH}, runs on 8 of its 16 lanes"
        for device in (f"GPU {GPU}", "NIC mlx5_0")
    ]


def test_a_narrow_slot_and_a_virtual_function_are_healthy(host):
    set_lanes(host, GPU, 8)
    set_lanes(host, SLOT, 8, most=8)
    for nothing in (0, 255, "garbled"):
        set_lanes(host, NIC, nothing)
        assert found(host) == []


def test_where_slots_are_hidden_a_gpu_is_compared_with_the_others(tmp_path):
    host = Sysfs(tmp_path).sockets().gpu(GPU, 0).gpu(OTHER_GPU, 1)
    set_lanes(host, GPU, 8)
    set_lanes(host, OTHER_GPU, 8)
    assert found(host) == []
    set_lanes(host, OTHER_GPU, 16)
    assert found(host) == [f"narrow-link: the PCIe link of GPU {GPU} runs on 8 of its 16 lanes"]


def test_memlock_matters_only_with_rdma_and_without_the_capability(host):
    set_memlock(host, 65536)
    [finding] = found(host)
    assert finding.startswith("low-memlock: the memlock limit is 64 KiB")
    set_memlock(host, 65536, capabilities="0000000000004000")
    assert found(host) == []
    set_memlock(host, 65536)
    for name in ("mlx5_0", "mlx5_1"):
        host.write(f"/sys/class/infiniband/{name}/ports/1/state", "1: DOWN")
    assert found(host) == []


def test_throttling_in_both_cgroup_versions(host):
    expected = ["cpu-throttled: the CPU limit of 4 has stopped the job in 2000 of 5000 scheduling periods"]
    host.write("/sys/fs/cgroup/pod/cpu.stat", "nr_periods 5000\nnr_throttled 2000")
    assert found(host) == expected
    host.write(f"/proc/{PID}/cgroup", "3:cpu,cpuacct:/job")
    assert found(host) == []
    for name, text in (
        ("cfs_quota_us", 200000),
        ("cfs_period_us", 50000),
        ("stat", "nr_periods 5000\nnr_throttled 2000"),
    ):
        host.write(f"/sys/fs/cgroup/cpu/job/cpu.{name}", text)
    assert found(host) == expected


def test_our_own_throttling_is_not_laid_on_a_rank_in_another_container(host):
    host.write("/sys/fs/cgroup/cpu.max", "100000 100000")
    host.write("/sys/fs/cgroup/cpu.stat", "nr_periods 5000\nnr_throttled 2000")
    host.write(f"/proc/{PID}/cgroup", "0::/../other")
    assert found(host) == []


def test_file_cache_in_a_gpus_memory(host):
    set_usage(host, 2, total=96, free=56, cache=40)
    cause = f"file cache takes 40.0GiB of the 96.0GiB of node 2, which is the memory of GPU {GPU}"
    assert found(host) == [f"gpu-file-cache: {cause}"]


def test_balancing_matters_only_to_ranks_without_a_policy(host):
    ranks = [RankPlacement(0, (0,), (GPU,), memory_policy=policy) for policy in ("bind", "first-touch", "none")]
    [finding] = before_the_job(ranks, Tree(str(host.root)))
    assert finding.code == "numa-balancing" and "2 of the ranks" in finding.cause
    host.write("/proc/sys/kernel/numa_balancing", 2)
    assert found(host, without_policy=2) == []


@pytest.mark.parametrize("name", ["hwloc-ib-8-nec-ve", "hwloc-power9-gpu-numa-nodes"])
def test_real_hosts_have_none(shared_data, tmp_path, name):
    with tarfile.open(shared_data / "sysfs" / f"{name}.tar.bz2") as archive:
        wanted = [each for each in archive if "/devices/system/cpu/" not in each.name]
        archive.extraction_filter = lambda member, path: member
        archive.extractall(tmp_path, wanted)
    [root] = tmp_path.iterdir()
    tree = Tree(str(root))
    with_links = [address for address in tree.names("/sys/bus/pci/devices") if read_links(tree, address)]
    devices = tree.names("/proc/driver/nvidia/gpus") or with_links
    assert len(devices) >= 6 and host_findings(tree, devices, [], 0) == []
