"""A node's NUMA zones, from a NodeResourceTopology or from Volcano's Numatopology."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from nemo_numa._cluster.model.fields import Field
from nemo_numa._cluster.model.quantity import ONE, Amounts, total, whole
from nemo_numa._cluster.names import GPU, Policy
from nemo_numa._rank.idsets import parse_list

MAX_ZONES = 64  # The width of the kubelet's bit mask.
_ZONE_NAME = re.compile(r"node-(\d{1,4})", re.ASCII)
_OLD_POLICIES = {"None": (Policy.NONE, "container")} | {
    f"{name}{suffix}": (policy, scope)
    for name, policy in (
        ("SingleNUMANode", Policy.SINGLE_NUMA_NODE),
        ("Restricted", Policy.RESTRICTED),
        ("BestEffort", Policy.BEST_EFFORT),
    )
    for suffix, scope in (("ContainerLevel", "container"), ("PodLevel", "pod"))
}
_POLICIES = {policy.value: policy for policy in Policy}
_NO_POLICY = "no known kubelet policy is stated, which counts as none"


@dataclass(frozen=True)
class Zone:
    id: int
    capacity: Amounts  # Reserved CPUs and memory included.
    allocatable: Amounts  # Free when the node is empty.
    free: Amounts

    @property
    def name(self) -> str:
        return f"node-{self.id}"

    def without(self, taken: Amounts) -> Zone:
        free = {name: amount - taken.get(name, 0) for name, amount in self.free.items()}
        return Zone(self.id, self.capacity, self.allocatable, free)


@dataclass(frozen=True)
class Topology:
    policy: Policy
    scope: str
    zones: tuple[Zone, ...]  # By id.
    static_cpus: bool  # Whether the kubelet hands out exclusive CPUs.
    oddities: tuple[str, ...] = ()  # What the scheduler passes over in silence.

    @cached_property
    def allocatable(self) -> Amounts:
        return total(*(zone.allocatable for zone in self.zones))

    @cached_property
    def free(self) -> Amounts:
        return total(*(zone.free for zone in self.zones))

    def tracks(self, resource: str) -> bool:
        """Whether the kubelet gives this resource out by zone, as far as the exporter tells."""
        return self.static_cpus if resource == "cpu" else self.allocatable.get(resource, 0) > 0

    def emptied(self) -> Topology:
        return replace(self, zones=tuple(Zone(z.id, z.capacity, z.allocatable, z.allocatable) for z in self.zones))


def _by_id(zones: dict[int, Zone]) -> tuple[Zone, ...]:
    return tuple(zone for _, zone in sorted(zones.items()))


def _read_zone(zone_id: int, zone: Field) -> Zone:
    capacity, allocatable, free = {}, {}, {}
    for resource in zone["resources"].elements():
        name = resource["name"].text()
        free[name] = resource["available"].quantity()
        # Some exporters fill in only what the scheduler reads, which is `available`.
        allocatable[name] = max(free[name], (resource["allocatable"] or resource["available"]).quantity())
        capacity[name] = max(allocatable[name], (resource["capacity"] or resource["available"]).quantity())
    return Zone(zone_id, capacity, allocatable, free)


def read_node_resource_topology(found: Field) -> Topology:
    old_names = [name.text() for name in found["topologyPolicies"].elements()]
    policy, scope = _OLD_POLICIES.get(old_names[0] if old_names else "", (None, "container"))
    for attribute in found["attributes"].elements():
        name, value = attribute["name"].text(), attribute["value"].text()
        if name == "topologyManagerPolicy":
            policy = _POLICIES.get(value, policy)
        elif name == "topologyManagerScope" and value in ("pod", "container"):
            scope = value
    zones = {}
    for zone in found["zones"].elements():
        match = _ZONE_NAME.fullmatch(zone["name"].text())
        if match and zone["type"].text() == "Node" and (zone_id := int(match[1])) < MAX_ZONES:
            if zone_id in zones:
                raise zone["name"].invalid(f"repeats the zone {match[0]}")
            zones[zone_id] = _read_zone(zone_id, zone)
    static_cpus = any(zone.allocatable.get("cpu") for zone in zones.values())
    oddities = [] if policy else [_NO_POLICY]
    if len(zones) < len(found["zones"].elements()):
        oddities.append("zones are ignored unless they have the type Node and a name from node-0 to node-63")
    return Topology(policy or Policy.NONE, scope, _by_id(zones), static_cpus, tuple(oddities))


def _free_ids(listed: Field) -> frozenset[int]:
    try:
        return parse_list(listed.text())
    except ValueError:
        raise listed.expected("a list of ids such as 0-3,8") from None


def _zones_by_id(details: Field) -> dict[int, int]:
    zones = {Field(key, key, details).number(): detail["numa"].number() for key, detail in details.entries()}
    if any(zone >= MAX_ZONES for zone in zones.values()):
        raise details.invalid(f"names a NUMA node above {MAX_ZONES - 1}")
    return zones


def _reserved_cpus(spec: Field) -> set[int]:
    """Only their number is published. Volcano assumes whole cores, from the first socket on."""
    if not (reserved := spec["resReserved"]["cpu"]):
        return set()
    cpus = sorted(
        (cpu["socket"].number(), cpu["core"].number(), int(key or 0)) for key, cpu in spec["cpuDetail"].entries()
    )
    return {cpu for _, _, cpu in cpus[: whole(reserved.quantity())]}


def read_numatopology(found: Field) -> Topology:
    spec = found["spec"]
    places = {"cpu": _zones_by_id(spec["cpuDetail"]), GPU: _zones_by_id(spec["gpuDetail"])}
    zones = {zone_id: Zone(zone_id, {}, {}, {}) for zone_of in places.values() for zone_id in set(zone_of.values())}
    for name, zone_of in places.items():
        usable = zone_of.keys() - (_reserved_cpus(spec) if name == "cpu" else set())
        free = usable & _free_ids(spec["numares"][name]["allocatable"])
        counts = [Counter(zone_of[one] for one in ids) for ids in (zone_of, usable, free)]
        for zone_id in counts[0]:
            zone = zones[zone_id]
            zone.capacity[name], zone.allocatable[name], zone.free[name] = (count[zone_id] * ONE for count in counts)
    policy = _POLICIES.get(spec["policies"]["TopologyManagerPolicy"].text())
    static_cpus = spec["policies"]["CPUManagerPolicy"].text() == "static"
    return Topology(policy or Policy.NONE, "container", _by_id(zones), static_cpus, () if policy else (_NO_POLICY,))
