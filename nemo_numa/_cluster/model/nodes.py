"""Reading a cluster's Node objects, and joining each node with its topology object."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from pydantic import AliasChoices, Field

from nemo_numa._cluster.gpus import DEFAULT_VENDOR, VENDORS, GpuVendor, gpu_resource
from nemo_numa._cluster.model.constraints import Taint
from nemo_numa._cluster.model.objects import Flag, Manifest, Part, Quantity, Text, as_object, at
from nemo_numa._cluster.model.quantity import ONE, Amounts
from nemo_numa._cluster.model.topology import ZoneTopology, read_node_resource_topology, read_numatopology
from nemo_numa._cluster.names import NODE, NRT, ApiKind, Object, Scheduler
from nemo_numa._files.validation import EMPTY, Many, invalid_object
from nemo_numa._notices import some

# These taints only repeat the Ready condition and the cordon, which are read directly.
_MIRROR_TAINTS = {f"node.kubernetes.io/{state}" for state in ("not-ready", "unreachable", "unschedulable")}


@dataclass(frozen=True)
class ClusterNode:
    name: str
    allocatable: Amounts
    topology: ZoneTopology | None
    labels: dict[str, str] | None = None  # None where the input has no Node object.
    taints: tuple[Taint, ...] = ()
    out_of_service: str | None = None  # "cordoned" or "not ready".
    kernel: str = ""  # The kernel's release, as uname gives it.
    kubelet_version: str = ""
    has_dra_gpus: bool = False  # Whether a DRA driver offers GPUs here in place of a device plugin. Only doctor asks.

    @property
    def gpus(self) -> int:
        """How many GPUs the node's device plugin offers."""
        return self.allocatable.get(gpu_resource(self.allocatable), 0) // ONE

    def free(self, resource: str) -> int:
        """The node's allocatable amount, less what the zones show to be in use."""
        used = 0
        if self.topology and self.topology.tracks(resource):
            used = self.topology.allocatable.get(resource, 0) - self.topology.free.get(resource, 0)
        return max(self.allocatable.get(resource, 0) - used, 0)


def gpu_vendor(nodes: list[ClusterNode]) -> GpuVendor:
    """Whose GPUs these nodes offer. With no GPUs, or with several vendors' GPUs, it is the default vendor."""
    for vendor in VENDORS:
        if any(node.allocatable.get(vendor.resource) for node in nodes):
            return vendor
    return DEFAULT_VENDOR


@dataclass(frozen=True)
class Inventory:
    """A cluster's nodes, as one scheduler sees them."""

    scheduler: Scheduler
    nodes: list[ClusterNode]  # Sorted by name.
    warnings: list[str]


class _NodeCondition(Part):
    status: Flag = False
    type: Text = ""


class _NodeStatus(Part):
    kernel: Text = at("nodeInfo", "kernelVersion", default="")
    kubelet_version: Text = at("nodeInfo", "kubeletVersion", default="")
    allocatable: dict[str, Quantity] = Field(EMPTY, validation_alias=AliasChoices("allocatable", "capacity"))
    conditions: Many[_NodeCondition] = ()


class _NodeObject(Part):
    labels: dict[str, Text] = at("metadata", "labels", default=EMPTY)
    unschedulable: Flag = at("spec", "unschedulable", default=False)
    taints: Many[Taint] = at("spec", "taints", default=())
    status: _NodeStatus = EMPTY


def _out_of_service(node: _NodeObject) -> str | None:
    if node.unschedulable:
        return "cordoned"
    for condition in node.status.conditions:
        if condition.type == "Ready" and not condition.status:
            return "not ready"
    return None


def _keeps_pods_away(taint: Taint) -> bool:
    return taint.effect != "PreferNoSchedule" and taint.key not in _MIRROR_TAINTS


def _read_node(found: Manifest, topology: ZoneTopology | None) -> ClusterNode:
    node = found.read(_NodeObject)
    taints = tuple(filter(_keeps_pods_away, node.taints))
    return ClusterNode(
        found.name,
        node.status.allocatable,
        topology,
        node.labels,
        taints,
        _out_of_service(node),
        kernel=node.status.kernel,
        kubelet_version=node.status.kubelet_version,
    )


def _without_gpu_memory(node: ClusterNode) -> ClusterNode:
    """Superchips are arm64. On amd64, a zone without CPUs is ordinary memory such as CXL, which pods do get."""
    if node.topology is None or (node.labels or {}).get("kubernetes.io/arch") == "amd64":
        return node
    topology = node.topology.without_gpu_memory()
    allocatable = {}
    for name, amount in node.allocatable.items():  # The Node counts the memory of every zone.
        left_out = node.topology.allocatable.get(name, 0) - topology.allocatable.get(name, 0)
        allocatable[name] = max(amount - left_out, 0)
    return replace(node, topology=topology, allocatable=allocatable)


def _by_name(objects: list[Manifest], kind: ApiKind) -> dict[str, Manifest]:
    """The objects of one kind, sorted by name. An object may appear twice only with the same content."""
    by_name: dict[str, Manifest] = {}
    for found in objects:
        if found.kind != kind.name:
            continue
        if not found.name:
            raise invalid_object(found.place, "metadata.name is missing, but must be the node's name")
        first = by_name.setdefault(found.name, found)
        if first.value | {"kind": kind.name} != found.value | {"kind": kind.name}:  # A list's item may have no kind.
            raise invalid_object(found.place, "appears twice, with different content", "keep the newer one")
    return dict(sorted(by_name.items()))


def _warnings(kind: ApiKind, node_names: set[str], topologies: dict[str, ZoneTopology]) -> list[str]:
    warnings = []
    if not node_names:
        warnings.append("there are no Node objects, so each node has just what its zones list")
    elif not topologies:
        warnings.append(f"there are no {kind.name} objects; `kubectl get nodes,{kind.plural}` lists both kinds")
    elif orphans := sorted(topologies.keys() - node_names):
        warnings.append(f"left out, because they have a {kind.name} but no Node object: {some(orphans)}")

    nodes_by_oddity: dict[str, list[str]] = {}
    for name, topology in topologies.items():
        for oddity in topology.oddities:
            nodes_by_oddity.setdefault(oddity, []).append(name)
    for oddity, names in sorted(nodes_by_oddity.items()):
        warnings.append(f"{some(names)}: {oddity}")
    return warnings


def read_inventory(objects: list[Manifest], scheduler: Scheduler) -> Inventory:
    """Join the Nodes with the scheduler's topology objects. Without any Node, each topology object stands for one."""
    kind = scheduler.topology_kind
    read_topology = read_node_resource_topology if kind is NRT else read_numatopology
    topologies = {name: read_topology(found) for name, found in _by_name(objects, kind).items()}
    node_objects = _by_name(objects, NODE)
    if node_objects:
        nodes = [_read_node(found, topologies.get(name)) for name, found in node_objects.items()]
    else:
        nodes = [ClusterNode(name, topology.allocatable, topology) for name, topology in topologies.items()]
    nodes = list(map(_without_gpu_memory, nodes))
    topologies |= {node.name: node.topology for node in nodes if node.topology}
    return Inventory(scheduler, nodes, _warnings(kind, set(node_objects), topologies))


def read_nodes(listed: Iterable[Object]) -> list[ClusterNode]:
    """A live cluster's nodes, without their topology."""
    return [_read_node(as_object(found, "the cluster"), None) for found in listed]
