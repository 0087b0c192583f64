"""Planning `cluster install`. An installation can be repeated, and takes over nothing that it did not make."""

from dataclasses import replace
from functools import partial

from nemo_numa._cluster import names
from nemo_numa._cluster.api import ClusterApi
from nemo_numa._cluster.helm.program import Helm
from nemo_numa._cluster.model.nodes import ClusterNode, gpu_vendor, read_nodes
from nemo_numa._cluster.names import Object, Scheduler, kind_of
from nemo_numa._cluster.schedulers import PROFILES
from nemo_numa._cluster.settings import InstallSettings
from nemo_numa._cluster.setup import manifests
from nemo_numa._cluster.setup.changes import Changes, label_of
from nemo_numa._cluster.setup.components import find_foreign_exporter, find_scheduler, helm_release_of
from nemo_numa._cluster.setup.runtime import clone_runtime
from nemo_numa._notices import some
from nemo_numa._rank.errors import InputError

_STRICT_LEVELS = ("baseline", "restricted")  # Of Pod Security.
_GIVEN_FLAGS = "nemoNumaFlags"  # Among the values of the scheduler's release, where the chart ignores it.
_ADOPT = "keep that installation: cluster render shows the settings that it needs, and --runtime-only clones a runtime"


def _not_ours(what: str, remedy: str) -> InputError:
    return InputError("not-ours", f"{what} exists, and nemo-numa did not make it", remedy)


def _add_manifest(changes: Changes, cluster: ClusterApi, manifest: Object, scheduler: Scheduler) -> None:
    metadata = manifest["metadata"]
    existing = cluster.get(kind_of(manifest), metadata["name"], metadata.get("namespace", ""))
    if existing and not scheduler.owns(existing):
        raise _not_ours(label_of(manifest), "rename or delete it")
    changes.add(f"{'update' if existing else 'create'} {label_of(manifest)}", partial(cluster.apply, manifest))


def _our_releases(helm: Helm, settings: InstallSettings) -> set[str]:
    """The names of our Helm releases that are installed already. Raises if another installation is in the way."""
    ours = helm.releases(selector=settings.scheduler.selector)
    for release in ours:
        if release["namespace"] != settings.namespace:
            cause = f"{settings.scheduler.value} is installed in the namespace {release['namespace']}"
            raise InputError("already-installed", cause, "pass that as --namespace, or uninstall first")
    installed = {release["name"] for release in ours}
    for release in helm.releases(settings.namespace):
        if release["name"] in PROFILES[settings.scheduler].release_names and release["name"] not in installed:
            raise _not_ours(f"the Helm release {settings.namespace}/{release['name']}", _ADOPT)
    return installed


def _add_namespace(changes: Changes, cluster: ClusterApi, settings: InstallSettings, runs_our_exporter: bool) -> None:
    existing = cluster.get(names.NAMESPACE, settings.namespace)
    if existing is None:
        changes.add(f"create Namespace {settings.namespace}", partial(cluster.create, manifests.namespace(settings)))
    elif existing["metadata"].get("deletionTimestamp"):
        raise InputError("api-error", f"the namespace {settings.namespace} is being deleted", "wait until it is gone")
    elif (
        runs_our_exporter and existing["metadata"].get("labels", {}).get(manifests.POD_SECURITY_LABEL) in _STRICT_LEVELS
    ):
        cause = f"Pod Security in {settings.namespace} would refuse the exporter's hostPath volumes"
        raise InputError("pod-security", cause, "give --namespace a new name, and install makes a namespace that works")


def _selects(selector: dict[str, str], node: ClusterNode) -> bool:
    return selector.items() <= (node.labels or {}).items()


def _check_selectors(changes: Changes, nodes: list[ClusterNode], settings: InstallSettings) -> None:
    """Warn if the exporter would miss a GPU node, or the scheduler would have no node to run on."""
    missed = [node.name for node in nodes if node.gpus and not _selects(settings.gpu_node_selector, node)]
    remedy = "correct the selector, or label the nodes"
    if missed:
        changes.warn("gpu-nodes-missed", f"--gpu-node-selector misses these GPU nodes: {some(missed)}", remedy)
    if settings.infra_node_selector and not any(_selects(settings.infra_node_selector, node) for node in nodes):
        changes.warn("no-infra-node", "--infra-node-selector matches no node", remedy)


def _refuse_forgotten_flags(helm: Helm, settings: InstallSettings) -> None:
    """Each run sets all values anew, so a flag that is left out would reset a part of a working installation."""
    earlier = helm.values(settings.scheduler.value, settings.namespace).get(_GIVEN_FLAGS, ())
    if forgotten := [flag for flag in earlier if flag not in settings.flags]:
        cause = f"{settings.scheduler.value} was installed with {', '.join(forgotten)}, which this command would reset"
        raise InputError("flags-forgotten", cause, "give those flags as before, or add --reset to take the defaults")


def add_components(changes: Changes, cluster: ClusterApi, helm: Helm, settings: InstallSettings, reset: bool) -> None:
    """Plan the namespace, the Helm releases and the exporter's own objects."""
    scheduler = settings.scheduler
    profile = PROFILES[scheduler]
    version = cluster.version()
    nodes = read_nodes(cluster.list(names.NODE))
    installed = _our_releases(helm, settings)
    if scheduler.value in installed and not reset:
        _refuse_forgotten_flags(helm, settings)
    given_flags = settings.flags
    settings = settings.for_gpus_of(gpu_vendor(nodes))
    if scheduler.value not in installed and (running := find_scheduler(cluster, scheduler)):
        raise _not_ours(label_of(running), _ADOPT)

    # Two exporters would overwrite each other's objects.
    foreign_exporter = find_foreign_exporter(cluster, scheduler, installed)
    if foreign_exporter:
        cause = f"{label_of(foreign_exporter)} publishes the topology already, so no second one is added"
        changes.warn("exporter-exists", cause, "check it with nemo-numa cluster doctor")
    else:
        _check_selectors(changes, nodes, settings)
    runs_our_exporter = not foreign_exporter or profile.exporter_release in installed
    if runs_our_exporter:
        kubelets = [node.kubelet_version for node in nodes if _selects(settings.gpu_node_selector, node)]
        settings = profile.for_kubelets(settings, [*kubelets, version])

    _add_namespace(changes, cluster, settings, runs_our_exporter)
    crd = cluster.get(names.CRD, scheduler.topology_kind.crd)
    # Helm deletes a CRD that drops out of a release, and refuses one that belongs to another.
    create_crd = crd is None or helm_release_of(crd) == (profile.exporter_release, settings.namespace)
    for release in profile.releases(settings, version, create_crd=create_crd):
        if release.name == scheduler.value:
            release = replace(release, values={**release.values, _GIVEN_FLAGS: given_flags})
        if runs_our_exporter or release.name != profile.exporter_release:
            verb = "upgrade" if release.name in installed else "install"
            action = partial(helm.install, release, settings.namespace, scheduler.selector)
            changes.add(f"{verb} Helm release {settings.namespace}/{release.name} from {release.chart}", action)
    exporter = profile.exporter_manifests(settings)
    if not foreign_exporter:
        for manifest in exporter:
            _add_manifest(changes, cluster, manifest, scheduler)
        if profile.default_exporter_warning and not settings.exporter_image:
            changes.warnings.append(profile.default_exporter_warning)
    _revoke_other_grants(changes, cluster, scheduler, exporter)


def _revoke_other_grants(changes: Changes, cluster: ClusterApi, scheduler: Scheduler, wanted: list[Object]) -> None:
    """An upgrade takes back the permissions that the installation no longer needs."""
    for kind in (names.CLUSTER_ROLE_BINDING, names.CLUSTER_ROLE):
        for found in cluster.list(kind, labels=scheduler.selector):
            if label_of(found) not in map(label_of, wanted):
                changes.add(f"delete {label_of(found)}", partial(cluster.delete, kind, found["metadata"]["name"]))


def add_runtimes(changes: Changes, cluster: ClusterApi, settings: InstallSettings, references: list[str]) -> None:
    """Plan a clone of each training runtime that the user named."""
    scheduler = settings.scheduler
    for reference in dict.fromkeys(references):
        clone = clone_runtime(cluster, reference, scheduler, settings.policy)
        _add_manifest(changes, cluster, clone, scheduler)
        cluster.apply(clone, dryRun="All")  # A name that became too long must fail before anything is installed.
        gang_policies = set(clone["spec"].get("podGroupPolicy", {}))
        if not gang_policies.issubset(PROFILES[scheduler].pod_group_policies):
            cause = f"{scheduler.value} would ignore the podGroupPolicy of {reference}, so half a job could hold GPUs"
            remedy = "clone a runtime with no podGroupPolicy, or use the policy volcano with --scheduler volcano"
            raise InputError("gang-ignored", cause, remedy)
