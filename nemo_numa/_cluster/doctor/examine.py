"""Running all of `cluster doctor`'s checks, in the order in which they are shown."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from nemo_numa._cluster.api import ClusterApi
from nemo_numa._cluster.connection import ClusterTarget
from nemo_numa._cluster.doctor import components, gpu_use
from nemo_numa._cluster.doctor.findings import CheckStatus, ClusterCheck
from nemo_numa._cluster.doctor.hosts import check_hosts
from nemo_numa._cluster.doctor.topologies import check_topologies
from nemo_numa._cluster.dra.selectors import class_members
from nemo_numa._cluster.fit.object_source import LiveCluster
from nemo_numa._cluster.gpus import VENDORS
from nemo_numa._cluster.helm.program import Helm
from nemo_numa._cluster.model.nodes import ClusterNode, Inventory, read_inventory
from nemo_numa._cluster.model.objects import as_object
from nemo_numa._cluster.names import DEFAULT_SCHEDULER, NODE, Object, Scheduler
from nemo_numa._cluster.schedulers import PROFILES
from nemo_numa._rank.errors import InputError


@dataclass(frozen=True)
class Examination:
    findings: list[ClusterCheck]
    inventory: Inventory
    topology_objects: list[Object]


def _attempt(check: str, run: Callable[[], ClusterCheck]) -> ClusterCheck:
    """Run one check, or skip it. A user who may not read everything, or has no Helm, still gets the other answers."""
    try:
        return run()
    except InputError as error:
        if error.code not in ("forbidden", "missing-helm", "helm-failed"):
            raise
        return ClusterCheck(check, CheckStatus.SKIP, error.cause, error.remedy)


def installed_scheduler(cluster: ClusterApi) -> Scheduler:
    """The scheduler that has topology objects. A CRD alone says little, because other tools install the CRDs too."""
    served = [one for one in Scheduler if cluster.serves(one.topology_kind)]
    for scheduler in served:
        if any(cluster.list(scheduler.topology_kind)):
            return scheduler
    return served[0] if served else DEFAULT_SCHEDULER


def _with_dra_gpus(cluster: ClusterApi, nodes: list[ClusterNode]) -> list[ClusterNode]:
    """Mark the nodes whose GPUs come from a DRA driver. Their Node objects show no GPUs at all."""
    if all(node.gpus for node in nodes):
        return nodes
    catalog = LiveCluster(cluster).devices()
    gpu_classes = {catalog.class_providing(vendor.resource) or vendor.device_class for vendor in VENDORS}
    gpu_classes &= catalog.classes.keys()
    marked = []
    for node in nodes:
        if not node.gpus and node.name in catalog.local:
            devices = catalog.local[node.name].devices
            node = replace(node, has_dra_gpus=any(any(class_members(catalog, name, devices)) for name in gpu_classes))
        marked.append(node)
    return marked


def examine(cluster: ClusterApi, target: ClusterTarget, scheduler: Scheduler) -> Examination:
    nodes = list(cluster.list(NODE))
    crd = components.check_crd(cluster, scheduler)
    topologies = list(cluster.list(scheduler.topology_kind)) if crd.status is CheckStatus.PASS else []
    inventory = read_inventory([as_object(found, "the cluster") for found in nodes + topologies], scheduler)
    inventory = replace(inventory, nodes=_with_dra_gpus(cluster, inventory.nodes))
    timeout = max(int(target.timeout), 1)
    findings = [
        _attempt("releases", lambda: components.check_releases(Helm(target, cluster.context, timeout), scheduler)),
        crd,
        _attempt("exporter", lambda: components.check_exporter(cluster, scheduler)),
        _attempt("scheduler", lambda: components.check_scheduler(cluster, scheduler)),
        *check_topologies(inventory.nodes, scheduler),
        _attempt("trainer", lambda: components.check_trainer(cluster)),
        *check_hosts(inventory.nodes),
    ]
    if remedy := PROFILES[scheduler].gpu_exporter_remedy:
        findings.append(_attempt(gpu_use.CHECK, lambda: gpu_use.check_gpu_use(cluster, inventory.nodes, remedy)))
    return Examination(findings, inventory, topologies)
