"""Public machines get the right plan or the right message. hwloc-calc confirms nodes and CPUs."""

import re
import shutil
import subprocess

import pytest

from nemo_numa._captures.reader import read_topology
from nemo_numa._rank.idsets import format_list, parse_list, parse_mask
from tests.rank.plan.models import codes_of, cpus_of, distances_of, memory_of, nics_of, nodes_of, plan_file, refusal
from tests.support.paths import require_program

HALVES = [0] * 4 + [1] * 4
FAR = ["nic-remote"]


def mlx5(*numbers):
    return [f"mlx5_{number}" for number in numbers]


def efa(*buses, slot=0):
    return [f"rdmap{bus}s{slot}" for bus in buses]


def unnamed(template, *parts):
    return [f"nic-{template.format(part)}" for part in parts]


# Each rank's node, NICs and distance, and the warnings.
PLANS = {
    "field/mi300a-cpx.xml": ([0] * 6 + [1] * 6 + [2] * 6 + [3] * 6, [], [], []),
    "hwloc/aws-g4dn-metal.xml": (HALVES, efa(197) * 8, ["SYS"] * 4 + ["NODE"] * 4, FAR),
    "hwloc/aws-g6-48xl.xml": (HALVES, efa(150) * 8, ["NODE"] * 4 + ["SYS"] * 4, FAR),
    "hwloc/aws-p4d-24xl.xml": (HALVES, efa(16, 16, 32, 32, 144, 144, 160, 160, slot=27), ["PHB"] * 8, []),
    "hwloc/aws-p5-48xl.xml": (
        HALVES,
        [",".join(efa(*range(bus, bus + 4))) for bus in range(79, 199, 17)],
        ["PIX"] * 8,
        [],
    ),
    "hwloc/aws-p6-b200-48xl.xml": (HALVES, efa(79, 80, 96, 97, 113, 114, 132, 133), ["PIX"] * 8, []),
    "hwloc/corona-epyc-amdgpu.xml": ([1, 2, 5, 7], mlx5(0) * 4, ["SYS"] * 4, FAR),
    "hwloc/dgx2.xml": ([0] * 8 + [1] * 8, [], [], []),
    "hwloc/lassen-power9-v100.xml": ([0, 0, 8, 8], mlx5(0, 1, 2, 3), ["NODE"] * 4, []),
    "hwloc/pascal-p100.xml": ([0, 0], mlx5(0, 0), ["PIX"] * 2, []),
    "hwloc/power8-p100.xml": ([0, 0, 1, 1], [], [], []),
    "hwloc/tioga-mi250x.xml": ([3, 3, 1, 1, 0, 0, 2, 2], [], [], []),
    "hwloc/xeon-2n-tesla-ib.xml": ([0, 1, 1], ["mlx4_0"] * 3, ["PHB", "SYS", "SYS"], FAR),
    "nccl-xml/aws-p4d.xml": (HALVES, unnamed("0000-{}-1b.0", 10, 10, 20, 20, 90, 90, "a0", "a0"), ["PIX"] * 8, []),
    "nccl-xml/azure-ncv4.xml": ([0, 1, 2, 3], [], [], []),
    "nccl-xml/azure-ndv2.xml": (HALVES, ["nic-0101-00-00.0"] * 8, ["NODE"] * 4 + ["SYS"] * 4, FAR),
    "nccl-xml/azure-ndv5.xml": (HALVES, unnamed("010{}-00-00.0", *range(1, 9)), ["PIX"] * 8, []),
    "nccl-xml/oci-h100.xml": (
        HALVES,
        [",".join(mlx5(first, first + 1)) for first in (0, 3, 5, 7, 9, 12, 14, 16)],
        ["PXB"] * 8,
        [],
    ),
    "nccl-xml/rccl-mi300-4gpu.xml": ([2, 3, 0, 1], ["cxi0", "cxi1", "cxi2", "cxi3"], ["NODE"] * 4, []),
    "nccl-xml/rccl-mi300x-8gpu-vm.xml": (HALVES, mlx5(2, 0, 1, 3, 5, 6, 7, 4), ["NODE"] * 8, []),
    "nccl-xml/rccl-mi300x-8gpu.xml": (HALVES, mlx5(*range(8)), ["PXB"] * 8, []),
    "nccl-xml/rccl-rome-nps4.xml": ([1, 2, 2, 3, 5, 5, 6, 7], mlx5(0) * 8, ["SYS"] * 8, FAR),
    "smi-topo/epyc-genoa-4x-rtx6000ada.txt": ([0, 0, 1, 1], mlx5(0, 1, 2, 3), ["NODE"] * 4, []),
    "smi-topo/gcp-a4-b200.txt": (HALVES, mlx5(*range(8)), ["PIX"] * 8, []),
    "smi-topo/threadripper-2gpu.txt": ([0, 0], mlx5(0, 1), ["NODE"] * 2, []),
    "smi-topo/turin-nps4-4gpu.txt": ([1, 2, 6, 7], [], [], []),
    "sysfs/ghw-accel-nvidia.tar.gz": ([0], [], [], []),
    "sysfs/hwloc-power9-gpu-numa-nodes.tar.bz2": ([0, 0, 0, 8, 8, 8], [], [], []),
}
MESSAGES = {
    "hwloc/aws-g5-48xl.xml": (1, "--numa-nodes"),
    "hwloc/many-vfs.xml": (2, "none of its 18 PCI devices"),
    "nccl-xml/aws-g5.xml": (2, "has a GPU's class"),
    "nccl-xml/aws-p5.xml": (2, "has a GPU's class"),
    "smi-query/gb200-q-x.xml": (2, "lacks the NUMA nodes"),
    "smi-query/gb300-q-x.xml": (2, "lacks the NUMA nodes"),
    "sysfs/gpud-h100-class-infiniband.tar.gz": (2, "lacks a copy of /sys"),
    "sysfs/procfs-fixtures.ttar": (2, "lacks the NUMA nodes' CPUs"),
}
# Copies without a GPU, and the online CPUs of their last node.
CPU_ONLY = {
    "sysfs/ghw-offline-cpus.tar.gz": (0, "0-1"),
    "sysfs/ghw-xeon-l5640.tar.gz": (1, format_list(range(1, 24, 2))),
    "sysfs/hwloc-buggy-numa.tar.bz2": (7, "0-7"),
    "sysfs/hwloc-cgroup1-cpuset.tar.bz2": (7, "14-15"),
    "sysfs/hwloc-cgroup2-cpuset.tar.bz2": (7, "28-31"),
    "sysfs/hwloc-dgx-spark-gb10.tar.bz2": (0, "0-19"),
    "sysfs/hwloc-ib-8-nec-ve.tar.bz2": (1, "8-15,24-31"),
    "sysfs/hwloc-ib-mic-dax.tar.bz2": (1, "8-15"),
    "sysfs/hwloc-offline-cpu0-node0.tar.bz2": (1, format_list(range(5, 20, 2))),
    "sysfs/hwloc-offline-cpus.tar.bz2": (0, "0-1,3-4,6-12,15"),
    "sysfs/hwloc-pci-conflicts.tar.bz2": (3, format_list(range(3, 40, 4))),
    "sysfs/hwloc-pci-domain-32bit.tar.bz2": (0, "0-1"),
    "sysfs/hwloc-pci-locality.tar.bz2": (3, format_list(range(3, 40, 4))),
    "sysfs/hwloc-sparse-nodes.tar.bz2": (73, "42-47"),
}


# These hosts ran a kernel before 5.15. The two POWER9 hosts also have GPU memory as nodes, which is left out.
AUTO_MEANS_HOST = {
    "field/mi300a-cpx.xml": "bind:0-3",
    "hwloc/aws-g4dn-metal.xml": "bind:0-1",
    "hwloc/corona-epyc-amdgpu.xml": "bind:0-7",
    "hwloc/lassen-power9-v100.xml": "bind:0,8",
    "hwloc/pascal-p100.xml": "bind:0-1",
    "hwloc/power8-p100.xml": "bind:0-1",
    "hwloc/tioga-mi250x.xml": "bind:0-3",
    "hwloc/xeon-2n-tesla-ib.xml": "bind:0-1",
    "sysfs/hwloc-power9-gpu-numa-nodes.tar.bz2": "bind:0,8",
}


def hwloc_calc(source, *arguments):
    command = [require_program("hwloc-calc"), "-i", source, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def test_each_partition_of_an_mi300a_is_a_gpu(shared_data):
    gpus = read_topology(str(shared_data / "field/mi300a-cpx.xml")).machine.gpus
    assert (len(gpus), gpus[7].location.address, gpus[7].model) == (24, "0001:02:00.1", gpus[0].model)


@pytest.mark.parametrize("name", PLANS)
def test_the_right_plan(shared_data, name):
    result = plan_file(shared_data / name)
    nics, distances = (list(filter(None, each(result))) for each in (nics_of, distances_of))
    codes = [code for code in codes_of(result) if code != "memory-less-local"]
    assert (nodes_of(result), nics, distances, codes) == PLANS[name]
    assert ("memory-less-local" in codes_of(result)) == (name in AUTO_MEANS_HOST)
    if name in AUTO_MEANS_HOST:
        assert set(memory_of(result)) == {AUTO_MEANS_HOST[name]}
    else:
        assert memory_of(result) == [f"preferred-many:{node}" for node in nodes_of(result)]


@pytest.mark.parametrize("name", MESSAGES)
def test_the_right_message(shared_data, name):
    error, (exit_code, words) = refusal(plan_file, shared_data / name), MESSAGES[name]
    assert (error.exit_code, words in str(error)) == (exit_code, True), str(error)


@pytest.mark.parametrize("name", CPU_ONLY)
def test_a_copy_without_gpus_says_so_and_has_the_right_nodes(shared_data, name):
    topology = read_topology(str(shared_data / name))
    number, node = max(topology.machine.nodes.items())
    assert (number, format_list(node.cpus)) == CPU_ONLY[name]
    assert (topology.machine.gpus, "PCI devices" in topology.no_gpus) == ((), True)


@pytest.mark.parametrize("name", [name for name in PLANS if name.startswith("hwloc/")])
def test_hwloc_calc_agrees_on_each_gpu(shared_data, tmp_path, name):
    source = tmp_path / "host.xml"  # hwloc 2 reads what matters here of version 3, if it isn't told.
    source.write_text((shared_data / name).read_text().replace('<topology version="3.0"', '<topology version="2.0"'))
    for rank in plan_file(shared_data / name).ranks:
        assert rank.cpus == parse_mask(hwloc_calc(source, "--physical-input", f"numa:{rank.numa}"))
        assert rank.numa == int(hwloc_calc(source, "--physical-output", "--intersect", "numa", f"pci={rank.gpu_pci}"))


@pytest.mark.parametrize("name", ["cgroup1-cpuset", "cgroup2-cpuset", "power9-gpu-numa-nodes", "sparse-nodes"])
def test_hwloc_calc_agrees_on_a_copys_nodes_and_cpuset(shared_data, tmp_path, name):
    path = shared_data / f"sysfs/hwloc-{name}.tar.bz2"
    shutil.unpack_archive(path, tmp_path)
    (root,) = tmp_path.iterdir()
    machine = read_topology(str(path)).machine
    assert read_topology(str(root)).machine == machine
    online = frozenset().union(*(node.cpus for node in machine.nodes.values()))
    assert online & (machine.limits.cpuset or online) == parse_mask(hwloc_calc(root, "all"))
    for number in machine.cpu_nodes:
        theirs = hwloc_calc(root, "--disallowed", "--physical-input", f"numa:{number}")
        assert machine.nodes[number].cpus == parse_mask(theirs)


def test_stated_nodes_plan_what_has_no_gpus_or_locality(shared_data):
    cgroup = plan_file(shared_data / "sysfs/hwloc-cgroup1-cpuset.tar.bz2", numa_nodes="1,2,7")
    assert (cpus_of(cgroup), memory_of(cgroup)[:2]) == (["2-3", "5", "14-15"], ["preferred-many:1", "preferred-many:2"])
    assert cgroup.ranks[2].memory_nodes < parse_list("1-4")
    assert refusal(plan_file, shared_data / "sysfs/hwloc-buggy-numa.tar.bz2", numa_nodes="0").code == "bad-topology"
    stated = ",".join(f"0000:00:{0x16 + gpu:x}.0={gpu // 4}" for gpu in range(8))
    assert nodes_of(plan_file(shared_data / "hwloc/aws-g5-48xl.xml", numa_nodes=stated)) == HALVES


def test_a_table_that_prints_sys_within_a_node(shared_data):
    result = plan_file(shared_data / "field/smi-topo-8x4090.txt")
    assert distances_of(result) == ["SYS"] * 4 + ["NODE", "NODE", "PHB", "NODE"]
    remote = [warning.cause for warning in result.warnings if warning.code == "nic-remote"]
    assert [re.search(r"rank (\d)", cause)[1] for cause in remote] == list("0123")
    assert "nic-distance-unknown" in codes_of(result)


def test_the_rdma_ports_of_real_copies(shared_data):
    result = plan_file(shared_data / "sysfs/hwloc-ib-mic-dax.tar.bz2", numa_nodes="1")
    assert (nics_of(result), distances_of(result), codes_of(result)) == (["mlx4_0"], ["NODE"], ["devices-missing"])
