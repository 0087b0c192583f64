"""A model of Volcano's numa-aware plugin.

CPUs are aligned as in Volcano 1.15. GPUs are aligned as in the unmerged volcano#5095, if the node's Numatopology lists
them in `gpuDetail`. The plugin ignores memory, init containers and the kubelet's scope.
"""

from itertools import combinations, islice

from nemo_numa._cluster.admission.alignment import MAX_SCORE, MAX_SETS, Rejection, Zones, fewest_zones, take_in_order
from nemo_numa._cluster.admission.topology_match import Strategy
from nemo_numa._cluster.gpus import NVIDIA
from nemo_numa._cluster.model.nodes import ClusterNode
from nemo_numa._cluster.model.quantity import ONE, Amounts
from nemo_numa._cluster.model.topology import ZoneTopology
from nemo_numa._cluster.model.workload import Container, ContainerRole, Workload
from nemo_numa._cluster.names import Policy


def _annotated(workload: Workload) -> bool:
    return workload.volcano_policy not in ("", Policy.NONE.value)


def _policy_mismatch(wanted: str, topology: ZoneTopology | None) -> Rejection | None:
    """A pod that names a policy in its annotation may go only to nodes with exactly that policy."""
    if topology is None:
        return Rejection(f"the pod asks for the policy {wanted}, and the node has no Numatopology")
    if not topology.static_cpus:
        return Rejection(f"the pod asks for the policy {wanted}, and the kubelet lacks cpuManagerPolicy: static")
    if topology.policy.value != wanted:
        return Rejection(f"the pod asks for the policy {wanted}, and the node's is {topology.policy.value}")
    if not topology.free.get("cpu"):
        return Rejection("the node has no free CPUs")
    return None


def _width(name: str, need: int, zones: Zones, policy: Policy) -> int:
    """The fewest zones that the plugin allows for one resource.

    For GPUs the plugin counts the free ones, where the kubelet counts all. So with 2 and 2 GPUs free, the plugin
    lets 4 GPUs span two zones, and a restricted kubelet then refuses the pod.
    """
    if policy is Policy.SINGLE_NUMA_NODE:
        return 1
    sizes = [(zone.free if name == NVIDIA.resource else zone.capacity).get(name, 0) for zone in zones]
    return fewest_zones(need, sizes) or len(zones)


def _preferred_sets(needs: Amounts, zones: Zones, policy: Policy) -> dict[str, Zones] | None:
    """A set of zones for each resource, or None.

    The sets need only share a zone, where the kubelet demands that they be equal. So 8 GPUs in two zones with 4 CPUs
    in one zone pass the plugin, and a restricted kubelet refuses them.
    """
    options = {}
    for name, need in needs.items():
        useful = [zone for zone in zones if zone.capacity.get(name)]
        sets = islice(combinations(useful, _width(name, need, zones, policy)), MAX_SETS)
        options[name] = [one for one in sets if sum(zone.free[name] for zone in one) >= need]
    for shared in zones:
        chosen: dict[str, Zones] = {}
        for name, with_room in options.items():
            chosen[name] = next((zone_set for zone_set in with_room if shared in zone_set), ())
        if all(chosen.values()):
            return chosen
    return None


def _aligned_requests(container: Container, topology: ZoneTopology) -> Amounts:
    needs = {}
    for name in ("cpu", NVIDIA.resource):
        amount = container.requests.get(name, 0)
        if amount and amount % ONE == 0 and topology.tracks(name):
            needs[name] = amount
    return needs


def _place(workload: Workload, topology: ZoneTopology) -> int | Rejection:
    """How many zones the pod would use, when its containers are placed one after another."""
    by_id = {zone.id: zone for zone in topology.zones}
    for container in workload.containers:
        needs = _aligned_requests(container, topology)
        if container.role is not ContainerRole.APP or not needs:
            continue
        zones = list(by_id.values())
        chosen = _preferred_sets(needs, zones, topology.policy)
        if chosen is None and topology.policy.can_refuse:
            width = max(_width(name, need, zones, topology.policy) for name, need in needs.items())
            return Rejection(f"container {container.name} cannot be assigned by numa", needs, zones, width)
        for name, need in needs.items():
            take_in_order(by_id, [zone.id for zone in (chosen[name] if chosen else zones)], name, need)
    return sum(zone.free != by_id[zone.id].free for zone in topology.zones)


def rejection(workload: Workload, node: ClusterNode) -> Rejection | None:
    """Why the plugin keeps the pod off the node, or None. The plugin checks only Guaranteed pods."""
    topology = node.topology
    if not workload.guaranteed:
        return None
    if _annotated(workload) and (mismatch := _policy_mismatch(workload.volcano_policy, topology)):
        return mismatch
    if topology is None or not topology.static_cpus or not topology.policy.can_refuse:
        return None
    placed = _place(workload, topology)
    return placed if isinstance(placed, Rejection) else None


def scores(workload: Workload, candidates: list[ClusterNode], _strategy: Strategy) -> dict[str, int]:
    """Fewer zones score higher. If the pod takes one zone on node A and two on node B, A scores 50 and B scores 0."""
    if not (workload.guaranteed and _annotated(workload)):
        return {node.name: 0 for node in candidates}
    widths = {}
    for node in candidates:
        if node.topology:
            placed = _place(workload, node.topology)
            if not isinstance(placed, Rejection):
                widths[node.name] = placed
    widest = max(widths.values(), default=0) or 1
    return {name: MAX_SCORE - MAX_SCORE * width // widest for name, width in widths.items()}
