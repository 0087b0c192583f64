"""Planning `cluster uninstall`. Only objects and releases that carry our label are removed."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from nemo_numa._cluster import names
from nemo_numa._cluster.api import ApiError, ClusterApi, MissingApi
from nemo_numa._cluster.helm.program import Helm
from nemo_numa._cluster.names import ApiKind, Object, Scheduler
from nemo_numa._cluster.schedulers import PROFILES
from nemo_numa._cluster.setup.changes import Changes, label_of
from nemo_numa._cluster.setup.components import find_foreign_exporter, helm_release_of
from nemo_numa._notices import some
from nemo_numa._rank.errors import InputError

_RUNTIME_KINDS = (names.CLUSTER_RUNTIME, names.NAMESPACED_RUNTIME)
_EXPORTER_KINDS = (names.DAEMON_SET, names.CLUSTER_ROLE_BINDING, names.CLUSTER_ROLE, names.SERVICE_ACCOUNT)
_MADE_BY_KUBERNETES = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}
_MOST_NAMES = 30


def _objects_of_our_crds(cluster: ClusterApi, scheduler: Scheduler, releases: list[Object]) -> Iterator[str]:
    """Helm deletes a release's CRDs, and Kubernetes then deletes every object of those kinds, finished or not."""
    ours = {(release["name"], release["namespace"]) for release in releases}
    shares_topologies = find_foreign_exporter(cluster, scheduler, {name for name, _ in ours})
    for crd in cluster.list_staying(names.CRD):
        is_topology = crd["metadata"]["name"] == scheduler.topology_kind.crd
        if helm_release_of(crd) not in ours or (is_topology and not shares_topologies):
            continue
        spec = crd["spec"]
        version = next(version["name"] for version in spec["versions"] if version["storage"])
        kind = ApiKind(spec["names"]["kind"], f"{spec['group']}/{version}", spec["names"]["plural"])
        for found in cluster.list_staying(kind):
            if helm_release_of(found) not in ours and label_of(found) not in PROFILES[scheduler].built_in_objects:
                yield label_of(found)


def _unfinished_train_jobs(cluster: ClusterApi, runtimes: set[str]) -> Iterator[str]:
    """A job that waits in a queue has no pods yet."""
    if not (runtimes and cluster.serves(names.TRAIN_JOB)):
        return
    for job in cluster.list_staying(names.TRAIN_JOB):
        conditions = job.get("status", {}).get("conditions", ())
        has_ended = any(one["type"] in ("Complete", "Failed") and one["status"] == "True" for one in conditions)
        if job["spec"]["runtimeRef"]["name"] in runtimes and not has_ended:
            yield label_of(job)


def _refuse_if_in_use(cluster: ClusterApi, scheduler: Scheduler, releases: list[Object], runtimes: set[str]) -> None:
    """Refuse to delete other people's objects, or to leave them without their scheduler.

    `releases` are the Helm releases that would go, and `runtimes` the names of the cloned runtimes.
    """
    deleted = list(_objects_of_our_crds(cluster, scheduler, releases))
    stranded = list(_unfinished_train_jobs(cluster, runtimes))
    if any(release["name"] == scheduler.value for release in releases):
        unfinished = f"spec.schedulerName={scheduler.value},status.phase!=Succeeded,status.phase!=Failed"
        stranded += map(label_of, cluster.list_staying(names.POD, fields=unfinished))
    harms = []
    if deleted:
        harms.append(f"delete {some(deleted, _MOST_NAMES)}")
    if stranded:
        harms.append(f"leave {some(stranded, _MOST_NAMES)} unable to start or restart")
    if harms:
        cause = f"uninstalling {scheduler.value} would {', and '.join(harms)}"
        raise InputError("in-use", cause, "have their owners delete them, and uninstall again. Nothing was changed")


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
            for found in cluster.list_staying(kind, namespace=namespace):
                name = found["metadata"]["name"]
                if not found["metadata"].get("ownerReferences") and (kind.name, name) not in _MADE_BY_KUBERNETES:
                    contents.append(f"{kind.name} {name}")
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
        cause = f"kept the namespace {namespace}, since it still holds {some(contents)}"
        changes.warn("namespace-kept", cause, remedy)
    else:
        cluster.delete(names.NAMESPACE, namespace)


def plan_uninstall(cluster: ClusterApi, helm: Helm, scheduler: Scheduler) -> Changes:
    changes = Changes()
    runtimes = set()
    for kind in filter(cluster.serves, _RUNTIME_KINDS + _EXPORTER_KINDS):
        for found in cluster.list(kind, labels=scheduler.selector):
            action = partial(cluster.delete, kind, found["metadata"]["name"], found["metadata"].get("namespace", ""))
            changes.add(f"delete {label_of(found)}", action)
            if kind in _RUNTIME_KINDS:
                runtimes.add(found["metadata"]["name"])

    crd = cluster.get(names.CRD, scheduler.topology_kind.crd)
    releases = helm.releases(selector=scheduler.selector)
    changes.check_again = partial(_refuse_if_in_use, cluster, scheduler, releases, runtimes)
    changes.check_again()
    # The scheduler is removed first, because it reads the exporter's topology objects.
    releases.sort(key=lambda release: release["name"] != scheduler.value)
    for release in releases:
        name, namespace = release["name"], release["namespace"]
        description = f"uninstall Helm release {namespace}/{name}"
        if crd and helm_release_of(crd) == (name, namespace):
            description += ", with its CRDs"
        changes.add(description, partial(helm.uninstall, name, namespace))

    for found in cluster.list_staying(names.NAMESPACE, labels=scheduler.selector):
        name = found["metadata"]["name"]
        changes.add(f"delete Namespace {name}, if it is then empty", partial(_delete_if_empty, changes, cluster, name))
    return changes
