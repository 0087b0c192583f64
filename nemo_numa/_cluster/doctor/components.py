"""Checks of what is installed: releases, workloads, CRDs and Trainer."""

import re

from nemo_numa._cluster.api import ClusterApi
from nemo_numa._cluster.doctor.findings import Diagnosis
from nemo_numa._cluster.helm.program import Helm
from nemo_numa._cluster.names import CONFIG_MAP, CRD, TRAIN_JOB, Object, Scheduler, minor_of
from nemo_numa._cluster.overrides import SENT_FORM, VERSION_BY_FORM
from nemo_numa._cluster.schedulers import PROFILES
from nemo_numa._cluster.setup.changes import label_of
from nemo_numa._cluster.setup.components import find_exporters, find_scheduler, pod_selector
from nemo_numa._rank.errors import counted


def check_releases(helm: Helm, scheduler: Scheduler) -> Diagnosis:
    names = PROFILES[scheduler].release_names
    found = [release for release in helm.releases() if release["name"] in names]
    detail = ", ".join(f"{one['namespace']}/{one['name']} ({one['chart']}) is {one['status']}" for one in found)
    if any(release["status"] != "deployed" for release in found):
        remedy = f"see helm history; roll a pending release back, and run {scheduler.install_command} again"
        return Diagnosis("FAIL", detail, remedy)
    installed = {release["name"] for release in found}
    if missing := [name for name in names if name not in installed]:
        remedy = f"run {scheduler.install_command}, unless that part is installed another way"
        return Diagnosis("WARN", f"no Helm release {' or '.join(missing)}", remedy)
    return Diagnosis("PASS", detail)


def check_crd(cluster: ClusterApi, scheduler: Scheduler) -> Diagnosis:
    kind = scheduler.topology_kind
    if cluster.serves(kind):
        return Diagnosis("PASS", f"{kind.name} is served as {kind.api_version}")
    detail = f"{kind.crd} is not served as {kind.api_version}"
    return Diagnosis("FAIL", detail, f"run {scheduler.install_command}")


def _describe_pods(workload: Object) -> str:
    return f"kubectl describe pods -n {workload['metadata']['namespace']} -l {pod_selector(workload)}"


def check_exporter(cluster: ClusterApi, scheduler: Scheduler) -> Diagnosis:
    exporters = find_exporters(cluster, scheduler)
    if not exporters:
        return Diagnosis("FAIL", "no DaemonSet publishes the topology", f"run {scheduler.install_command}")
    details = []
    for exporter in exporters:
        ready = exporter.get("status", {}).get("numberReady", 0)
        wanted = exporter.get("status", {}).get("desiredNumberScheduled", 0)
        details.append(f"{label_of(exporter)} has {ready} of {counted(wanted, 'pod')} ready")
        if not wanted:
            return Diagnosis("FAIL", details[-1], "install with a --gpu-node-selector that matches a node")
        if ready < wanted:
            return Diagnosis("FAIL", details[-1], f"see {_describe_pods(exporter)}")
    return Diagnosis("PASS", "; ".join(details))


def _enables_plugin(cluster: ClusterApi, deployment: Object, plugin: str) -> bool:
    """Whether one of the scheduler's ConfigMaps names the plugin, in YAML or JSON, outside a comment."""
    named = re.compile(rf"^[^#\n]*name\"?:\s*\"?{plugin}\b", re.MULTILINE)
    for volume in deployment["spec"]["template"]["spec"].get("volumes", ()):
        if "configMap" in volume:
            found = cluster.get(CONFIG_MAP, volume["configMap"]["name"], deployment["metadata"]["namespace"]) or {}
            if any(map(named.search, found.get("data", {}).values())):
                return True
    return False


def check_scheduler(cluster: ClusterApi, scheduler: Scheduler) -> Diagnosis:
    """Is the scheduler running, with its NUMA plugin on, and in a version that suits the cluster?"""
    profile = PROFILES[scheduler]
    deployment = find_scheduler(cluster, scheduler)
    install = f"run {scheduler.install_command}"
    if deployment is None:
        detail = f"{scheduler.value} is not installed; pods that name it stay Pending without an event"
        return Diagnosis("FAIL", detail, install)
    ready = deployment.get("status", {}).get("readyReplicas", 0)
    wanted = deployment["spec"].get("replicas", 1)
    detail = f"{label_of(deployment)} has {ready} of {counted(wanted, 'pod')} ready"
    if ready < max(wanted, 1):
        return Diagnosis("FAIL", detail, f"see {_describe_pods(deployment)}")
    if not _enables_plugin(cluster, deployment, profile.plugin):
        detail = f"the configuration of {label_of(deployment)} does not enable {profile.plugin}"
        return Diagnosis("FAIL", detail, f"{install}, or take the values from cluster render")
    if profile.follows_kubernetes_version:
        image = deployment["spec"]["template"]["spec"]["containers"][0]["image"]
        without_digest = image.partition("@")[0]
        tag = without_digest.rpartition(":")[2]
        version = cluster.version()
        if minor_of(tag) not in (None, minor_of(version)):
            remedy = f"{install} with the --chart-version of the same minor version, if there is one"
            return Diagnosis("WARN", f"the scheduler is {tag} and Kubernetes is {version}", remedy)
    return Diagnosis("PASS", detail)


def _spec_fields(crd: Object) -> set[str]:
    fields: set[str] = set()
    for version in crd["spec"]["versions"]:
        if version["served"]:
            spec = version["schema"]["openAPIV3Schema"].get("properties", {}).get("spec", {})
            fields.update(spec.get("properties", {}))
    return fields


def check_trainer(cluster: ClusterApi) -> Diagnosis:
    """Does the installed Trainer take the field in which NeMo-Run sends pod settings?"""
    crd = cluster.get(CRD, TRAIN_JOB.crd)
    if crd is None:
        remedy = "install Trainer if you want to use KubeflowExecutor"
        return Diagnosis("SKIP", "Kubeflow Trainer is not installed", remedy)
    fields = _spec_fields(crd)
    form = next((form for form in VERSION_BY_FORM if form in fields), None)
    detail = "Trainer accepts no known pod overrides"
    if form:
        detail = f"Trainer {VERSION_BY_FORM[form]} accepts {form}"
    if form == SENT_FORM:
        return Diagnosis("PASS", f"{detail}, which NeMo-Run sends")
    detail += "; NeMo-Run's podTemplateOverrides, which holds the workdir volume, is silently dropped"
    return Diagnosis("WARN", detail, "submit with nemo_numa.preflight(executor).executor")
