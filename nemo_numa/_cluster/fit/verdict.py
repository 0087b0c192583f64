"""One node's verdict on a pod. The pod must pass the scheduler's usual filters, its NUMA plugin, and the kubelet."""

from dataclasses import dataclass, field, replace

from nemo_numa._cluster.admission import kubelet, topology_match
from nemo_numa._cluster.admission.alignment import Rejection, Verdict, describe_free
from nemo_numa._cluster.dra.kinds import DeviceId
from nemo_numa._cluster.gpus import gpu_resource
from nemo_numa._cluster.model.nodes import ClusterNode
from nemo_numa._cluster.model.quantity import Amounts, format_amounts, format_quantity, is_extended, is_memory, total
from nemo_numa._cluster.model.topology import Zone, ZoneTopology
from nemo_numa._cluster.model.workload import Workload, single_container
from nemo_numa._cluster.names import Policy, Scheduler
from nemo_numa._cluster.schedulers import PROFILES


@dataclass(frozen=True)
class NodeFit:
    name: str
    scheduler_passes: bool
    verdict: Verdict
    reason: str
    largest_fit: Amounts | None
    score: int | None = None
    devices: dict[str, list[DeviceId]] = field(default_factory=dict)  # What DRA could give the pod, by request.
    devices_in_doubt: bool = False  # Whether the pod needs devices from DRA that may not be found.


def _too_small(workload: Workload, node: ClusterNode) -> str | None:
    """Why the whole node could not hold the pod even if it were empty, or None."""
    for name, need in workload.requests.items():
        if name in node.allocatable or name not in topology_match.ON_EVERY_NODE:
            held = node.allocatable.get(name, 0)
            if held < need:
                return f"needs {format_quantity(name, need)} {name}; the node has {format_quantity(name, held)}"
    return None


def _too_busy(workload: Workload, node: ClusterNode) -> str | None:
    """Why the whole node has too little free for the pod now, or None."""
    for name, need in workload.requests.items():
        if node.topology and name in node.allocatable and node.free(name) < need:
            return f"needs {format_quantity(name, need)} {name}; free now: {describe_free(name, node.topology.zones)}"
    return None


def _describe_room(workload: Workload, topology: ZoneTopology, admission: kubelet.Admission) -> str:
    zone_ids = set().union(*admission.values())
    zones = [zone for zone in topology.zones if zone.id in zone_ids]
    wanted = format_amounts({name: workload.requests[name] for name in admission})
    place = "+".join(zone.name for zone in zones)
    free = "; ".join(describe_free(name, zones) for name in sorted(admission))
    description = f"room for {wanted} in {place}; free now: {free}"
    if unaligned := [name for name in ("cpu", "memory") if name in workload.requests and name not in admission]:
        description += f"; not aligned: {', '.join(unaligned)}"
    return description


def _once_scheduled(workload: Workload, node: ClusterNode, scheduler: Scheduler) -> tuple[Verdict, str]:
    """What the kubelet does with a pod that the scheduler sends to this node."""
    topology = node.topology
    if topology is None:
        return Verdict.UNCHECKED, f"the node has no {scheduler.topology_kind.name}, so neither zones nor use are known"
    policy = topology.policy
    admission = kubelet.admit(workload, topology)
    if isinstance(admission, Rejection):
        return Verdict.REFUSED, admission.explain("free now")
    if not policy.can_refuse:
        return Verdict.UNCHECKED, f"the kubelet's policy is {policy.value}, which admits the pod, aligned or not"
    gpu = gpu_resource(workload.requests)
    if gpu in workload.requests and not topology.tracks(gpu):
        risk = f"the {policy.value} kubelet may still refuse the pod"
        why = topology.why_no_gpus or PROFILES[scheduler].why_no_gpus
        return Verdict.UNCHECKED, f"{why}, so the scheduler checks no GPUs; {risk}"
    if not admission:
        why = "requests nothing that the zones hold" if workload.guaranteed else f"is {workload.qos}, not Guaranteed"
        return Verdict.UNCHECKED, f"nothing is aligned: the pod has no device that the zones list, and {why}"
    return Verdict.FITS, _describe_room(workload, topology, admission)


def _admits(amounts: Amounts, topology: ZoneTopology) -> bool:
    return not isinstance(kubelet.admit(single_container(amounts), topology), Rejection)


def _largest_fit(workload: Workload, node: ClusterNode) -> Amounts | None:
    """The most that one container could ask for now, with GPUs counting first.

    The zones are ranked by what they have free of the pod's resources, and the best zones are added up.
    single-numa-node allows one zone, so 3 and 4 free GPUs give 4. restricted allows as many zones as the kubelet
    admits together. The other policies allow all zones, but only one zone's memory if the memory manager refuses more.
    """
    topology = node.topology
    if topology is None:
        return None
    devices = filter(is_extended, workload.requests)
    by_importance = dict.fromkeys([gpu_resource(node.allocatable), *devices, "cpu", "memory", *workload.requests])
    names = [name for name in by_importance if topology.tracks(name) and name in node.allocatable]

    def room_for_pod(zone: Zone) -> list[int]:
        return [zone.free.get(name, 0) for name in names if name in workload.requests]

    zones = sorted(topology.zones, key=room_for_pod, reverse=True)
    widest = 1 if topology.policy is Policy.SINGLE_NUMA_NODE else len(zones)
    for width in range(widest, 0, -1):
        free = total(*(zone.free for zone in zones[:width]))
        largest = {name: min(free.get(name, 0), node.free(name)) for name in names}
        if topology.policy is Policy.SINGLE_NUMA_NODE or _admits(largest, topology):
            return largest or None
        memory_of_one_zone = {name: min(zones[0].free.get(name, 0), largest[name]) for name in filter(is_memory, names)}
        if not topology.policy.can_refuse and _admits(largest | memory_of_one_zone, topology):
            return largest | memory_of_one_zone
    return None


def _without_the_plugin(workload: Workload, node: ClusterNode, scheduler: Scheduler) -> str:
    """More text for a pod that the NUMA plugin would hold back, but that may go to the default scheduler."""
    if workload.scheduler_name == scheduler.value or node.topology is None:
        return ""
    if node.out_of_service or _too_small(workload, node) or _too_busy(workload, node):
        return ""
    refusal = kubelet.admit(workload, node.topology)
    if not isinstance(refusal, Rejection):
        return ""
    return f"; the default scheduler would not hold the pod back, and on this node the pod would end in {refusal.code}"


def _verdict(
    workload: Workload, node: ClusterNode, scheduler: Scheduler, rejected: Rejection | None
) -> tuple[Verdict, str]:
    """Look first for what no waiting cures, then for what may clear up, and last at the kubelet."""
    if rejected:
        emptied = replace(node, topology=node.topology.emptied()) if node.topology else node
        if rejected_when_empty := PROFILES[scheduler].rejection(workload, emptied):
            return Verdict.NEVER, rejected_when_empty.explain("an empty node has")
    if too_small := _too_small(workload, node):
        return Verdict.NEVER, too_small
    if node.out_of_service:
        return Verdict.WAITS, f"the node is {node.out_of_service}"
    if rejected:
        return Verdict.WAITS, rejected.explain("free now")
    if too_busy := _too_busy(workload, node):
        return Verdict.WAITS, too_busy
    return _once_scheduled(workload, node, scheduler)


def judge(workload: Workload, node: ClusterNode, scheduler: Scheduler) -> NodeFit:
    rejected = PROFILES[scheduler].rejection(workload, node)
    scheduler_passes = rejected is None
    if workload.constraints and (excluded := workload.constraints.objection(node.name, node.labels, node.taints)):
        return NodeFit(node.name, scheduler_passes, Verdict.NEVER, excluded, largest_fit=None)
    verdict, reason = _verdict(workload, node, scheduler, rejected)
    if rejected:
        reason += _without_the_plugin(workload, node, scheduler)
    largest = None if node.out_of_service else _largest_fit(workload, node)
    return NodeFit(node.name, scheduler_passes, verdict, reason, largest)
