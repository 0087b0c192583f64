"""Reading a node's NUMA zones from its topology object.

numa-scheduler's topology object is a NodeResourceTopology, and Volcano's is a Numatopology. An exporter on each node
writes the object. Both kinds are read into one `ZoneTopology`.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator

from nemo_numa._cluster.gpus import NVIDIA
from nemo_numa._cluster.model.objects import Manifest, Named, Number, Part, Quantity, Text, as_text, at
from nemo_numa._cluster.model.quantity import ONE, Amounts, is_memory, total, whole
from nemo_numa._cluster.names import Policy
from nemo_numa._files.validation import EMPTY, Expected, Many, invalid_object
from nemo_numa._rank.idsets import parse_list

MAX_ZONES = 64  # The width of the kubelet's bit mask.
_ZONE_NAME = re.compile(r"node-(\d{1,4})", re.ASCII)
_OLD_POLICIES = {  # Older exporters give the policy and the scope as one word.
    "None": (Policy.NONE, "container"),
    "SingleNUMANodeContainerLevel": (Policy.SINGLE_NUMA_NODE, "container"),
    "SingleNUMANodePodLevel": (Policy.SINGLE_NUMA_NODE, "pod"),
    "RestrictedContainerLevel": (Policy.RESTRICTED, "container"),
    "RestrictedPodLevel": (Policy.RESTRICTED, "pod"),
    "BestEffortContainerLevel": (Policy.BEST_EFFORT, "container"),
    "BestEffortPodLevel": (Policy.BEST_EFFORT, "pod"),
}
_POLICIES = {policy.value: policy for policy in Policy}
_NO_POLICY = "the topology object states no known kubelet policy, so the scheduler assumes the policy none"
_LEAST_GPU_MEMORY = 64 * 2**30 * ONE  # The smallest superchip's GPU has 96 GB.
_GPU_MEMORY = "the memory of large zones without CPUs is left out, since on a Grace superchip it is the GPUs' own"
_QuantityOrEmpty = Annotated[Quantity, BeforeValidator(lambda value: value or 0)]
_MISNAMED_GPUS = (
    f"the Numatopology has gpuDetail but no {NVIDIA.resource} in numares (resource-exporter#12 calls it gpu), "
    "and Volcano ignores such GPUs"
)


@dataclass(frozen=True)
class Zone:
    """One NUMA node."""

    id: int
    capacity: Amounts  # All that the zone has, including reserved CPUs and memory.
    allocatable: Amounts  # What is free when the node is empty.
    free: Amounts
    lacks_cpus: bool = False  # Whether the zone has none at all, as opposed to none that are free.

    @property
    def name(self) -> str:
        return f"node-{self.id}"

    def without(self, taken: Amounts) -> Zone:
        free = {name: amount - taken.get(name, 0) for name, amount in self.free.items()}
        return Zone(self.id, self.capacity, self.allocatable, free, self.lacks_cpus)

    def without_memory(self) -> Zone:
        def the_rest(amounts: Amounts) -> Amounts:
            return {name: amount for name, amount in amounts.items() if not is_memory(name)}

        return Zone(self.id, the_rest(self.capacity), the_rest(self.allocatable), the_rest(self.free), self.lacks_cpus)


@dataclass(frozen=True)
class ZoneTopology:
    policy: Policy
    scope: str  # "pod" or "container": what the kubelet aligns as one unit.
    zones: tuple[Zone, ...]  # Sorted by id.
    static_cpus: bool  # Whether the kubelet hands out exclusive CPUs.
    oddities: tuple[str, ...] = ()  # Flaws in the object that the scheduler silently ignores.
    why_no_gpus: str = ""  # Set if the object itself shows why the scheduler sees no GPUs.

    @cached_property
    def allocatable(self) -> Amounts:
        return total(*(zone.allocatable for zone in self.zones))

    @cached_property
    def free(self) -> Amounts:
        return total(*(zone.free for zone in self.zones))

    def tracks(self, resource: str) -> bool:
        """Whether the kubelet gives this resource out by zone, as far as the exporter tells."""
        return self.static_cpus if resource == "cpu" else self.allocatable.get(resource, 0) > 0

    def emptied(self) -> ZoneTopology:
        """The topology as it would be with no pods on the node."""
        zones = tuple(replace(zone, free=zone.allocatable) for zone in self.zones)
        return replace(self, zones=zones)

    def without_gpu_memory(self) -> ZoneTopology:
        """A superchip shows each GPU's memory as a zone without CPUs. A pod must not count on that memory."""
        if all(zone.lacks_cpus for zone in self.zones):  # This exporter lists no CPUs at all.
            return self
        zones = []
        for zone in self.zones:
            is_gpu = zone.lacks_cpus and zone.capacity.get("memory", 0) >= _LEAST_GPU_MEMORY
            zones.append(zone.without_memory() if is_gpu else zone)
        if tuple(zones) == self.zones:
            return self
        return replace(self, zones=tuple(zones), oddities=(*self.oddities, _GPU_MEMORY))


def _by_id(zones: dict[int, Zone]) -> tuple[Zone, ...]:
    return tuple(zone for _, zone in sorted(zones.items()))


class _ZoneResource(Named):
    available: Quantity
    # Some exporters fill in only what the scheduler reads, which is `available`.
    allocatable: Quantity = 0
    capacity: Quantity = 0


class _ZoneObject(Named):
    type: Text = ""
    resources: Many[_ZoneResource] = ()

    @property
    def id(self) -> int | None:
        """The zone's number, or None for a zone that the scheduler ignores."""
        match = _ZONE_NAME.fullmatch(self.name)
        if match and self.type == "Node" and int(match[1]) < MAX_ZONES:
            return int(match[1])
        return None


class _TopologyAttribute(Named):
    value: Text = ""


class _NodeResourceTopology(Part):
    topology_policies: Many[Text] = ()
    attributes: Many[_TopologyAttribute] = ()
    zones: Many[_ZoneObject] = ()


def _zone(zone_id: int, published: _ZoneObject) -> Zone:
    zone = Zone(zone_id, {}, {}, {}, _has_no_cpus(published))
    for resource in published.resources:
        zone.free[resource.name] = resource.available
        zone.allocatable[resource.name] = max(resource.available, resource.allocatable)
        zone.capacity[resource.name] = max(resource.available, resource.allocatable, resource.capacity)
    return zone


def _has_no_cpus(zone: _ZoneObject) -> bool:
    """An exporter that states no capacities shows 0 CPUs for a zone that is merely full."""
    cpu = next((resource for resource in zone.resources if resource.name == "cpu"), None)
    states_capacities = any(resource.capacity for resource in zone.resources)
    return cpu is None or (states_capacities and not (cpu.capacity or cpu.allocatable or cpu.available))


def _policy_and_scope(published: _NodeResourceTopology) -> tuple[Policy | None, str]:
    policy, scope = None, "container"
    if published.topology_policies and published.topology_policies[0] in _OLD_POLICIES:
        policy, scope = _OLD_POLICIES[published.topology_policies[0]]
    for attribute in published.attributes:
        if attribute.name == "topologyManagerPolicy" and attribute.value in _POLICIES:
            policy = _POLICIES[attribute.value]
        elif attribute.name == "topologyManagerScope" and attribute.value in ("pod", "container"):
            scope = attribute.value
    return policy, scope


def read_node_resource_topology(found: Manifest) -> ZoneTopology:
    published = found.read(_NodeResourceTopology)
    zones = {}
    for index, zone in enumerate(published.zones):
        zone_id = zone.id
        if zone_id in zones:
            raise invalid_object(found.place, f"zones[{index}].name repeats the zone {zone.name}")
        if zone_id is not None:
            zones[zone_id] = _zone(zone_id, zone)
    policy, scope = _policy_and_scope(published)
    static_cpus = any(zone.allocatable.get("cpu") for zone in zones.values())
    oddities = [] if policy else [_NO_POLICY]
    if len(zones) < len(published.zones):
        oddities.append("zones are ignored unless they have the type Node and a name from node-0 to node-63")
    return ZoneTopology(policy or Policy.NONE, scope, _by_id(zones), static_cpus, tuple(oddities))


def _id_list(value: object) -> frozenset[int]:
    try:
        return parse_list(as_text(value))
    except ValueError:
        raise Expected("a list of ids such as 0-3,8") from None


class _NumaDevice(Part):
    numa: Number = 0  # The exporter leaves out any field that is 0.


class _Cpu(_NumaDevice):
    socket: Number = 0
    core: Number = 0


class _FreeIds(Part):
    free: Annotated[Any, PlainValidator(_id_list)] = Field("", alias="allocatable")


class _Numatopology(Part):
    cpus: dict[Number, _Cpu] = at("spec", "cpuDetail", default=EMPTY)
    gpus: dict[Number, _NumaDevice] = at("spec", "gpuDetail", default=EMPTY)
    cpu_pool: _FreeIds = at("spec", "numares", "cpu", default=EMPTY)
    gpu_pool: _FreeIds | None = at("spec", "numares", NVIDIA.resource, default=None)
    reserved_cpus: _QuantityOrEmpty = at("spec", "resReserved", "cpu", default=0)
    topology_policy: Text = at("spec", "policies", "TopologyManagerPolicy", default="")
    cpu_policy: Text = at("spec", "policies", "CPUManagerPolicy", default="")


def _reserved_cpus(published: _Numatopology) -> set[int]:
    """The object gives only the number of reserved CPUs. Volcano assumes whole cores, from the first socket on."""
    in_order = sorted((cpu.socket, cpu.core, number) for number, cpu in published.cpus.items())
    return {number for _, _, number in in_order[: whole(published.reserved_cpus)]}


def _count_device(zones: dict[int, Zone], zone_id: int, resource: str, *, reserved: bool, free: bool) -> None:
    zone = zones.setdefault(zone_id, Zone(zone_id, {}, {}, {}))
    for amounts in (zone.capacity, zone.allocatable, zone.free):
        amounts.setdefault(resource, 0)
    zone.capacity[resource] += ONE
    if not reserved:
        zone.allocatable[resource] += ONE
    if free and not reserved:
        zone.free[resource] += ONE


def read_numatopology(found: Manifest) -> ZoneTopology:
    """A Numatopology lists each CPU and GPU, so the zones' amounts are counted from those lists."""
    published = found.read(_Numatopology)
    reserved = _reserved_cpus(published)
    zones: dict[int, Zone] = {}
    for number, cpu in published.cpus.items():
        _count_device(zones, cpu.numa, "cpu", reserved=number in reserved, free=number in published.cpu_pool.free)
    why_no_gpus = ""
    if published.gpu_pool is not None:
        for number, gpu in published.gpus.items():
            _count_device(zones, gpu.numa, NVIDIA.resource, reserved=False, free=number in published.gpu_pool.free)
    elif published.gpus:
        why_no_gpus = _MISNAMED_GPUS
    if max(zones, default=0) >= MAX_ZONES:
        raise invalid_object(found.place, f"spec.cpuDetail or spec.gpuDetail names a NUMA node above {MAX_ZONES - 1}")
    policy = _POLICIES.get(published.topology_policy)
    oddities = [] if policy else [_NO_POLICY]
    if why_no_gpus:
        oddities.append(why_no_gpus)
    static_cpus = published.cpu_policy == "static"
    return ZoneTopology(policy or Policy.NONE, "container", _by_id(zones), static_cpus, tuple(oddities), why_no_gpus)
