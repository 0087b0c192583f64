"""Where a cluster's objects come from: saved files, or the cluster itself."""

from collections.abc import Sequence
from dataclasses import replace

from nemo_numa._cluster.api import ApiError, ClusterApi, MissingApi
from nemo_numa._cluster.connection import ClusterTarget, connect
from nemo_numa._cluster.dra import kinds as dra
from nemo_numa._cluster.dra.devices import DeviceCatalog, read_catalog
from nemo_numa._cluster.model.documents import read_objects
from nemo_numa._cluster.model.nodes import Inventory, read_inventory
from nemo_numa._cluster.model.objects import Manifest, as_object, find_object
from nemo_numa._cluster.names import CLUSTER_RUNTIME, NAMESPACED_RUNTIME, NODE, POD, TRAIN_JOB, ApiKind, Scheduler
from nemo_numa._files.inputs import display_name
from nemo_numa._notices import some
from nemo_numa._rank.errors import InputError

_TOPOLOGY_KINDS = [scheduler.topology_kind for scheduler in Scheduler]
_KNOWN_KINDS = (NODE, POD, TRAIN_JOB, CLUSTER_RUNTIME, NAMESPACED_RUNTIME, *_TOPOLOGY_KINDS, *dra.KINDS)


class NoSlicesError(InputError):
    """No DRA devices can be seen."""


class SavedObjects:
    """Answers as `LiveCluster` does, from what kubectl get printed."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._name = " with ".join(map(display_name, paths))
        self._objects = [found for path in paths for found in read_objects(path)]

    def find(self, kind: ApiKind, name: str, namespace: str) -> Manifest | None:
        return find_object(self._objects, kind.name, name, namespace)

    def inventory(self, schedulers: list[Scheduler]) -> Inventory:
        kinds = {found.kind for found in self._objects}
        scheduler = next((one for one in schedulers if one.topology_kind.name in kinds), schedulers[0])
        inventory = read_inventory(self._objects, scheduler)
        if others := kinds - {kind.name for kind in _KNOWN_KINDS}:
            shown = sorted(repr(kind[:40]) for kind in others)
            inventory.warnings.append(f"left out: objects of the kind {some(shown)}")
        return inventory

    def require(self, inventory: Inventory) -> None:
        if not inventory.nodes:
            remedy = f"save them with kubectl get nodes,{inventory.scheduler.topology_kind.plural} -o json"
            raise InputError("no-nodes", f"{self._name} holds no nodes", remedy)

    def classes(self) -> DeviceCatalog:
        return read_catalog([found for found in self._objects if found.kind == dra.DEVICE_CLASS.name])

    def catalog(self) -> DeviceCatalog:
        catalog = read_catalog(self._objects)
        if not (catalog.local or catalog.shared):
            remedy = f"save them with {dra.SAVE_COMMAND}"
            raise NoSlicesError("no-slices", f"{self._name} holds no ResourceSlices", remedy)
        return catalog


class LiveCluster:
    def __init__(self, cluster: ClusterApi) -> None:
        self._cluster = cluster

    def find(self, kind: ApiKind, name: str, namespace: str) -> Manifest | None:
        """One object by name, such as a TrainJob's runtime."""
        namespace = "" if kind is CLUSTER_RUNTIME else namespace or "default"
        found = self._cluster.get(kind, name, namespace) if name else None
        return as_object(found, "the cluster") if found else None

    def _list(self, kind: ApiKind) -> list[Manifest]:
        return [as_object(item, "the cluster") for item in self._cluster.list(kind)]

    def _list_if_allowed(self, kind: ApiKind) -> list[Manifest] | None:
        """None if the cluster doesn't serve this kind, or the user may not list it."""
        try:
            return self._list(kind)
        except MissingApi:
            return None
        except ApiError as error:
            if error.status != 403:
                raise
            return None

    def topologies(self, schedulers: list[Scheduler]) -> tuple[Scheduler, list[Manifest]]:
        """The first of these schedulers that has topology objects, and those objects.

        A CRD alone says little, because other tools install the CRDs too.
        """
        served = [one for one in schedulers if self._cluster.serves(one.topology_kind)]
        for scheduler in served:
            if topologies := self._list(scheduler.topology_kind):
                return scheduler, topologies
        return (served or schedulers)[0], []

    def inventory(self, schedulers: list[Scheduler]) -> Inventory:
        nodes = self._list(NODE)
        if not nodes:
            raise InputError("no-nodes", f"context {self._cluster.context} has no nodes", "choose another --context")
        scheduler, topologies = self.topologies(schedulers)
        return read_inventory(nodes + topologies, scheduler)

    def require(self, inventory: Inventory) -> None:
        """Refuse an inventory that is of no use without devices from DRA."""
        self._cluster.require(inventory.scheduler.topology_kind)

    def classes(self) -> DeviceCatalog:
        """Only DRA's device classes, which are few. The result is empty where none can be seen."""
        classes = self._list_if_allowed(dra.DEVICE_CLASS)
        return replace(read_catalog(classes or []), has_all_classes=classes is not None)

    def devices(self) -> DeviceCatalog:
        """DRA's devices and classes, but not the claims on them."""
        slices = self._list_if_allowed(dra.SLICE) or []
        return read_catalog(slices).with_classes_and_claims_of(self.classes())

    def catalog(self) -> DeviceCatalog:
        """DRA's devices, classes and claims. Raises NoSlicesError where no devices can be seen."""
        slices = self._list_if_allowed(dra.SLICE)
        if not slices:
            cause = f"context {self._cluster.context} shows no ResourceSlices of {dra.SLICE.api_version}"
            remedy = (
                "check that the cluster has Kubernetes 1.34 or later and a DRA driver, and that you may list slices"
            )
            raise NoSlicesError("no-slices", cause, remedy)
        claims = self._list_if_allowed(dra.CLAIM)
        rules = [rule for kind in dra.TAINT_RULES for rule in self._list_if_allowed(kind) or ()]
        catalog = read_catalog([*slices, *self._list(dra.DEVICE_CLASS), *(claims or ()), *rules])
        return replace(catalog, has_all_classes=True, knows_use=claims is not None)


ObjectSource = SavedObjects | LiveCluster


def open_source(where: Sequence[str] | ClusterTarget) -> ObjectSource:
    """`where` is the paths of saved files, or a cluster to connect to."""
    return LiveCluster(connect(where)) if isinstance(where, ClusterTarget) else SavedObjects(where)
