"""Checks of the GPU nodes' topology objects: that they exist, list all GPUs, and show the right kubelet settings."""

from collections import Counter

from nemo_numa._cluster.doctor.findings import CheckStatus, ClusterCheck, about_nodes
from nemo_numa._cluster.gpus import VENDORS, gpu_resource
from nemo_numa._cluster.model.nodes import ClusterNode
from nemo_numa._cluster.model.quantity import ONE
from nemo_numa._cluster.model.topology import ZoneTopology
from nemo_numa._cluster.names import Policy, Scheduler, oldest_minor
from nemo_numa._cluster.schedulers import PROFILES
from nemo_numa._notices import some_names

CHECKS = ("topology-objects", "zone-gpus", "kubelet-policy", "zone-cpus", "zone-memory")
_SEE_RENDER = "(kubelet-config.yaml from cluster render)"
_Described = list[tuple[ClusterNode, ZoneTopology]]  # The nodes that have a topology object, each with its topology.


def _objects(nodes: list[ClusterNode], scheduler: Scheduler) -> ClusterCheck:
    """Does every GPU node have a topology object?"""
    kind = scheduler.topology_kind.name
    if missing := [node for node in nodes if node.topology is None]:
        remedy = "check that --gpu-node-selector covers them, and read the log of the exporter's pod there"
        kubelet_minor = oldest_minor([node.kubelet_version for node in missing])
        if obstacle := PROFILES[scheduler].exporter_obstacle(kubelet_minor):
            remedy += f"; {obstacle}"
        return about_nodes(
            "topology-objects", CheckStatus.FAIL, missing, f"no {kind}, so nothing is aligned there", remedy
        )
    return ClusterCheck("topology-objects", CheckStatus.PASS, f"every GPU node has a {kind} ({len(nodes)})")


def _gpus(described: _Described, scheduler: Scheduler) -> ClusterCheck:
    """Do the zones' GPUs add up to each Node's GPUs? The scheduler can't align GPUs that no zone lists."""
    listed = {}
    for node, topology in described:
        listed[node.name] = topology.allocatable.get(gpu_resource(node.allocatable), 0) // ONE
    wrong = [node for node, _ in described if listed[node.name] != node.gpus]
    from_dra = [node for node, _ in described if node.has_dra_gpus]
    if from_dra and not wrong:
        problem = "the GPUs come from a DRA driver, so the kubelet does not align a pod's CPUs and memory with them"
        remedy = "keep GPUs and NICs together with nemo-numa cluster claim, or use the device plugin to align CPUs too"
        return about_nodes("zone-gpus", CheckStatus.WARN, from_dra, problem, remedy)
    if not wrong:
        return ClusterCheck("zone-gpus", CheckStatus.PASS, "the zones' GPUs add up to each Node's")
    profile = PROFILES[scheduler]
    ignored = [(node, topology) for node, topology in described if topology.why_no_gpus]
    if ignored and profile.gpu_exporter_remedy:
        nodes = [node for node, _ in ignored]
        _, example = ignored[0]
        return about_nodes("zone-gpus", CheckStatus.FAIL, nodes, example.why_no_gpus, profile.gpu_exporter_remedy)
    cpus_only = profile.cpus_only
    if cpus_only and not any(listed.values()):
        return about_nodes("zone-gpus", CheckStatus.WARN, wrong, *cpus_only)
    counts = some_names([f"{node.name} (zones {listed[node.name]}, Node {node.gpus})" for node in wrong])
    remedy = (
        "restart the topology updater on those nodes (delete its pod): it counts devices only when it starts; "
        "if that changes nothing, the device plugin reports no NUMA node for them"
    )
    return ClusterCheck(
        "zone-gpus", CheckStatus.FAIL, f"GPU totals differ on {counts}", remedy, tuple(n.name for n in wrong)
    )


def _policy(described: _Described, scheduler: Scheduler) -> ClusterCheck:
    """Does each kubelet have a policy under which the scheduler checks alignment?"""
    filtering = PROFILES[scheduler].filtering_policies
    unfiltered = [node for node, topology in described if topology.policy not in filtering]
    counts = Counter(topology.policy for _, topology in described)
    tally = ", ".join(f"{count} {policy.value}" for policy, count in counts.most_common())
    if not unfiltered:
        return ClusterCheck("kubelet-policy", CheckStatus.PASS, tally)
    problem = f"{scheduler.value} does not check alignment under this kubelet policy (GPU nodes: {tally})"
    if Policy.RESTRICTED in counts and Policy.RESTRICTED not in filtering:
        problem += ", and a restricted kubelet then fails pods with TopologyAffinityError"
    remedy = f"set topologyManagerPolicy: single-numa-node {_SEE_RENDER}, except in pools for whole-node pods"
    status = CheckStatus.FAIL if len(unfiltered) == len(described) else CheckStatus.WARN
    return about_nodes("kubelet-policy", status, unfiltered, problem, remedy)


def _managed(check: str, resource: str, setting: str, described: _Described) -> ClusterCheck:
    """Do the kubelets hand out this resource by zone? `setting` is the kubelet setting that makes them do so."""
    lacking, blocking = [], []
    for node, topology in described:
        if not topology.tracks(resource):
            lacking.append(node)
            if topology.policy is Policy.SINGLE_NUMA_NODE:
                blocking.append(node)
    remedy = f"set {setting} {_SEE_RENDER}"
    if blocking:
        problem = f"the zones hand out no {resource}, so pods that request it stay Pending"
        return about_nodes(check, CheckStatus.FAIL, blocking, problem, remedy)
    if lacking:
        return about_nodes(check, CheckStatus.WARN, lacking, f"{resource} is not aligned", remedy)
    return ClusterCheck(check, CheckStatus.PASS, f"the zones list {resource}")


def check_topologies(nodes: list[ClusterNode], scheduler: Scheduler) -> list[ClusterCheck]:
    gpu_nodes = [node for node in nodes if node.is_gpu_node]
    if not gpu_nodes:
        resources = " or ".join(vendor.resource for vendor in VENDORS)
        remedy = "start GPU nodes, with their device plugin or DRA driver"
        first = ClusterCheck(CHECKS[0], CheckStatus.FAIL, f"no node offers {resources}", remedy)
    else:
        first = _objects(gpu_nodes, scheduler)
    described = [(node, node.topology) for node in gpu_nodes if node.topology]
    if not described:
        return [first, *(ClusterCheck(check, CheckStatus.SKIP, "no topology objects to check") for check in CHECKS[1:])]
    profile = PROFILES[scheduler]
    if profile.aligns_memory:
        memory = _managed("zone-memory", "memory", "memoryManagerPolicy: Static", described)
    else:
        memory = ClusterCheck("zone-memory", CheckStatus.SKIP, f"{profile.title} does not align memory")
    cpus = _managed("zone-cpus", "cpu", "cpuManagerPolicy: static", described)
    return [first, _gpus(described, scheduler), _policy(described, scheduler), cpus, memory]
