"""Checks of the GPU nodes' topology objects: that they exist, count the GPUs right, and show suitable kubelets."""

from collections import Counter

from nemo_numa._cluster.api import ClusterApi
from nemo_numa._cluster.doctor.findings import Diagnosis, Findings, Status, about_nodes
from nemo_numa._cluster.gpus import VENDORS, gpu_resource
from nemo_numa._cluster.model.nodes import ClusterNode
from nemo_numa._cluster.model.quantity import ONE
from nemo_numa._cluster.model.topology import ZoneTopology
from nemo_numa._cluster.names import POD, Object, Policy, Scheduler
from nemo_numa._cluster.schedulers import PROFILES
from nemo_numa._notices import some

_ZONE_CHECKS = ("zone-gpus", "kubelet-policy", "zone-cpus", "zone-memory")
_SEE_RENDER = "(kubelet-config.yaml from cluster render)"
_Described = list[tuple[ClusterNode, ZoneTopology]]  # The nodes that have a topology object, each with its topology.


def check_objects(nodes: list[ClusterNode], scheduler: Scheduler) -> Diagnosis:
    """Does every GPU node have a topology object?"""
    if not nodes:
        resources = " or ".join(vendor.resource for vendor in VENDORS)
        remedy = "start GPU nodes, with their device plugin or DRA driver"
        return Diagnosis("FAIL", f"no node offers {resources}", remedy)
    kind = scheduler.topology_kind.name
    if missing := [node for node in nodes if node.topology is None]:
        remedy = "check that --gpu-node-selector covers them, and read the log of the exporter's pod there"
        if obstacle := PROFILES[scheduler].exporter_obstacle([node.kubelet_version for node in missing]):
            remedy += f"; {obstacle}"
        return about_nodes("FAIL", missing, f"no {kind}, so nothing is aligned there", remedy)
    return Diagnosis("PASS", f"every GPU node has a {kind} ({len(nodes)})")


def _gpus(described: _Described, scheduler: Scheduler) -> Diagnosis:
    """Do the zones' GPUs add up to each Node's GPUs? The scheduler can't align GPUs that no zone lists."""
    listed = {}
    for node, topology in described:
        listed[node.name] = topology.allocatable.get(gpu_resource(node.allocatable), 0) // ONE
    wrong = [node for node, _ in described if listed[node.name] != node.gpus]
    from_dra = [node for node, _ in described if node.has_dra_gpus]
    if from_dra and not wrong:
        problem = "the GPUs come from a DRA driver, so the kubelet does not align a pod's CPUs and memory with them"
        remedy = "keep GPUs and NICs together with nemo-numa cluster claim, or use the device plugin to align CPUs too"
        return about_nodes("WARN", from_dra, problem, remedy)
    if not wrong:
        return Diagnosis("PASS", "the zones' GPUs add up to each Node's")
    profile = PROFILES[scheduler]
    ignored = [(node, topology) for node, topology in described if topology.why_no_gpus]
    if ignored and profile.gpu_exporter_remedy:
        nodes = [node for node, _ in ignored]
        _, example = ignored[0]
        return about_nodes("FAIL", nodes, example.why_no_gpus, profile.gpu_exporter_remedy)
    if profile.cpus_only and not any(listed.values()):
        return about_nodes("WARN", wrong, *profile.cpus_only)
    counts = some([f"{node.name} (zones {listed[node.name]}, Node {node.gpus})" for node in wrong])
    remedy = (
        "restart the topology updater on those nodes (delete its pod): it counts devices only when it starts; "
        "if that changes nothing, the device plugin reports no NUMA node for them"
    )
    return Diagnosis("FAIL", f"GPU totals differ on {counts}", remedy, tuple(n.name for n in wrong))


def _policy(described: _Described, scheduler: Scheduler) -> Diagnosis:
    """Does each kubelet have a policy under which the scheduler checks alignment?"""
    filtering = PROFILES[scheduler].filtering_policies
    unfiltered = [node for node, topology in described if topology.policy not in filtering]
    counts = Counter(topology.policy for _, topology in described)
    tally = ", ".join(f"{count} {policy.value}" for policy, count in counts.most_common())
    if not unfiltered:
        return Diagnosis("PASS", tally)
    problem = f"{scheduler.value} does not check alignment under this kubelet policy (GPU nodes: {tally})"
    if Policy.RESTRICTED in counts and Policy.RESTRICTED not in filtering:
        problem += ", and a restricted kubelet then fails pods with TopologyAffinityError"
    remedy = f"set topologyManagerPolicy: single-numa-node {_SEE_RENDER}, except in pools for whole-node pods"
    status: Status = "FAIL" if len(unfiltered) == len(described) else "WARN"
    return about_nodes(status, unfiltered, problem, remedy)


def _managed(resource: str, setting: str, described: _Described) -> Diagnosis:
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
        return about_nodes("FAIL", blocking, problem, remedy)
    if lacking:
        return about_nodes("WARN", lacking, f"{resource} is not aligned", remedy)
    return Diagnosis("PASS", f"the zones list {resource}")


def check_zones(nodes: list[ClusterNode], scheduler: Scheduler) -> Findings:
    described = [(node, node.topology) for node in nodes if node.topology]
    if not described:
        return dict.fromkeys(_ZONE_CHECKS, Diagnosis("SKIP", "no topology objects to check"))
    profile = PROFILES[scheduler]
    if profile.aligns_memory:
        memory = _managed("memory", "memoryManagerPolicy: Static", described)
    else:
        memory = Diagnosis("SKIP", f"{profile.title} does not align memory")
    cpus = _managed("cpu", "cpuManagerPolicy: static", described)
    results = (_gpus(described, scheduler), _policy(described, scheduler), cpus, memory)
    return dict(zip(_ZONE_CHECKS, results, strict=True))


def _holds(pod: Object, resource: str) -> bool:
    limits = [container.get("resources", {}).get("limits", {}) for container in pod["spec"]["containers"]]
    return any(amounts.get(resource, "0") != "0" for amounts in limits)


def check_gpu_use(cluster: ClusterApi, nodes: list[ClusterNode], remedy: str) -> Diagnosis:
    """Does the exporter notice when GPUs are taken? Volcano's unmerged exporter shows every GPU as free."""
    # Only the nodes that show all GPUs as free are compared, because exact counts lag behind each pod's start.
    idle = {}
    for node in nodes:
        gpu = gpu_resource(node.allocatable)
        if node.topology and node.topology.tracks(gpu) and node.topology.free[gpu] == node.topology.allocatable[gpu]:
            idle[node.name] = node
    if not idle:
        return Diagnosis("SKIP", "no node shows all its GPUs as free")
    in_use = set()
    for pod in cluster.list(POD, fields="status.phase=Running"):
        host = idle.get(pod["spec"].get("nodeName"))
        if host and _holds(pod, gpu_resource(host.allocatable)):
            in_use.add(host.name)
    if in_use:
        problem = "all GPUs are published as free although running pods hold some, so pods are sent to full zones"
        return about_nodes("FAIL", [idle[name] for name in sorted(in_use)], problem, remedy)
    return Diagnosis("PASS", "no running pod holds a GPU on the nodes that show all as free")
