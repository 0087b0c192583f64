"""Finding the scheduler and its exporter in a cluster, whoever installed them."""

from nemo_numa._cluster.api import ClusterApi
from nemo_numa._cluster.names import DAEMON_SET, DEPLOYMENT, Object, Scheduler
from nemo_numa._cluster.schedulers import PROFILES


def find_exporters(cluster: ClusterApi, scheduler: Scheduler) -> list[Object]:
    """The DaemonSets that publish topology objects."""
    key, value = PROFILES[scheduler].exporter_pod_label
    exporters = []
    for found in cluster.list(DAEMON_SET):
        pod_labels = found["spec"]["template"]["metadata"].get("labels", {})
        if pod_labels.get(key) == value:
            exporters.append(found)
    return exporters


def find_foreign_exporter(cluster: ClusterApi, scheduler: Scheduler, our_releases: set[str]) -> Object | None:
    """An exporter that somebody else installed, or None."""
    for found in find_exporters(cluster, scheduler):
        release, _ = helm_release_of(found)
        if not scheduler.owns(found) and release not in our_releases:
            return found
    return None


def find_scheduler(cluster: ClusterApi, scheduler: Scheduler) -> Object | None:
    profile = PROFILES[scheduler]
    for found in cluster.list(DEPLOYMENT, labels=profile.deployment_selector):
        if profile.deployment_name in (None, found["metadata"]["name"]):
            return found
    return None


def helm_release_of(found: Object) -> tuple[str | None, str | None]:
    """The name and namespace of the release that an object belongs to."""
    annotations = found["metadata"].get("annotations", {})
    return annotations.get("meta.helm.sh/release-name"), annotations.get("meta.helm.sh/release-namespace")


def pod_selector(workload: Object) -> str:
    """The label selector for the pods of a Deployment or a DaemonSet."""
    labels = workload["spec"]["selector"].get("matchLabels", {})
    return ",".join(f"{key}={value}" for key, value in labels.items())
