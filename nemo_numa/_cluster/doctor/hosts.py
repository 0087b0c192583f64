"""Checks of the GPU nodes' kernels and hardware."""

import re

from nemo_numa._cluster.doctor.findings import Diagnosis, about_nodes
from nemo_numa._cluster.model.nodes import ClusterNode
from nemo_numa._cluster.setup.manifests import MANY_NUMA_NODES, MOST_NUMA_NODES
from nemo_numa._rank.hazards import CPUSET_CURES
from nemo_numa._rank.host.cgroup import kernel_forgets_masks

_GRACE_SUPERCHIP = re.compile(r"\bG[HB][23]00\b")


def check_kernel(nodes: list[ClusterNode]) -> Diagnosis:
    static = [node for node in nodes if node.topology and node.topology.static_cpus]
    if affected := [node for node in static if kernel_forgets_masks(node.kernel)]:
        problem = (
            "the static CPU manager rewrites cpusets whenever a Guaranteed pod comes or goes, and on a kernel "
            "before 6.2 that erases a rank's CPU affinity; only a rank that nemo_numa has bound gets it back"
        )
        return about_nodes("WARN", affected, problem, CPUSET_CURES)
    return Diagnosis("PASS", "no GPU node reports both the static CPU manager and a kernel before 6.2")


def _has_many_numa_nodes(node: ClusterNode) -> bool:
    """A Grace superchip has eight NUMA nodes for each GPU. They hold no CPUs, so an exporter may leave them out."""
    if _GRACE_SUPERCHIP.search((node.labels or {}).get("nvidia.com/gpu.product", "")):
        return True
    return node.topology is not None and len(node.topology.zones) > MOST_NUMA_NODES


def check_numa_nodes(nodes: list[ClusterNode]) -> Diagnosis:
    if large := list(filter(_has_many_numa_nodes, nodes)):
        return about_nodes("WARN", large, MANY_NUMA_NODES.cause, MANY_NUMA_NODES.remedy)
    return Diagnosis("PASS", f"no GPU node is known to have over {MOST_NUMA_NODES} NUMA nodes")
