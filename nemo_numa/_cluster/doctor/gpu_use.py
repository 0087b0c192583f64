"""A check that the exporter notices when GPUs are taken. Volcano's unmerged exporter shows every GPU as free."""

from nemo_numa._cluster.api import ClusterApi
from nemo_numa._cluster.doctor.findings import CheckStatus, ClusterCheck, about_nodes
from nemo_numa._cluster.gpus import gpu_resource
from nemo_numa._cluster.model.nodes import ClusterNode
from nemo_numa._cluster.names import POD, Object

CHECK = "gpu-use"


def _holds(pod: Object, resource: str) -> bool:
    limits = [container.get("resources", {}).get("limits", {}) for container in pod["spec"]["containers"]]
    return any(amounts.get(resource, "0") != "0" for amounts in limits)


def check_gpu_use(cluster: ClusterApi, nodes: list[ClusterNode], remedy: str) -> ClusterCheck:
    """Compare only the nodes that show all GPUs as free, because exact counts lag behind each pod's start."""
    idle = {}
    for node in nodes:
        gpu = gpu_resource(node.allocatable)
        if node.topology and node.topology.tracks(gpu) and node.topology.free[gpu] == node.topology.allocatable[gpu]:
            idle[node.name] = node
    if not idle:
        return ClusterCheck(CHECK, CheckStatus.SKIP, "no node shows all its GPUs as free")
    in_use = set()
    for pod in cluster.list(POD, fields="status.phase=Running"):
        host = idle.get(pod["spec"].get("nodeName"))
        if host and _holds(pod, gpu_resource(host.allocatable)):
            in_use.add(host.name)
    if in_use:
        problem = "all GPUs are published as free although running pods hold some, so pods are sent to full zones"
        return about_nodes(CHECK, CheckStatus.FAIL, [idle[name] for name in sorted(in_use)], problem, remedy)
    return ClusterCheck(CHECK, CheckStatus.PASS, "no running pod holds a GPU on the nodes that show all as free")
