"""The nodes of a cluster, each joined with its topology."""

from __future__ import annotations

from dataclasses import dataclass, field

from nemo_numa._cluster.model.constraints import Taint
from nemo_numa._cluster.model.fields import Field, kind_name, object_name
from nemo_numa._cluster.model.quantity import ONE, Amounts
from nemo_numa._cluster.model.topology import Topology, read_node_resource_topology, read_numatopology
from nemo_numa._cluster.names import (
    CLUSTER_RUNTIME,
    GPU,
    NAMESPACED_RUNTIME,
    NODE,
    NRT,
    NUMATOPOLOGY,
    POD,
    TRAIN_JOB,
    Kind,
    Scheduler,
)
from nemo_numa._common.notices import some_names

_KNOWN_KINDS = {kind.name for kind in (NODE, NRT, NUMATOPOLOGY, POD, TRAIN_JOB, CLUSTER_RUNTIME, NAMESPACED_RUNTIME)}
# These mirror the Ready condition and the cordon, which are read directly.
_MIRROR_TAINTS = {f"node.kubernetes.io/{state}" for state in ("not-ready", "unreachable", "unschedulable")}


@dataclass(frozen=True)
class Node:
    name: str
    allocatable: Amounts
    topology: Topology | None
    labels: dict[str, str] | None = None  # None where the input has no Node object.
    taints: tuple[Taint, ...] = ()
    out_of_service: str | None = None

    @property
    def gpus(self) -> int:
        return self.allocatable.get(GPU, 0) // ONE

    def free(self, resource: str) -> int:
        """Allocatable, less what the zones show to be in use."""
        zones = self.topology
        used = zones.allocatable[resource] - zones.free[resource] if zones and resource in zones.free else 0
        return max(self.allocatable.get(resource, 0) - (used if zones and zones.tracks(resource) else 0), 0)


@dataclass(frozen=True)
class Inventory:
    scheduler: Scheduler
    nodes: list[Node]  # By name.
    warnings: list[str] = field(default_factory=list)


def _out_of_service(node: Field) -> str | None:
    if node["spec"]["unschedulable"].is_true():
        return "cordoned"
    for condition in node["status"]["conditions"].elements():
        if condition["type"].text() == "Ready" and not condition["status"].is_true():
            return "not ready"
    return None


def _read_node(name: str, node: Field, topology: Topology | None) -> Node:
    taints = [Taint(t["key"].text(), t["value"].text(), t["effect"].text()) for t in node["spec"]["taints"].elements()]
    return Node(
        name,
        (node["status"]["allocatable"] or node["status"]["capacity"]).amounts(),
        topology,
        node["metadata"]["labels"].texts(),
        tuple(taint for taint in taints if taint.effect != "PreferNoSchedule" and taint.key not in _MIRROR_TAINTS),
        _out_of_service(node),
    )


def _by_name(objects: list[Field], kind: Kind) -> dict[str, Field]:
    found: dict[str, Field] = {}
    for item in objects:
        if kind_name(item) == kind.name:
            if not object_name(item):
                raise item["metadata"]["name"].expected("the node's name")
            if found.setdefault(object_name(item), item).value != item.value:
                raise item.invalid("appears twice, with different content", "keep the newer one")
    return found


def _warnings(objects: list[Field], kind: Kind, nodes: dict[str, Field], topologies: dict[str, Topology]) -> list[str]:
    warnings = []
    if not nodes:
        warnings.append("there are no Node objects, so each node has just what its zones list")
    elif not topologies:
        warnings.append(f"there are no {kind.name} objects; `kubectl get nodes,{kind.plural}` lists both kinds")
    elif orphans := sorted(topologies.keys() - nodes.keys()):
        warnings.append(f"left out, as a {kind.name} without a Node: {some_names(orphans)}")
    if strangers := sorted({repr(kind_name(found)[:40]) for found in objects if kind_name(found) not in _KNOWN_KINDS}):
        warnings.append(f"left out: objects of the kind {some_names(strangers)}")
    for oddity in sorted({oddity for topology in topologies.values() for oddity in topology.oddities}):
        warnings.append(f"{some_names([name for name, one in topologies.items() if oddity in one.oddities])}: {oddity}")
    return warnings


def read_inventory(objects: list[Field], scheduler: Scheduler) -> Inventory:
    kind = scheduler.topology_kind
    read = read_node_resource_topology if kind is NRT else read_numatopology
    topologies = {name: read(found) for name, found in sorted(_by_name(objects, kind).items())}
    nodes = _by_name(objects, NODE)
    joined = [_read_node(name, nodes[name], topologies.get(name)) for name in sorted(nodes)]
    from_zones = (Node(name, topology.allocatable, topology) for name, topology in topologies.items())
    return Inventory(scheduler, joined or list(from_zones), _warnings(objects, kind, nodes, topologies))
