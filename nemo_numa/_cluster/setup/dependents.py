"""Other people's objects that `cluster uninstall` would delete, or leave without their scheduler."""

from collections.abc import Iterator

from nemo_numa._cluster.api import ClusterApi
from nemo_numa._cluster.names import CRD, POD, TRAIN_JOB, ApiKind, Object, Scheduler
from nemo_numa._cluster.schedulers import PROFILES
from nemo_numa._cluster.setup.changes import label_of
from nemo_numa._cluster.setup.components import find_foreign_exporter, helm_release_of
from nemo_numa._notices import some_names
from nemo_numa._rank.errors import InputError

_MOST_NAMES = 30


def refuse_if_in_use(cluster: ClusterApi, scheduler: Scheduler, releases: list[Object], runtimes: set[str]) -> None:
    """`releases` are the Helm releases that would go, and `runtimes` the names of the cloned runtimes."""
    deleted = list(_objects_of_our_crds(cluster, scheduler, releases))
    stranded = list(_unfinished_train_jobs(cluster, runtimes))
    if any(release["name"] == scheduler.value for release in releases):
        unfinished = f"spec.schedulerName={scheduler.value},status.phase!=Succeeded,status.phase!=Failed"
        stranded += map(label_of, _staying(cluster, POD, unfinished))
    harms = []
    if deleted:
        harms.append(f"delete {some_names(deleted, _MOST_NAMES)}")
    if stranded:
        harms.append(f"leave {some_names(stranded, _MOST_NAMES)} unable to start or restart")
    if harms:
        cause = f"uninstalling {scheduler.value} would {', and '.join(harms)}"
        raise InputError("in-use", cause, "have their owners delete them, and uninstall again. Nothing was changed")


def _staying(cluster: ClusterApi, kind: ApiKind, fields: str = "") -> Iterator[Object]:
    for found in cluster.list(kind, fields=fields):
        if not found["metadata"].get("deletionTimestamp"):
            yield found


def _objects_of_our_crds(cluster: ClusterApi, scheduler: Scheduler, releases: list[Object]) -> Iterator[str]:
    """Helm deletes a release's CRDs, and Kubernetes then deletes every object of those kinds, finished or not."""
    ours = {(release["name"], release["namespace"]) for release in releases}
    shares_topologies = find_foreign_exporter(cluster, scheduler, {name for name, _ in ours})
    for crd in _staying(cluster, CRD):
        is_topology = crd["metadata"]["name"] == scheduler.topology_kind.crd
        if helm_release_of(crd) not in ours or (is_topology and not shares_topologies):
            continue
        spec = crd["spec"]
        version = next(version["name"] for version in spec["versions"] if version["storage"])
        kind = ApiKind(spec["names"]["kind"], f"{spec['group']}/{version}", spec["names"]["plural"])
        for found in _staying(cluster, kind):
            if helm_release_of(found) not in ours and label_of(found) not in PROFILES[scheduler].built_in_objects:
                yield label_of(found)


def _unfinished_train_jobs(cluster: ClusterApi, runtimes: set[str]) -> Iterator[str]:
    """A job that waits in a queue has no pods yet."""
    if not (runtimes and cluster.serves(TRAIN_JOB)):
        return
    for job in _staying(cluster, TRAIN_JOB):
        conditions = job.get("status", {}).get("conditions", ())
        has_ended = any(one["type"] in ("Complete", "Failed") and one["status"] == "True" for one in conditions)
        if job["spec"]["runtimeRef"]["name"] in runtimes and not has_ended:
            yield label_of(job)
