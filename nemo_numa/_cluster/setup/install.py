"""Planning an installation. It can be repeated, and takes over nothing that it did not make."""

from __future__ import annotations

from functools import partial

from nemo_numa._cluster.api import Cluster
from nemo_numa._cluster.names import CRD, GPU, NAMESPACE, NODE, Object, Scheduler, kind_of
from nemo_numa._cluster.setup import manifests
from nemo_numa._cluster.setup.changes import Changes, label_of
from nemo_numa._cluster.setup.charts import NFD_RELEASE, release_names
from nemo_numa._cluster.setup.components import find_exporters, find_scheduler, helm_release_of
from nemo_numa._cluster.setup.helm import Helm
from nemo_numa._cluster.setup.releases import ChartChoice, releases
from nemo_numa._cluster.setup.runtime import clone_runtime
from nemo_numa._cluster.setup.settings import Settings
from nemo_numa._common.notices import some_names
from nemo_numa._rank.errors import InputError

_ADOPT = "see cluster render for the settings that it needs, and add --runtime-only to clone a runtime"


def _not_ours(what: str, remedy: str) -> InputError:
    return InputError("not-ours", f"{what} exists, and nemo-numa did not make it", remedy)


def _add_manifest(changes: Changes, cluster: Cluster, manifest: Object, scheduler: Scheduler) -> None:
    metadata = manifest["metadata"]
    existing = cluster.get(kind_of(manifest), metadata["name"], metadata.get("namespace", ""))
    if existing and not scheduler.owns(existing):
        raise _not_ours(label_of(manifest), "rename or delete it")
    changes.add(f"{'update' if existing else 'create'} {label_of(manifest)}", partial(cluster.apply, manifest))


def _our_releases(helm: Helm, settings: Settings) -> set[str]:
    """The names of those that are installed already."""
    ours = helm.releases(selector=settings.scheduler.selector)
    for release in ours:
        if release["namespace"] != settings.namespace:
            cause = f"{settings.scheduler.value} is installed in the namespace {release['namespace']}"
            raise InputError("already-installed", cause, "pass that as --namespace, or uninstall first")
    names = {release["name"] for release in ours}
    for release in helm.releases(settings.namespace):
        if release["name"] in release_names(settings.scheduler) and release["name"] not in names:
            raise _not_ours(f"the Helm release {settings.namespace}/{release['name']}", _ADOPT)
    return names


def _add_namespace(changes: Changes, cluster: Cluster, settings: Settings) -> None:
    existing = cluster.get(NAMESPACE, settings.namespace)
    if existing is None:
        changes.add(f"create Namespace {settings.namespace}", partial(cluster.create, manifests.namespace(settings)))
    elif existing["metadata"].get("deletionTimestamp"):
        raise InputError("api-error", f"the namespace {settings.namespace} is being deleted", "wait until it is gone")
    elif existing["metadata"].get("labels", {}).get(manifests.POD_SECURITY_LABEL, "privileged") != "privileged":
        changes.warnings.append(f"Pod Security in {settings.namespace} will refuse the exporter's hostPath volumes")


def _selector_warnings(cluster: Cluster, settings: Settings) -> list[str]:
    missed, hosts = [], 0
    for node in cluster.list(NODE):
        labels = node["metadata"].get("labels", {}).items()
        hosts += settings.infra_selector.items() <= labels
        if (
            node.get("status", {}).get("capacity", {}).get(GPU, "0") != "0"
            and not settings.gpu_selector.items() <= labels
        ):
            missed.append(node["metadata"]["name"])
    warnings = [f"--gpu-node-selector misses these GPU nodes: {some_names(missed)}"] if missed else []
    return warnings + ([] if hosts or not settings.infra_selector else ["--infra-node-selector matches no node"])


def add_components(changes: Changes, cluster: Cluster, helm: Helm, settings: Settings, choice: ChartChoice) -> None:
    scheduler = settings.scheduler
    crd = cluster.get(CRD, scheduler.topology_kind.crd)
    # Helm deletes a CRD that drops out of a release, and refuses one that belongs to another.
    create_crd = crd is None or helm_release_of(crd) == (NFD_RELEASE, settings.namespace)
    wanted = releases(settings, choice, cluster.version(), create_crd=create_crd)
    installed = _our_releases(helm, settings)
    if scheduler.value not in installed and (running := find_scheduler(cluster, scheduler)):
        raise _not_ours(label_of(running), _ADOPT)
    # Two exporters would overwrite each other's objects.
    others = [found for found in find_exporters(cluster, scheduler) if not scheduler.owns(found)]
    others = [found for found in others if helm_release_of(found)[0] not in installed]
    if others:
        changes.warnings.append(f"{label_of(others[0])} publishes the topology already, so no second one is added")
        wanted = [release for release in wanted if release.name != NFD_RELEASE or release.name in installed]
    else:
        changes.warnings += _selector_warnings(cluster, settings)

    _add_namespace(changes, cluster, settings)
    for release in wanted:
        verb = "upgrade" if release.name in installed else "install"
        action = partial(helm.install, release, settings.namespace, scheduler.selector)
        changes.add(f"{verb} Helm release {settings.namespace}/{release.name} from {release.chart}", action)
    if scheduler is Scheduler.VOLCANO and not others:
        for manifest in manifests.volcano_exporter(settings):
            _add_manifest(changes, cluster, manifest, scheduler)
    if settings.volcano_gpus and not choice.scheduler:
        changes.warnings.append("the released chart's CRD drops gpuDetail: pass the proposal's as --scheduler-chart")


def add_runtimes(changes: Changes, cluster: Cluster, settings: Settings, references: list[str]) -> None:
    for reference in dict.fromkeys(references):
        clone = clone_runtime(cluster, reference, settings.scheduler, settings.policy)
        _add_manifest(changes, cluster, clone, settings.scheduler)
        cluster.apply(clone, dryRun="All")  # A name that became too long must fail before anything is installed.
        gang = set(clone["spec"].get("podGroupPolicy", {}))
        if gang - ({"volcano"} if settings.scheduler is Scheduler.VOLCANO else set()):
            changes.warnings.append(f"{settings.scheduler.value} does not honour the podGroupPolicy of {reference}")
