"""The kubelet's device, CPU and memory managers, as they serve one pod's containers in turn.

The examples use the node that `kubelet` describes: two zones, each with 4 GPUs, 500 GiB and 46 of 48 CPUs to hand out.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from nemo_numa._cluster.admission.alignment import MAX_SETS, Rejection, ZonesById, fewest_zones, take_in_order
from nemo_numa._cluster.model.quantity import ONE, Amounts, format_amounts, is_memory
from nemo_numa._cluster.model.workload import ContainerRole

ZoneSet = frozenset[int]
_FAILURE = "UnexpectedAdmissionError"
_CORE = 2 * ONE  # Most GPU hosts have two threads to a core, and Kubernetes counts each thread as a CPU.


@dataclass(frozen=True)
class Hint:
    """The zones that the topology manager chose. If there are none, each manager makes its own choice."""

    zones: ZoneSet = frozenset()
    preferred: bool = False  # Whether every manager prefers these zones.


def _lowest_first(ids: list[int], width: int) -> Iterator[ZoneSet]:
    if not width:
        yield frozenset()
        return
    for highest in range(width - 1, len(ids)):
        for lower in _lowest_first(ids[:highest], width - 1):
            yield lower | {ids[highest]}


def zone_sets(ids: list[int], width: int) -> Iterator[ZoneSet]:
    """The sets of `width` zones, in the order in which the kubelet settles a tie.

    Rule: the set with the lower bit mask wins. So zones 1+2 (mask 6) come before zones 0+3 (mask 9).
    """
    return islice(_lowest_first(ids, width), MAX_SETS)


def all_zone_sets(zones: ZonesById, including: ZoneSet = frozenset(), least: int = 1) -> Iterator[ZoneSet]:
    """The sets of at least `least` zones that contain `including`, narrowest first."""
    others = [zone for zone in zones if zone not in including]
    for count in range(max(least - len(including), 0), len(others) + 1):
        for added in zone_sets(others, count):
            yield including | added


def _names(ids: Iterable[int]) -> str:
    return "+".join(f"node-{zone}" for zone in sorted(ids))


def _free(zones: ZonesById, ids: Iterable[int], resource: str) -> int:
    return sum(zones[zone].free.get(resource, 0) for zone in ids)


class DeviceManager:
    """Hands out one kind of device, such as GPUs."""

    def __init__(self, zones: ZonesById, resource: str) -> None:
        self._zones = zones
        self._resource = resource
        # What init containers hold in each zone. Later containers may reuse it, so the zones still count it as free.
        self._reusable: Counter[int] = Counter()

    def preferred_width(self, needs: Amounts) -> int:
        """The fewest zones that would hold the request on an empty node.

        Rule: reserved CPUs count here, because the kubelet asks the hardware. So 47 CPUs prefer one zone of 48. No
        zone can hand out more than 46, and restricted refuses them.
        """
        sizes = [zone.capacity.get(self._resource, 0) for zone in self._zones.values()]
        return fewest_zones(needs[self._resource], sizes) or len(sizes)

    def gives_hints(self, needs: Amounts) -> bool:
        return True

    def has_room(self, needs: Amounts, candidate: ZoneSet) -> bool:
        return _free(self._zones, candidate, self._resource) >= needs[self._resource]

    def objection(self, candidate: ZoneSet) -> str | None:
        """Why this manager won't offer these zones even if they have room.

        Rule: a set must include every zone in which an init container still holds something, so that it can be
        reused. With 1 and 4 GPUs free, an init container's GPU comes from zone 0. In container scope, a container
        with 4 GPUs must then use zone 0 too, and is refused.
        """
        if candidate.issuperset(self._reusable):
            return None
        return f"an init container's {self._resource} ties the later containers to {_names(self._reusable)}"

    def allocate(self, needs: Amounts, role: ContainerRole, hint: Hint) -> ZoneSet | Rejection:
        for zone, amount in self._pick(needs[self._resource], hint).items():
            self._reusable[zone] -= self._reused(zone, amount)
            if role is ContainerRole.INIT:
                self._reusable[zone] += amount
            else:
                self._zones[zone] = self._zones[zone].without({self._resource: amount})
        self._reusable = +self._reusable  # This drops the zones in which nothing is left.
        return hint.zones

    def _pick(self, need: int, hint: Hint) -> Counter[int]:
        """How much comes from each zone: first what init containers hold, then the hint's zones, then any zone."""
        taken: Counter[int] = Counter()
        hinted_first = sorted(self._zones, key=lambda zone: zone not in hint.zones)
        limits = [*self._reusable.items(), *((zone, need) for zone in hinted_first)]
        for zone, limit in limits:
            still_free = _free(self._zones, [zone], self._resource) - taken[zone]
            taken[zone] += min(need - taken.total(), limit, still_free)
        return +taken

    def _reused(self, zone: int, amount: int) -> int:
        """How much of a container's `amount` in this zone was an init container's. Such devices always go first."""
        return min(self._reusable[zone], amount)


class CpuManager(DeviceManager):
    """Hands out exclusive CPUs. It counts as the device manager does, but picks CPUs by their cores."""

    _left_a_cpu_behind = False

    def objection(self, candidate: ZoneSet) -> str | None:
        objection = super().objection(candidate)
        if objection and self._left_a_cpu_behind:
            return f"{objection}, if each core has two threads; on a host with one, the pod may be admitted"
        return objection

    def _reused(self, zone: int, amount: int) -> int:
        """How many of a container's CPUs in this zone were an init container's.

        Rule: the CPU manager takes whole cores first, and an odd CPU from a core that is already half taken. It gives
        an init container's CPUs no priority. Say that zone 0 has 3 CPUs free, which are a whole core and a lone
        thread. An init container with 1 CPU gets the lone thread, and a container with 2 CPUs gets the whole core. The
        init container's CPU is left over, and still ties the next container to zone 0.

        No topology object shows cores. An odd number of free CPUs is taken to mean a lone thread. With an even
        number, both containers start at the same whole core.
        """
        held = self._reusable[zone]
        if _free(self._zones, [zone], "cpu") % _CORE == 0:
            return min(held, amount)
        whole_cores = min(held // _CORE, amount // _CORE) * _CORE
        lone_thread = min(held % _CORE, amount % _CORE)
        if whole_cores + lone_thread < min(held, amount):
            self._left_a_cpu_behind = True
        return whole_cores + lone_thread


def _groups_in_use(zones: ZonesById, may_span: bool) -> dict[int, ZoneSet]:
    """For each zone with memory in use, the set of zones that this memory was handed out from.

    No topology object shows these groups. But an allocation that spans zones empties them in order, to the last byte.
    So 0 and 400 GiB free is taken for one group of both zones, and 100 and 400 GiB free for two groups of one zone.
    """
    groups = {}
    emptied: list[int] = []
    for zone in zones.values():
        in_use = any(is_memory(name) and zone.free[name] < amount for name, amount in zone.allocatable.items())
        if in_use:
            group = frozenset([*emptied, zone.id])
            groups.update(dict.fromkeys(group, group))
            emptied = list(group) if may_span and zone.free.get("memory") == 0 else []
    return groups


class MemoryManager:
    """Hands out memory and huge pages."""

    def __init__(self, zones: ZonesById, *, may_span: bool) -> None:
        self._zones = zones
        self._groups = _groups_in_use(zones, may_span)
        # What init containers hold in each group. Unlike their CPUs and devices, the zones count it as taken.
        self._reusable: dict[ZoneSet, Amounts] = {}

    def preferred_width(self, needs: Amounts) -> int:
        """The fewest zones that would hold the request on an empty node.

        Rule: reserved memory doesn't count here, unlike reserved CPUs. So 501 GiB prefer two zones, even if each zone
        has 512 GiB before its reservation.
        """
        widths = []
        for name, need in needs.items():
            sizes = [zone.allocatable.get(name, 0) for zone in self._zones.values()]
            widths.append(fewest_zones(need, sizes) or len(sizes))
        return max(widths)

    def gives_hints(self, needs: Amounts) -> bool:
        """Whether the topology manager hears from this manager at all.

        Rule: a memory manager with no zones to offer says nothing, and fails only when it has to allocate. So 600 GiB
        beside a small Guaranteed pod end in UnexpectedAdmissionError, and not in TopologyAffinityError.
        """
        return any(self._can_serve(needs, pool) for pool in self._pools())

    def has_room(self, needs: Amounts, candidate: ZoneSet) -> bool:
        """Whether the zones have enough free.

        Rule: an init container's memory counts only for the very same set of zones, and ties no container to them.
        After an init container with 400 GiB in zone 0, a container with 450 GiB fits either zone.
        """
        reusable = self._reusable.get(candidate, {})
        return all(_free(self._zones, candidate, name) + reusable.get(name, 0) >= need for name, need in needs.items())

    def objection(self, candidate: ZoneSet) -> str | None:
        """Why this manager won't offer these zones even if they have room.

        Rule: a zone serves alone or in one group, until it is empty again. The kernel may put a container's pages
        anywhere in its group, so the kubelet could not promise one zone's memory to another container. If a pod has
        1 GiB in zone 0, then 600 GiB across both zones are refused, although 999 GiB are free.
        """
        for zone in sorted(candidate):
            group = self._groups.get(zone, candidate)
            if group != candidate:
                holder = f"a Guaranteed container has its memory on {_names(group)}"
                return f"{holder}, so the memory manager gives none on {_names(candidate)}"
        return None

    def allocate(self, needs: Amounts, role: ContainerRole, hint: Hint) -> ZoneSet | Rejection:
        group = self._choose_group(needs, hint)
        if group is None:
            return self._failure(needs, hint)
        self._groups.update(dict.fromkeys(group, group))
        reusable = self._reusable.setdefault(group, {})
        for name, need in needs.items():
            reused = min(need, reusable.get(name, 0))
            reusable[name] = reusable.get(name, 0) - reused + (need if role is ContainerRole.INIT else 0)
            take_in_order(self._zones, sorted(group), name, need - reused)
        return group

    def _choose_group(self, needs: Amounts, hint: Hint) -> ZoneSet | None:
        """The hint's zones, or the narrowest wider set if the hint's zones have too little free.

        Rule: a preferred hint may grow only to the preferred width, which keeps the policy's promise. A hint of zone 0
        may grow to both zones for 600 GiB, but not for 400 GiB.
        """
        if hint.zones and all(_free(self._zones, hint.zones, name) >= need for name, need in needs.items()):
            # Kubelet 1.34 checks the groups here only for a hint of several zones.
            breaks_a_group = len(hint.zones) > 1 and self.objection(hint.zones)
            return None if breaks_a_group else hint.zones
        widened = self._narrowest(needs, hint.zones)
        if widened and hint.preferred and len(widened) != self.preferred_width(needs):
            return None
        return widened

    def _can_serve(self, needs: Amounts, candidate: ZoneSet) -> bool:
        return self.has_room(needs, candidate) and not self.objection(candidate)

    def _pools(self) -> list[ZoneSet]:
        """The groups in use, and the unused zones. Every set that this manager may offer lies within one of these."""
        return [*self._groups.values(), frozenset(self._zones.keys() - self._groups.keys())]

    def _sets_with_room(self, needs: Amounts, including: ZoneSet) -> Iterator[ZoneSet]:
        candidates = all_zone_sets(self._zones, including, least=self.preferred_width(needs))
        return (candidate for candidate in candidates if self.has_room(needs, candidate))

    def _narrowest(self, needs: Amounts, including: ZoneSet) -> ZoneSet | None:
        # Checking the pools first spares a search through all sets that is bound to fail.
        if not any(including <= pool and self._can_serve(needs, pool) for pool in self._pools()):
            return None
        for candidate in self._sets_with_room(needs, including):
            if not self.objection(candidate):
                return candidate
        return None

    def _failure(self, needs: Amounts, hint: Hint) -> Rejection:
        if candidate := next(self._sets_with_room(needs, hint.zones), None):
            too_wide = f"only {_names(candidate)} together have room, and the policy wants fewer zones"
            return Rejection(f"{_FAILURE}: needs {format_amounts(needs)}; {self.objection(candidate) or too_wide}")
        return Rejection(_FAILURE, needs, list(self._zones.values()), self.preferred_width(needs))


Manager = DeviceManager | MemoryManager
