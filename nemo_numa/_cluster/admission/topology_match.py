"""A model of numa-scheduler's plugin NodeResourceTopologyMatch (scheduler-plugins 0.34), without its optional cache.

The plugin acts only on single-numa-node nodes. There the pod, or each container in turn, must find one zone with room.
"""

from enum import Enum

from nemo_numa._cluster.admission.alignment import MAX_SCORE, Rejection, Zones
from nemo_numa._cluster.model.nodes import ClusterNode
from nemo_numa._cluster.model.quantity import Amounts, is_extended, is_memory, peak, total, whole
from nemo_numa._cluster.model.topology import Zone
from nemo_numa._cluster.model.workload import ContainerRole, Workload
from nemo_numa._cluster.names import Policy

ON_EVERY_NODE = ("cpu", "memory", "pods", "ephemeral-storage")
_KUBELET_SETTING = {"cpu": "cpuManagerPolicy: static", "memory": "memoryManagerPolicy: Static"}


class Strategy(str, Enum):
    """How the plugin ranks nodes. MostAllocated packs pods together, and LeastAllocated spreads them out."""

    MOST_ALLOCATED = "MostAllocated"
    LEAST_ALLOCATED = "LeastAllocated"


def _pod_requests(workload: Workload) -> Amounts:
    """The larger of the containers' sum and the largest init container, plus the pod's overhead.

    The plugin counts a sidecar as an init container that ends. So a sidecar with 10 CPUs and a container with 40
    count as 40 here, and as 50 to the kubelet.
    """
    apps = total(*(container.requests for container in workload.containers if container.role is ContainerRole.APP))
    inits = (container.requests for container in workload.containers if container.role is not ContainerRole.APP)
    return total(peak(apps, *inits), workload.overhead)


def _needs(requests: Amounts, workload: Workload, node: ClusterNode, zones: Zones, message: str) -> Amounts | Rejection:
    """What one zone must have free. An amount of 0 means that the zone only has to list the resource.

    A device that no zone lists passes unchecked. CPUs or memory that no zone lists fail in every pod, but their
    amounts are compared only for a Guaranteed pod. So a Burstable pod with 60 CPUs passes on zones of 46.
    """
    needs = {}
    for name, amount in requests.items():
        if not amount:
            continue
        if name not in node.allocatable and name not in ON_EVERY_NODE:
            return Rejection(f"{message}: the node has no {name}")
        is_cpu_or_memory = name == "cpu" or is_memory(name)
        listed = any(name in zone.free for zone in zones)
        if not listed and (is_extended(name) or name in ("storage", "ephemeral-storage")):
            continue
        shared = is_cpu_or_memory and not workload.guaranteed
        needs[name] = 0 if shared else amount
        handed_out = any(zone.allocatable.get(name) for zone in zones)
        if not listed or (is_cpu_or_memory and not shared and not handed_out):
            setting = _KUBELET_SETTING.get("memory" if is_memory(name) else name)
            remedy = f"; the kubelet needs {setting}" if setting else ""
            return Rejection(f"{message}: the pod requests {name}, and the zones list none{remedy}")
    return needs


def _has_room(zone: Zone, needs: Amounts) -> bool:
    return all(zone.free.get(name, -1) >= need for name, need in needs.items())


def _requests_device(workload: Workload) -> bool:
    return any(any(map(is_extended, container.requests)) for container in workload.containers)


def rejection(workload: Workload, node: ClusterNode) -> Rejection | None:
    """Why the plugin keeps the pod off the node, or None."""
    topology = node.topology
    if topology is None or topology.policy is not Policy.SINGLE_NUMA_NODE:
        return None
    if workload.qos == "BestEffort" and not _requests_device(workload):
        return None
    # Each step has a name for messages, the requests to align, and whether the requests stay taken afterwards.
    steps = []
    if topology.scope == "pod":
        steps.append(("pod", _pod_requests(workload), False))
    else:
        for container in workload.containers:
            steps.append((container.role.value, container.requests, container.role is ContainerRole.APP))
    zones: Zones = topology.zones
    for what, requests, uses_up in steps:
        message = f"cannot align {what}"
        needs = _needs(requests, workload, node, zones, message)
        if isinstance(needs, Rejection):
            return needs
        chosen = next((zone for zone in zones if _has_room(zone, needs)), None)
        if needs and chosen is None:
            amounts = {name: need for name, need in needs.items() if need}
            return Rejection(message, amounts or None, zones)
        if uses_up and chosen:
            zones = [zone.without(needs) if zone is chosen else zone for zone in zones]
    return None


def _resource_score(request: int, free: int, strategy: Strategy) -> int:
    """From 0 to 100. For 1 of 4 free GPUs, MostAllocated gives 25 and LeastAllocated gives 75."""
    if not free or request > free:
        return 0
    counted = whole(request) if strategy is Strategy.MOST_ALLOCATED else whole(free) - whole(request)
    return counted * MAX_SCORE // whole(free)


def _lowest_zone_score(requests: Amounts, zones: Zones, strategy: Strategy) -> int:
    """Each zone scores the mean over the resources. The node gets its lowest zone's score, leaving out zeros."""
    scores = []
    for zone in zones:
        points = 0
        for name, request in requests.items():
            points += _resource_score(request, zone.free.get(name, 0), strategy)
        if mean := points // len(requests):
            scores.append(mean)
    return min(scores, default=0)


def _score(workload: Workload, node: ClusterNode, strategy: Strategy) -> int:
    """The node's score, from 0 to 100. A pod that is not Guaranteed scores 100 everywhere."""
    if not workload.guaranteed:
        return MAX_SCORE
    topology = node.topology
    if topology is None or topology.policy is not Policy.SINGLE_NUMA_NODE:
        return 0
    if topology.scope == "pod":
        return _lowest_zone_score(_pod_requests(workload), topology.zones, strategy)
    scores = [_lowest_zone_score(container.requests, topology.zones, strategy) for container in workload.containers]
    return sum(scores) // len(scores)


def scores(workload: Workload, candidates: list[ClusterNode], strategy: Strategy) -> dict[str, int]:
    return {node.name: _score(workload, node, strategy) for node in candidates}
