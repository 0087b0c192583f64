"""Reads a copy of /sys, with the same code that a rank uses on the real /sys."""

from nemo_numa._captures import bounds
from nemo_numa._captures.copied_tree import CopiedTree, Steps, Storage, find_copy
from nemo_numa._captures.device_details import with_device_details
from nemo_numa._captures.kfd_copy import check_kfd_size, kfd_copy_at, read_kfd_copy, read_kfd_gpus
from nemo_numa._captures.sysfs_cpuset import read_copied_limits
from nemo_numa._captures.topology import USE_A_CAPTURE, Topology, lacks
from nemo_numa._notices import some
from nemo_numa._rank.discovery import has_preferred_many
from nemo_numa._rank.errors import InputError, Notice
from nemo_numa._rank.gpus import amd
from nemo_numa._rank.host.cpus import read_isolated_cpus, with_cpu_groups
from nemo_numa._rank.host.devices import DEVICES, gpus_by_vendor, scan_gpus
from nemo_numa._rank.host.nodes import NODES, gpu_memory_nodes, read_nodes
from nemo_numa._rank.host.priority import read_priority_cores
from nemo_numa._rank.host.rdma import RDMA_DEVICES, read_ports
from nemo_numa._rank.machine import Gpu, Machine
from nemo_numa._rank.pci import NVIDIA

_SYS_FOLDERS = {"bus", "class", "devices"}
_SYS_DEPTH = 4
_KFD_DEPTH = 10  # HOST/sys/devices/virtual/kfd/kfd/topology/nodes, in a folder or two.


def read_sysfs_copy(storage: Storage) -> Topology:
    """A copy that lacks the NUMA nodes may still hold AMD's KFD topology, which is a format of its own."""
    try:
        return _read_sysfs(storage)
    except InputError as error:
        if error.code == "missing-data" and (tree := find_copy(storage, kfd_copy_at, _KFD_DEPTH)):
            return read_kfd_copy(tree)
        raise


def _read_sysfs(storage: Storage) -> Topology:
    tree = find_copy(storage, _sys_copy_at, _SYS_DEPTH)
    if tree is None:
        raise lacks(f"a copy of /sys, with the NUMA nodes ({NODES}) and the GPUs ({DEVICES})")
    check_kfd_size(tree)
    bounds.check_count(len(tree.numbered(NODES, "node")), bounds.NODES, "NUMA nodes")
    bounds.check_count(len(tree.names(RDMA_DEVICES)), bounds.PORTS, "NIC ports")
    nodes = read_nodes(tree)
    if not any(node.cpus for node in nodes.values()) or any(node.cpus is None for node in nodes.values()):
        raise lacks(f"the NUMA nodes' CPUs ({NODES}/node*/cpulist)")
    gpus, notes = _read_gpus(tree)
    if not tree.numbered(NODES, "node") and any(gpu.location.node for gpu in gpus):
        raise lacks(f"the NUMA nodes that its GPUs name ({NODES})")
    for gpu in gpus:
        if gpu.location.fault:
            raise InputError("bad-sysfs", gpu.location.fault, USE_A_CAPTURE)
    machine = Machine(nodes, gpus, read_ports(tree, with_product_data=True), limits=read_copied_limits(tree))
    machine = with_device_details(machine, tree)
    machine.isolated = read_isolated_cpus(tree)
    machine.priority = read_priority_cores(tree, machine.online_cpus)
    machine.reports_gpu_memory = not nodes.keys().isdisjoint(gpu_memory_nodes(tree).values())
    version = tree.optional("/proc/version", str) or ""
    machine.has_preferred_many = has_preferred_many(version.removeprefix("Linux version "))
    devices = tree.names(DEVICES)
    absent_devices = _dangling(tree, DEVICES)
    if len(absent_devices) < len(devices):
        no_gpus = f"none of its {len(devices)} PCI devices is an NVIDIA or AMD GPU"
    else:
        no_gpus = f"it lacks the PCI devices ({DEVICES}, and the folders that its links lead to)"
    absent = _dangling(tree, RDMA_DEVICES)
    if gpus:  # Without GPUs, `no_gpus` already says that devices are absent.
        absent += absent_devices
    if absent:
        cause = f"the copy lacks the folders of {some(absent)}, which are left out"
        notes += (Notice("devices-missing", cause, f"copy /sys/devices too, or {USE_A_CAPTURE}"),)
    return Topology(with_cpu_groups(machine, tree), "sysfs", notes, no_gpus)


def _read_gpus(tree: CopiedTree) -> tuple[tuple[Gpu, ...], tuple[Notice, ...]]:
    """All the host's GPUs, even those that the maker of the copy could not open."""
    if amd.drives_host(tree):
        return read_kfd_gpus(tree)
    gpus = scan_gpus(tree)
    if len(gpus) < 2 or gpus_by_vendor(tree)[NVIDIA]:
        return gpus, ()
    cause = "the copy lacks /sys/class/kfd, so the GPUs are in address order, and ROCm may number them otherwise"
    return gpus, (Notice("gpu-order-unknown", cause, USE_A_CAPTURE),)


def _dangling(tree: CopiedTree, folder: str) -> list[str]:
    """The devices that `folder` links to, but whose own folders were not copied."""
    return [name for name in tree.names(folder) if not tree.names(f"{folder}/{name}")]


def _sys_copy_at(storage: Storage, top: Steps) -> CopiedTree | None:
    """People copy `/`, or only `sys`, and often into a folder named after the host."""
    for mount in ("", "/sys"):
        tree = CopiedTree(storage, top, mount)
        if _SYS_FOLDERS.intersection(tree.names("/sys")):
            return tree
    return None
