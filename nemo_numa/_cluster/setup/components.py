"""Finding the running components, whoever installed them."""

from __future__ import annotations

from nemo_numa._cluster.api import Cluster
from nemo_numa._cluster.names import DAEMON_SET, DEPLOYMENT, Object, Scheduler
from nemo_numa._cluster.setup.manifests import EXPORTER_POD_LABEL


def find_exporters(cluster: Cluster, scheduler: Scheduler) -> list[Object]:
    """The DaemonSets that publish topology objects."""
    key, value = EXPORTER_POD_LABEL[scheduler]
    return [
        {**found, "kind": DAEMON_SET.name}
        for found in cluster.list(DAEMON_SET)
        if found["spec"]["template"]["metadata"].get("labels", {}).get(key) == value
    ]


def find_scheduler(cluster: Cluster, scheduler: Scheduler) -> Object | None:
    label = "component=scheduler" if scheduler is Scheduler.NUMA else "app=volcano-scheduler"
    for found in cluster.list(DEPLOYMENT, labels=label):
        if scheduler is Scheduler.VOLCANO or found["metadata"]["name"] == scheduler.value:
            return {**found, "kind": DEPLOYMENT.name}
    return None


def helm_release_of(found: Object) -> tuple[str | None, str | None]:
    """The name and namespace of the release that an object belongs to."""
    annotations = found["metadata"].get("annotations", {})
    return annotations.get("meta.helm.sh/release-name"), annotations.get("meta.helm.sh/release-namespace")


def pod_selector(workload: Object) -> str:
    return ",".join(map("=".join, workload["spec"]["selector"].get("matchLabels", {}).items()))
