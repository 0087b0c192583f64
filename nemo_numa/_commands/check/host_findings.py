"""What slows a rank although it is beside its GPU, such as a narrow PCIe link or a CPU limit.

`check`, `audit` and `monitor` all report these findings.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nemo_numa._files.inputs import MIB
from nemo_numa._notices import some
from nemo_numa._rank.errors import Notice
from nemo_numa._rank.host import containers
from nemo_numa._rank.host.health import Link, balances_automatically, read_links, read_usage
from nemo_numa._rank.host.nodes import gpu_memory_nodes, read_nodes
from nemo_numa._rank.host.rdma import read_ports
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.machine import Machine
from nemo_numa._rank.placement import RankPlacement, size_label

# Container runtimes give 64 MiB of /dev/shm, and often 8 MiB or less of locked memory. Training needs far more.
_ENOUGH_MEMLOCK = _ENOUGH_SHM = 1024 * MIB
# Most jobs are throttled for a moment as they start. So 5 periods of 20 are no finding, and 10 of 100 are one.
_FEWEST_PERIODS, _THROTTLED_SHARE = 100, 0.1
_CACHED_SHARE = 0.02  # File cache above this share of a GPU's memory is a finding.


def before_the_job(ranks: Sequence[RankPlacement], tree: Tree) -> list[Notice]:
    """The findings for ranks that this process would start."""
    placed = [rank for rank in ranks if rank.status != "refused"]
    gpus = [address for rank in ranks for address in rank.gpu_addresses]
    without_policy = sum(rank.memory_policy in ("none", "first-touch") for rank in placed)
    return host_findings(tree, gpus, [os.getpid()], without_policy)


def host_findings(tree: Tree, gpus: Sequence[str], pids: Sequence[int], ranks_without_policy: int) -> list[Notice]:
    """The findings for the ranks `pids`, which use the GPUs at the PCI addresses `gpus`. Each is given once."""
    machine = Machine(read_nodes(tree))
    ports = [port for port in read_ports(tree) if port.state == "ACTIVE" and port.can_open is not False]
    cards = [address.rpartition(".")[0] + ".0" for address in gpus]  # A GPU's partitions share its function 0.
    findings = [
        *_narrow_links(tree, {address: f"GPU {address}" for address in cards}),
        *_narrow_links(tree, {port.location.address: f"NIC {port.name}" for port in ports if port.location.address}),
        *_file_cache_on_gpus(tree, gpus),
        *_automatic_balancing(tree, machine, ranks_without_policy),
        *_throttling(tree, pids),
    ]
    for pid in pids:
        findings += _small_shm(tree, machine, pid)
        if ports:
            findings += _low_memlock(tree, pid)
    return list({finding.args: finding for finding in findings}.values())


def _narrow_links(tree: Tree, names: Mapping[str, str]) -> Iterator[Notice]:
    """`names` has devices of one kind, by address. Only the width is judged, since an idle device lowers its speed."""
    devices_behind: dict[Link, list[str]] = {}
    for address, name in names.items():
        for link in read_links(tree, address):
            devices_behind.setdefault(link, []).append(name)
    for link, devices in devices_behind.items():
        # An x16 card in an x8 slot is healthy at 8 lanes. A virtual machine hides the slot, so there the other cards
        # show what to expect: 8 lanes are a fault if another x16 card has 16.
        similar_links = [other for other in devices_behind if other.device_lanes == link.device_lanes]
        slot_lanes = link.slot_lanes or max(other.lanes for other in similar_links)
        expected = min(link.device_lanes, slot_lanes)
        if link.lanes < expected:
            where = "" if link.address in names else f", at the switch {link.address},"
            cause = f"the PCIe link of {some(devices)}{where} runs on {link.lanes} of its {expected} lanes"
            yield Notice("narrow-link", cause, "drain the host, and power-cycle it or reseat the card")


def _file_cache_on_gpus(tree: Tree, gpus: Sequence[str]) -> Iterator[Notice]:
    """On Grace hosts a GPU's memory is a NUMA node, and the kernel may fill that node with cached files."""
    for address, node in gpu_memory_nodes(tree).items():
        usage = read_usage(tree, node)
        if address in gpus and usage.file_cache > _CACHED_SHARE * usage.total:
            cause = (
                f"file cache takes {size_label(usage.file_cache)} of the {size_label(usage.total)} of node {node}, "
                f"which is the memory of GPU {address}"
            )
            remedy = (
                "write 1 to /proc/sys/vm/drop_caches before the job, and keep files out by binding every rank; "
                "or load the driver with NVreg_CoherentGPUMemoryMode=driver"
            )
            yield Notice("gpu-file-cache", cause, remedy)


def _automatic_balancing(tree: Tree, machine: Machine, ranks: int) -> Iterator[Notice]:
    if ranks and len(machine.cpu_nodes) > 1 and balances_automatically(tree):
        cause = (
            f"automatic NUMA balancing is on, and the memory policy is missing in {ranks} of the ranks, "
            "so the kernel keeps unmapping those ranks' pages to see where they are used"
        )
        remedy = "bind with a memory policy, which in a container needs SYS_NICE, or set kernel.numa_balancing=0"
        yield Notice("numa-balancing", cause, remedy)


def _throttling(tree: Tree, pids: Iterable[int]) -> Iterator[Notice]:
    quotas = [quota for pid in pids for quota in containers.read_cpu_quotas(tree, pid)]
    # Ranks share a cgroup, whose counts move between two reads. Keying by the limit gives one finding for all of them.
    throttled = {}
    for quota in quotas:
        if quota.periods >= _FEWEST_PERIODS and quota.throttled_periods >= _THROTTLED_SHARE * quota.periods:
            throttled[quota.cpus] = quota
    for quota in throttled.values():
        cause = (
            f"the CPU limit of {quota.cpus:g} has stopped the job in {quota.throttled_periods} "
            f"of {quota.periods} scheduling periods"
        )
        yield Notice("cpu-throttled", cause, "raise or remove the CPU limit, or start fewer threads and workers")


def _small_shm(tree: Tree, machine: Machine, pid: int) -> Iterator[Notice]:
    size = containers.read_shm_size(tree, pid)
    memory = sum(node.memory or 0 for node in machine.nodes.values())
    if size and size < min(_ENOUGH_SHM, memory // 4):  # By default /dev/shm is half of the memory.
        cause = f"/dev/shm holds {_small_size(size)}, and NCCL and data loaders pass their data through /dev/shm"
        remedy = "give /dev/shm 1 GiB or more: --shm-size in Docker, or an emptyDir with medium Memory in a pod"
        yield Notice("small-shm", cause, remedy)


def _low_memlock(tree: Tree, pid: int) -> Iterator[Notice]:
    limit = containers.read_memlock_limit(tree, pid)
    if limit is not None and limit < _ENOUGH_MEMLOCK:
        cause = f"the memlock limit is {_small_size(limit)}, and RDMA must lock every buffer that it registers"
        remedy = "use `ulimit -l unlimited`, `--ulimit memlock=-1` in Docker, or the IPC_LOCK capability in a pod"
        yield Notice("low-memlock", cause, remedy)


def _small_size(size: int) -> str:
    return f"{size // MIB} MiB" if size >= MIB else f"{size // 1024} KiB"
