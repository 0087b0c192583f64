"""Reading what the probe printed in a pod, and judging whether that is what the cluster promised."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass

from nemo_numa._cluster.admission.alignment import fewest_zones
from nemo_numa._cluster.doctor.findings import Diagnosis
from nemo_numa._cluster.gpus import gpu_resource
from nemo_numa._cluster.model.quantity import ONE
from nemo_numa._cluster.model.topology import ZoneTopology
from nemo_numa._cluster.names import Policy
from nemo_numa._cluster.verify.probe import TAG
from nemo_numa._rank.errors import counted
from nemo_numa._rank.idsets import format_list

_NO_LOCALITY = "the firmware or hypervisor hides the GPUs' NUMA nodes; use an instance type that shows them"


@dataclass(frozen=True)
class ProbeResult:
    gpus: dict[str, int | None]  # The NUMA node of each PCI address.
    cpu_nodes: list[int]
    memory_nodes: list[int]

    @classmethod
    def from_log(cls, log: str) -> ProbeResult | None:
        for line in log.splitlines():
            if line.startswith(TAG):
                try:
                    return cls(**json.loads(line.removeprefix(TAG)))
                except (ValueError, TypeError):
                    return None
        return None

    @property
    def gpu_nodes(self) -> Counter[int]:
        return Counter(node for node in self.gpus.values() if node is not None)


def _tally(counts: dict[int, int]) -> str:
    return ", ".join(f"{count} on NUMA node {node}" for node, count in sorted(counts.items())) or "none"


def zone_gpus(topology: ZoneTopology) -> dict[int, int]:
    """How many GPUs the topology object places on each NUMA node that has any."""
    counts = {}
    for zone in topology.zones:
        if amount := zone.capacity.get(gpu_resource(zone.capacity)):
            counts[zone.id] = amount // ONE
    return counts


def _unusable(seen: ProbeResult, asked: int | None) -> Diagnosis | None:
    """A failure if the pod saw no GPUs, the wrong number of GPUs, or a GPU with no NUMA node. Otherwise None."""
    if not seen.gpus or asked not in (None, len(seen.gpus)):
        detail = f"the pod sees {counted(len(seen.gpus), 'GPU')}" + (f", and asked for {asked}" if asked else "")
        return Diagnosis("FAIL", detail, "check the device plugin, and whether pods need --runtime-class")
    if lost := [address for address, node in seen.gpus.items() if node is None]:
        return Diagnosis("FAIL", f"no NUMA node is known for the GPUs {', '.join(lost)}", _NO_LOCALITY)
    return None


def judge_map(seen: ProbeResult, topology: ZoneTopology) -> Diagnosis:
    """Does each NUMA node have as many GPUs as the topology object says?"""
    if unusable := _unusable(seen, None):
        return unusable
    published = zone_gpus(topology)
    detail = f"GPUs: {_tally(seen.gpu_nodes)}"
    if published and published != seen.gpu_nodes:
        remedy = "restart the exporter there; time-sliced, MIG or unhealthy GPUs also count differently"
        return Diagnosis("FAIL", f"{detail}; but the topology object says {_tally(published)}", remedy)
    return Diagnosis("PASS", detail + (", as the topology object says" if published else ""))


def judge_aligned(seen: ProbeResult, asked: int, topology: ZoneTopology) -> Diagnosis:
    """Did a pod that fits one NUMA node get its GPUs, CPUs and memory on one node?"""
    if unusable := _unusable(seen, asked):
        return unusable
    gpu_nodes = set(seen.gpu_nodes)
    cpus, memory = format_list(seen.cpu_nodes), format_list(seen.memory_nodes)
    detail = f"GPUs: {_tally(seen.gpu_nodes)}; CPUs on node {cpus}; memory on node {memory}"
    # CPUs on one wrong node mean that the topology manager is off. CPUs on all nodes mean that the CPU manager is off.
    pinned_elsewhere = any(len(nodes) == 1 and set(nodes) != gpu_nodes for nodes in (seen.cpu_nodes, seen.memory_nodes))
    if len(gpu_nodes) > 1 or pinned_elsewhere:
        return Diagnosis("FAIL", detail, "set the kubelet's topologyManagerPolicy: single-numa-node")
    if set(seen.cpu_nodes) != gpu_nodes:
        return Diagnosis("FAIL", detail, "set cpuManagerPolicy: static, and restart the kubelet and exporter")
    if topology.tracks("memory") and set(seen.memory_nodes) != gpu_nodes:
        remedy = "set memoryManagerPolicy: Static, and restart the kubelet and exporter"
        return Diagnosis("FAIL", detail, remedy)
    return Diagnosis("PASS", detail)


def judge_spanning(seen: ProbeResult, asked: int, topology: ZoneTopology, sizes: dict[int, int]) -> Diagnosis:
    """Did a pod that needs several NUMA nodes get what the policy allows? `sizes` has each node's GPU count."""
    if unusable := _unusable(seen, asked):
        return unusable
    detail = f"GPUs: {_tally(seen.gpu_nodes)}"
    stale = "restart the exporter: it reads the kubelet's policy and devices only when it starts"
    if len(seen.gpu_nodes) < 2 or topology.policy is Policy.SINGLE_NUMA_NODE:
        return Diagnosis("FAIL", f"{detail}, which the topology object rules out", stale)
    fewest = fewest_zones(asked, sizes.values())
    if topology.policy is Policy.RESTRICTED and len(seen.gpu_nodes) != fewest:
        detail += f", where a restricted kubelet allows {counted(fewest or 0, 'node')}"
        return Diagnosis("FAIL", detail, stale)
    return Diagnosis("PASS", f"{detail}, as a {topology.policy.value} kubelet allows")
