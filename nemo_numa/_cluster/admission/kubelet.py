"""Whether a kubelet admits a pod, and which zones the pod gets.

The kubelet's topology manager asks the CPU, device and memory managers where they have room, and picks one set of
zones. That set is called a hint. The managers then allocate from the hint's zones. This module has the topology
manager's rules, and `managers` has the rules of the other three.

The examples in both modules use a node with two zones. Each zone has 4 GPUs, 500 GiB of memory and 48 CPUs, of which
2 are reserved for the system. The tests hold the rules to the recorded answers of kubelet 1.34.
"""

from nemo_numa._cluster.admission import managers
from nemo_numa._cluster.admission.alignment import Rejection, ZonesById
from nemo_numa._cluster.admission.managers import CpuManager, DeviceManager, Hint, Manager, MemoryManager, ZoneSet
from nemo_numa._cluster.model.quantity import ONE, Amounts, format_quantity, is_extended, is_memory
from nemo_numa._cluster.model.topology import ZoneTopology
from nemo_numa._cluster.model.workload import Container, ContainerRole, Workload, running_peak
from nemo_numa._cluster.names import Policy

_REFUSAL = "TopologyAffinityError"
_MOST_ZONES_TO_MERGE = 8  # The work grows fourfold with each zone, so by default a kubelet accepts no more.
Admission = dict[str, set[int]]  # The zones that each aligned resource comes from.
_Managers = dict[str, Manager]  # By resource, in the order in which they are asked.
_NeedsByManager = dict[Manager, Amounts]


def admit(workload: Workload, topology: ZoneTopology) -> Admission | Rejection:
    """Serve the pod's containers in the order in which they start.

    Rule: in pod scope one hint is chosen for the whole pod, and in container scope one for each container. So under
    single-numa-node, two containers of 3 GPUs each are refused in pod scope, where 6 GPUs must share a zone. In
    container scope they get a zone each.

    Rule: best-effort and none never refuse a pod for its alignment, but the memory manager still can. The result is
    empty where nothing can refuse the pod.
    """
    policy = topology.policy
    containers = [(container.role, _aligned_needs(container, workload, topology)) for container in workload.containers]
    whole_pod = running_peak(containers)
    if not policy.can_refuse and not any(map(is_memory, whole_pod)):
        return {}
    if policy is Policy.BEST_EFFORT and len(topology.zones) > _MOST_ZONES_TO_MERGE:
        return {}

    zones = {zone.id: zone for zone in topology.zones}
    by_resource: _Managers = {}
    for resource in whole_pod:
        if resource == "cpu":
            by_resource[resource] = CpuManager(zones, resource)
        elif not is_memory(resource):
            by_resource[resource] = DeviceManager(zones, resource)
    memory_manager = MemoryManager(zones, may_span=policy is not Policy.SINGLE_NUMA_NODE)
    by_resource |= dict.fromkeys(filter(is_memory, whole_pod), memory_manager)

    pod_hint = _choose_hint(whole_pod, by_resource, zones, policy) if topology.scope == "pod" else None
    admission: Admission = {}
    for role, needs in containers:
        hint = pod_hint or _choose_hint(needs, by_resource, zones, policy)
        if isinstance(hint, Rejection):
            return hint
        for manager, own_needs in _split_by_manager(needs, by_resource).items():
            used = manager.allocate(own_needs, role, hint)
            if isinstance(used, Rejection):
                return used
            # An init container's own zones are not where the pod will run.
            if pod_hint or role is not ContainerRole.INIT:
                for resource in own_needs:
                    admission.setdefault(resource, set()).update(used)
    return admission


def _aligned_needs(container: Container, workload: Workload, topology: ZoneTopology) -> Amounts:
    """The requests that the kubelet aligns.

    Rule: devices are always aligned. Memory is aligned only in a Guaranteed pod. CPUs need a Guaranteed pod and a
    whole number, because only then does the container get CPUs of its own. So a Guaranteed container with 2 GPUs,
    1.5 CPUs and 8 GiB has its GPUs and memory aligned, and runs on the node's shared CPUs.
    """
    needs = {}
    for resource, amount in container.requests.items():
        whole_cpus = resource == "cpu" and amount % ONE == 0
        exclusive = workload.guaranteed and (whole_cpus or is_memory(resource))
        if amount and topology.tracks(resource) and (is_extended(resource) or exclusive):
            needs[resource] = amount
    return needs


def _split_by_manager(needs: Amounts, by_resource: _Managers) -> _NeedsByManager:
    split: _NeedsByManager = {}
    for resource, manager in by_resource.items():
        if resource in needs:
            split.setdefault(manager, {})[resource] = needs[resource]
    return split


def _choose_hint(needs: Amounts, by_resource: _Managers, zones: ZonesById, policy: Policy) -> Hint | Rejection:
    if policy is Policy.NONE:
        return Hint()
    hinting = {}
    for manager, own_needs in _split_by_manager(needs, by_resource).items():
        if manager.gives_hints(own_needs):
            hinting[manager] = own_needs
    if not hinting:
        # With no wishes to merge, the kubelet allows all zones. Under single-numa-node it names none instead.
        return Hint(frozenset(() if policy is Policy.SINGLE_NUMA_NODE else zones), preferred=True)
    hint = _preferred_hint(hinting, zones, policy)
    if isinstance(hint, Rejection) and policy is Policy.BEST_EFFORT:
        return _best_effort_hint(hinting, zones)
    return hint


def _preferred_hint(hinting: _NeedsByManager, zones: ZonesById, policy: Policy) -> Hint | Rejection:
    """The lowest set of zones that every manager prefers. restricted and single-numa-node admit nothing else.

    Rule: a manager prefers only sets that are as narrow as its request allows on an empty node, since a wider set is
    worse than the hardware can do. 4 GPUs could fit one zone, so they are refused when 2 and 2 are free.

    Rule: all managers must prefer the very same set. 8 GPUs need two zones and 40 CPUs need one, so restricted refuses
    that pod even on an empty node. 8 GPUs with 80 CPUs and 600 GiB all need two zones, and are admitted.

    Rule: single-numa-node allows only sets of one zone, so it always refuses 5 GPUs.
    """
    needs: Amounts = {}
    widths: dict[str, int] = {}
    for manager, own_needs in hinting.items():
        needs |= own_needs
        for resource in own_needs:
            widths[resource] = 1 if policy is Policy.SINGLE_NUMA_NODE else manager.preferred_width(own_needs)
    if len(set(widths.values())) > 1:
        spans = ", ".join(f"{format_quantity(name, needs[name])} {name} in {widths[name]}" for name in sorted(needs))
        return Rejection(f"{_REFUSAL}: restricted wants every resource in the same number of zones, but fits {spans}")

    width = max(widths.values())
    useful = [zone.id for zone in zones.values() if any(zone.capacity.get(resource) for resource in needs)]
    all_objections: list[str] = []
    for candidate in managers.zone_sets(useful, width):
        if not all(manager.has_room(own_needs, candidate) for manager, own_needs in hinting.items()):
            continue
        objections = [objection for manager in hinting if (objection := manager.objection(candidate))]
        if not objections:
            return Hint(candidate, preferred=True)
        all_objections += objections
    message = f"{_REFUSAL} ({all_objections[0]})" if all_objections else _REFUSAL
    return Rejection(message, needs, list(zones.values()), width)


def _best_effort_hint(hinting: _NeedsByManager, zones: ZonesById) -> Hint:
    """The hint under best-effort, when no set is preferred by every manager.

    Rule: the kubelet takes one possible set from each manager in every combination, and intersects them. It picks an
    intersection that is as wide as the widest request needs now, or else the next narrower one. If 4 GPUs are free as
    2 and 2, the GPUs need both zones, so the hint is both zones even for a container with 1 CPU.
    """
    every_set = list(managers.all_zone_sets(zones))
    intersections = {frozenset(zones)}
    width = 1
    for manager, own_needs in hinting.items():
        possible = [one for one in every_set if manager.has_room(own_needs, one) and not manager.objection(one)]
        if possible:
            intersections = {earlier & one for earlier in intersections for one in possible}
            width = max(width, len(possible[0]))

    def distance_from_width(candidate: ZoneSet) -> tuple[bool, int]:
        return len(candidate) > width, abs(len(candidate) - width)

    candidates = [one for one in every_set if one in intersections]
    return Hint(min(candidates, key=distance_from_width, default=frozenset(zones)))
