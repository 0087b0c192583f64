"""Planning `cluster uninstall`. Only objects and releases that carry our label are removed."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from nemo_numa._cluster.api import ApiError, ClusterApi, MissingApi
from nemo_numa._cluster.helm.program import Helm
from nemo_numa._cluster.names import (
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    CLUSTER_RUNTIME,
    CRD,
    DAEMON_SET,
    NAMESPACE,
    NAMESPACED_RUNTIME,
    SERVICE_ACCOUNT,
    ApiKind,
    Scheduler,
)
from nemo_numa._cluster.setup.changes import Changes, label_of
from nemo_numa._cluster.setup.components import helm_release_of
from nemo_numa._cluster.setup.dependents import refuse_if_in_use
from nemo_numa._notices import some_names

_APPLIED_KINDS = (CLUSTER_RUNTIME, NAMESPACED_RUNTIME, DAEMON_SET, CLUSTER_ROLE_BINDING, CLUSTER_ROLE, SERVICE_ACCOUNT)
_MADE_BY_KUBERNETES = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}


def _storable_kinds(cluster: ClusterApi) -> Iterator[ApiKind]:
    """Every kind of object that a namespace can hold, except for events."""
    versions = ["v1"]
    for group in cluster.request("GET", "/apis")["groups"]:
        versions.append(group["preferredVersion"]["groupVersion"])
    for version in versions:
        for resource in cluster.resource_types(version):
            is_stored = "list" in resource["verbs"] and "delete" in resource["verbs"]
            if is_stored and resource["namespaced"] and resource["kind"] != "Event":
                yield ApiKind(resource["kind"], version, resource["name"])


def _contents(cluster: ClusterApi, namespace: str) -> list[str]:
    """The objects that deleting the namespace would take along, apart from those that are about to go anyway."""
    contents = []
    for kind in _storable_kinds(cluster):
        with suppress(MissingApi):  # The CRDs of the release just removed vanish meanwhile.
            for found in cluster.list(kind, namespace):
                metadata = found["metadata"]
                leaving = metadata.get("ownerReferences") or metadata.get("deletionTimestamp")
                if not leaving and (kind.name, metadata["name"]) not in _MADE_BY_KUBERNETES:
                    contents.append(f"{kind.name} {metadata['name']}")
    return contents


def _delete_if_empty(changes: Changes, cluster: ClusterApi, namespace: str) -> None:
    remedy = "delete the namespace yourself, once nothing in it is needed"
    try:
        contents = _contents(cluster, namespace)
    except ApiError as error:
        cause = f"kept the namespace {namespace}, since it may not be empty: {error.cause}"
        changes.warn("namespace-kept", cause, remedy)
        return
    if contents:
        cause = f"kept the namespace {namespace}, since it still holds {some_names(contents)}"
        changes.warn("namespace-kept", cause, remedy)
    else:
        cluster.delete(NAMESPACE, namespace)


def plan_uninstall(cluster: ClusterApi, helm: Helm, scheduler: Scheduler) -> Changes:
    changes = Changes()
    runtimes = set()
    for kind in filter(cluster.serves, _APPLIED_KINDS):
        for found in cluster.list(kind, labels=scheduler.selector):
            action = partial(cluster.delete, kind, found["metadata"]["name"], found["metadata"].get("namespace", ""))
            changes.add(f"delete {label_of(found)}", action)
            if kind in (CLUSTER_RUNTIME, NAMESPACED_RUNTIME):
                runtimes.add(found["metadata"]["name"])

    crd = cluster.get(CRD, scheduler.topology_kind.crd)
    releases = helm.releases(selector=scheduler.selector)
    changes.check_again = partial(refuse_if_in_use, cluster, scheduler, releases, runtimes)
    changes.check_again()
    # The scheduler is removed first, because it reads the exporter's topology objects.
    releases.sort(key=lambda release: release["name"] != scheduler.value)
    for release in releases:
        name, namespace = release["name"], release["namespace"]
        description = f"uninstall Helm release {namespace}/{name}"
        if crd and helm_release_of(crd) == (name, namespace):
            description += ", with its CRDs"
        changes.add(description, partial(helm.uninstall, name, namespace))

    for found in cluster.list(NAMESPACE, labels=scheduler.selector):
        if not found["metadata"].get("deletionTimestamp"):
            name = found["metadata"]["name"]
            delete = partial(_delete_if_empty, changes, cluster, name)
            changes.add(f"delete Namespace {name}, if it is then empty", delete)
    return changes
