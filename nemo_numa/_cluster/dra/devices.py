"""The devices that a cluster's drivers publish, their classes, and which of them are taken."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pydantic import Field

from nemo_numa._cluster.dra.claims import Selector, allocation_of
from nemo_numa._cluster.dra.kinds import CLAIM, DEVICE_CLASS, SLICE, TAINT_RULES, DeviceId, WithUnknownFields
from nemo_numa._cluster.model.constraints import NodeSelector
from nemo_numa._cluster.model.objects import Flag, Integer, Manifest, Part, Quantity, Text, at
from nemo_numa._files.validation import EMPTY, Many, Misplaced

Scalar = bool | int | str
# A pod can request any class as an extended resource, under this prefix and the class's name.
CLASS_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"


class Attribute(NamedTuple):
    """One value or a list of values, with their type. Values of different types are never equal."""

    type: str
    value: Scalar | tuple[Scalar, ...]


class _AttributeFields(WithUnknownFields):
    number: Integer | None = Field(None, validation_alias="int")
    flag: Flag | None = Field(None, validation_alias="bool")
    string: Text | None = None
    version: Text | None = None
    ints: Many[Integer] = ()
    bools: Many[Flag] = ()
    strings: Many[Text] = ()
    versions: Many[Text] = ()

    @property
    def typed(self) -> Attribute | None:
        for type_name, single, several in (
            ("int", self.number, self.ints),
            ("bool", self.flag, self.bools),
            ("string", self.string, self.strings),
            ("version", self.version, self.versions),
        ):
            if single is not None:
                return Attribute(type_name, single)
            if several:
                return Attribute(type_name, several)
        return None


class _Capacity(Part):
    value: Quantity


class _DeviceFields(WithUnknownFields):
    name: Text
    attributes: dict[str, _AttributeFields] = EMPTY
    capacity: dict[str, _Capacity] = EMPTY
    binds_to_node: Any = None

    @classmethod
    def prepare(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if "basic" in fields:
            raise Misplaced("basic", "is a field of v1beta1", "save the slices as v1beta2 or v1")
        return fields


class _Slice(Part):
    driver: Text = at("spec", "driver")
    pool: Text = at("spec", "pool", "name")
    generation: Integer = at("spec", "pool", "generation", default=0)
    slices_in_pool: Integer = at("spec", "pool", "resourceSliceCount", default=1)
    node_name: Text = at("spec", "nodeName", default="")
    node_selector: NodeSelector | None = at("spec", "nodeSelector", default=None)
    all_nodes: Flag = at("spec", "allNodes", default=False)
    devices: Many[_DeviceFields] = at("spec", "devices", default=())


class DeviceClass(Part):
    selectors: Many[Selector] = at("spec", "selectors", default=())
    resource: Text | None = at("spec", "extendedResourceName", default=None)  # Such as nvidia.com/gpu.
    created: Text = at("metadata", "creationTimestamp", default="")


class _RuleSelector(Part):
    driver: Text = ""
    pool: Text = ""
    device: Text = ""

    def matches(self, device: DeviceId) -> bool:
        driver, pool, name = device
        return self.driver in ("", driver) and self.pool in ("", pool) and self.device in ("", name)


class _TaintRule(Part):
    selector: _RuleSelector | None = at("spec", "deviceSelector", default=None)


@dataclass(frozen=True, eq=False)
class DraDevice:
    id: DeviceId
    attributes: dict[str, Attribute]  # By DOMAIN/NAME.
    capacity: dict[str, int]  # In thousandths, by DOMAIN/NAME.
    doubt: str = ""  # Why a verdict can't rely on this device.

    @property
    def name(self) -> str:
        return self.id[2]

    def value(self, attribute: str) -> Scalar | tuple[Scalar, ...] | None:
        found = self.attributes.get(attribute)
        return found.value if found else None

    def members(self, attribute: str) -> tuple[Attribute, ...]:
        """Each value of the attribute by itself. matchAttribute is met if all devices have a member in common.

        So a NIC on the NUMA nodes [0, 1] matches a GPU on node 1, and also a GPU on the nodes [1, 2].
        """
        found = self.attributes.get(attribute)
        if found and isinstance(found.value, tuple):
            return tuple(Attribute(found.type, value) for value in dict.fromkeys(found.value))
        return (found,) if found else ()


@dataclass
class DeviceSet:
    """Some devices, and what is wrong with their pools."""

    devices: list[DraDevice] = field(default_factory=list)
    incomplete: str = ""  # Names a pool that lacks some of its slices.
    invalid: str = ""  # Names a pool that lists a device twice.

    def add(self, other: DeviceSet) -> None:
        self.devices += other.devices
        self.incomplete = self.incomplete or other.incomplete
        self.invalid = self.invalid or other.invalid


@dataclass(frozen=True)
class DeviceCatalog:
    """All that is known about a cluster's DRA devices."""

    local: dict[str, DeviceSet]  # The devices that belong to one node, by the node's name.
    shared: list[tuple[NodeSelector | None, DeviceSet]]  # The devices that several nodes can use.
    classes: dict[str, DeviceClass]  # If several provide one extended resource, the last wins.
    taken: set[DeviceId]
    has_all_classes: bool = False  # Only a live cluster shows that a class does not exist. A file may just lack it.
    knows_use: bool = True  # False if the user may not list claims, so that `taken` says nothing.

    def class_providing(self, resource: str) -> str | None:
        """The DeviceClass from which a pod gets this extended resource on a node that has no device plugin for it."""
        if resource.startswith(CLASS_RESOURCE_PREFIX):
            return resource.removeprefix(CLASS_RESOURCE_PREFIX)
        return next((name for name in reversed(self.classes) if self.classes[name].resource == resource), None)

    def with_classes_and_claims_of(self, other: DeviceCatalog) -> DeviceCatalog:
        return replace(self, classes=self.classes | other.classes, taken=self.taken | other.taken)

    def devices_for(self, node: str, labels: dict[str, str] | None) -> DeviceSet:
        """The node's own devices, and the shared devices that the node can use."""
        usable = DeviceSet()
        usable.add(self.local.get(node, DeviceSet()))
        for selector, shared in self.shared:
            is_selected = selector.matches(node, labels) if selector else True
            if is_selected is None:
                doubt = "is for nodes with certain labels, and there is no Node object"
                usable.add(replace(shared, devices=[replace(device, doubt=doubt) for device in shared.devices]))
            elif is_selected:
                usable.add(shared)
        return usable


def _device(found: _DeviceFields, spec: _Slice, rules: list[_RuleSelector], doubt: str) -> DraDevice:
    def qualified(name: str) -> str:
        return name if "/" in name else f"{spec.driver}/{name}"

    identity = (spec.driver, spec.pool, found.name)
    attributes = {qualified(name): typed for name, value in found.attributes.items() if (typed := value.typed)}
    capacity = {qualified(name): amount.value for name, amount in found.capacity.items()}
    if unmodelled := found.unmodelled + [key for value in found.attributes.values() for key in value.unmodelled]:
        doubt = f"has {unmodelled[0]}, which nemo-numa does not model"
    elif any(rule.matches(identity) for rule in rules):
        doubt = "is under a DeviceTaintRule, which nemo-numa does not model"
    elif not (spec.node_name or spec.node_selector or spec.all_nodes):
        doubt = "is in a slice that names no nodes"
    return DraDevice(identity, attributes, capacity, doubt)


def _pools(slices: list[Manifest]) -> Iterator[list[_Slice]]:
    """The slices of each pool. A driver replaces its slices one by one, so only the newest generation counts."""
    pools = defaultdict(list)
    unique = {found.name or id(found): found for found in slices}  # Two files may hold the same slice.
    for found in unique.values():
        spec = found.read(_Slice)
        pools[spec.driver, spec.pool].append(spec)
    for _, specs in sorted(pools.items()):
        newest = max(spec.generation for spec in specs)
        yield [spec for spec in specs if spec.generation == newest]


def _pool_faults(specs: list[_Slice]) -> DeviceSet:
    """A set with no devices yet, which says what is wrong with the pool of these slices."""
    first = specs[0]
    name = f"the pool {first.driver}/{first.pool}"
    faults = DeviceSet()
    if len(specs) != first.slices_in_pool:
        faults.incomplete = f"{name} has {len(specs)} of its {first.slices_in_pool} slices"
    for device, count in Counter(device.name for spec in specs for device in spec.devices).items():
        if count > 1:
            faults.invalid = f"{name} lists {device} twice"
    return faults


def read_catalog(objects: list[Manifest]) -> DeviceCatalog:
    """Read the DRA objects among `objects`, and pass over the rest."""
    by_kind = defaultdict(list)
    for found in objects:
        by_kind[found.kind].append(found)
    rules = [rule for found in by_kind[TAINT_RULES[0].name] if (rule := found.read(_TaintRule).selector)]

    local: dict[str, DeviceSet] = {}
    shared = []
    for specs in _pools(by_kind[SLICE.name]):
        faults = _pool_faults(specs)
        # Kubernetes 1.34 allocates from an incomplete pool, and 1.36 does not.
        doubt = f"may be withheld, as {faults.incomplete}" if faults.incomplete else ""
        for spec in specs:
            devices = replace(faults, devices=[_device(device, spec, rules, doubt) for device in spec.devices])
            if spec.node_name:
                local.setdefault(spec.node_name, DeviceSet()).add(devices)
            else:
                shared.append((spec.node_selector, devices))

    classes = {found.name: found.read(DeviceClass) for found in by_kind[DEVICE_CLASS.name]}
    # If several classes provide one resource, the scheduler takes the newest, and among those the first by name.
    winner_last = sorted(sorted(classes, reverse=True), key=lambda name: classes[name].created)
    taken: set[DeviceId] = set()
    for claim in by_kind[CLAIM.name]:
        if allocation := allocation_of(claim):
            taken |= allocation.taken
    return DeviceCatalog(dict(sorted(local.items())), shared, {name: classes[name] for name in winner_last}, taken)
