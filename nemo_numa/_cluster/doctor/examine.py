"""Running all of `cluster doctor`'s checks, in the order in which they are shown."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from nemo_numa._cluster.api import ClusterApi
from nemo_numa._cluster.doctor import components, hosts, topologies
from nemo_numa._cluster.doctor.findings import Diagnosis, Findings
from nemo_numa._cluster.dra.selectors import class_members
from nemo_numa._cluster.fit.object_source import LiveCluster
from nemo_numa._cluster.gpus import VENDORS
from nemo_numa._cluster.helm.program import Helm
from nemo_numa._cluster.model.nodes import ClusterNode, read_inventory
from nemo_numa._cluster.model.objects import as_object
from nemo_numa._cluster.names import NODE, Object, Scheduler
from nemo_numa._cluster.schedulers import PROFILES
from nemo_numa._rank.errors import InputError


@dataclass(frozen=True)
class Examination:
    scheduler: Scheduler
    findings: Findings
    nodes: list[ClusterNode]
    topology_objects: list[Object]


def _attempt(run: Callable[[], Diagnosis]) -> Diagnosis:
    """Run one check, or skip it. A user who may not read everything, or has no Helm, still gets the other answers."""
    try:
        return run()
    except InputError as error:
        if error.code not in ("forbidden", "missing-helm", "helm-failed"):
            raise
        return Diagnosis("SKIP", error.cause, error.remedy)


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


def examine(cluster: ClusterApi, wanted: Scheduler | None) -> Examination:
    scheduler, topology_objects = LiveCluster(cluster).topologies([wanted] if wanted else list(Scheduler))
    node_objects = [as_object(found, "the cluster") for found in cluster.list(NODE)]
    nodes = _with_dra_gpus(cluster, read_inventory(node_objects + topology_objects, scheduler).nodes)
    gpu_nodes = [node for node in nodes if node.gpus or node.has_dra_gpus]
    findings = {
        "releases": _attempt(lambda: components.check_releases(Helm(cluster, int(cluster.timeout)), scheduler)),
        "crd": components.check_crd(cluster, scheduler),
        "exporter": _attempt(lambda: components.check_exporter(cluster, scheduler)),
        "scheduler": _attempt(lambda: components.check_scheduler(cluster, scheduler)),
        "topology-objects": topologies.check_objects(gpu_nodes, scheduler),
        **topologies.check_zones(gpu_nodes, scheduler),
        "trainer": _attempt(lambda: components.check_trainer(cluster)),
        "kernel": hosts.check_kernel(gpu_nodes),
        "numa-nodes": hosts.check_numa_nodes(gpu_nodes),
    }
    if remedy := PROFILES[scheduler].gpu_exporter_remedy:
        findings["gpu-use"] = _attempt(lambda: topologies.check_gpu_use(cluster, nodes, remedy))
    return Examination(scheduler, findings, nodes, [found.value for found in topology_objects])
