"""The profile of Volcano with its numa-aware plugin. Its exporter is Volcano's resource-exporter."""

import posixpath

from nemo_numa._cluster import names
from nemo_numa._cluster.admission import numa_aware
from nemo_numa._cluster.helm.charts import Chart, Release, scheduler_chart
from nemo_numa._cluster.names import Object, Policy, Scheduler
from nemo_numa._cluster.schedulers.profile import ANY_TAINT, Profile
from nemo_numa._cluster.settings import Image, InstallSettings
from nemo_numa._cluster.yaml_text import to_yaml
from nemo_numa._rank.errors import InputError, Notice

_NAME = Scheduler.VOLCANO.value
_PLUGIN = "numa-aware"
_CHART = Chart("volcano", "1.15.1", "https://volcano-sh.github.io/helm-charts")
_EXPORTER = "numa-resource-exporter"
_EXPORTER_IMAGE = "docker.io/volcanosh/numatopo:latest"  # Upstream's manifest names no other tag.
_KUBELET = "/var/lib/kubelet"


class Volcano(Profile):
    title = "Volcano"
    plugin = _PLUGIN

    default_namespace = "volcano-system"
    release_names = (_NAME,)
    default_exporter_warning = Notice(
        "image-not-pinned",
        f"{_EXPORTER_IMAGE} is rebuilt twice a day, so nodes that pull it at different times run different builds",
        f"pass --exporter-image {_EXPORTER_IMAGE}@sha256:DIGEST, with the digest in a running pod's imageID",
    )
    kubelet_scope = "container"  # Volcano checks container by container, whatever the kubelet does.
    runtime_suffix = "-numa-volcano"
    built_in_objects = ("Queue default", "Queue root")

    deployment_selector = "app=volcano-scheduler"
    exporter_pod_label = ("name", "resource-topology")

    filtering_policies = (Policy.RESTRICTED, Policy.SINGLE_NUMA_NODE)
    pod_group_policies = ("volcano",)
    aligns_memory = False
    aligns_only_guaranteed = True
    why_no_gpus = "the Numatopology has no gpuDetail (released Volcano aligns CPUs only)"
    cpus_only = (
        "no gpuDetail: released Volcano aligns CPUs only",
        "use numa-scheduler, or install builds of the unmerged GPU support (NVIDIA only) with --volcano-gpus",
    )
    gpu_exporter_remedy = (
        "resource-exporter#12 misnames its GPUs, sees none as taken, and numbers them wrongly: "
        "build a corrected exporter with nemo-numa cluster images --exporter PATH, or use numa-scheduler"
    )

    rejection = staticmethod(numa_aware.rejection)
    scores = staticmethod(numa_aware.scores)

    def releases(self, settings: InstallSettings, kubernetes_version: str, *, create_crd: bool = True) -> list[Release]:
        chart = scheduler_chart(settings, _CHART, lambda: _CHART.version)
        if settings.nfd_chart or settings.kubelet_config:
            raise InputError("invalid-option", "Volcano does not use NFD", "leave out --nfd-chart and --kubelet-config")
        if settings.volcano_gpus and not settings.scheduler_chart:
            cause = "the released chart's CRD drops gpuDetail, so --volcano-gpus would align no GPU"
            remedy = "give --scheduler-chart the chart in the checkout that the images were built from"
            raise InputError("crd-drops-gpus", cause, remedy)
        return [Release(_NAME, chart, _values(settings))]

    def exporter_manifests(self, settings: InstallSettings) -> list[Object]:
        labels = Scheduler.VOLCANO.labels
        rule = {
            "apiGroups": [names.NUMATOPOLOGY.group],
            "resources": [names.NUMATOPOLOGY.plural],
            "verbs": ["get", "list", "watch", "create", "update", "patch"],
        }
        role = {"apiGroup": names.CLUSTER_ROLE.group, "kind": names.CLUSTER_ROLE.name, "name": _EXPORTER}
        account = {"kind": names.SERVICE_ACCOUNT.name, "name": _EXPORTER, "namespace": settings.namespace}
        pod_labels = dict([self.exporter_pod_label])
        daemons = {
            "selector": {"matchLabels": pod_labels},
            "template": {"metadata": {"labels": pod_labels}, "spec": _exporter_pod(settings)},
        }
        return [
            names.SERVICE_ACCOUNT.new(_EXPORTER, settings.namespace, labels=labels),
            names.CLUSTER_ROLE.new(_EXPORTER, labels=labels, rules=[rule]),
            names.CLUSTER_ROLE_BINDING.new(_EXPORTER, labels=labels, roleRef=role, subjects=[account]),
            names.DAEMON_SET.new(_EXPORTER, settings.namespace, labels=labels, spec=daemons),
        ]

    def pod_annotations(self, policy: Policy) -> dict[str, str]:
        return {names.VOLCANO_POLICY_ANNOTATION: policy.value}


def _values(settings: InstallSettings) -> Object:
    # The override replaces the whole configuration, so Volcano's default plugins are named again.
    first_tier = [{"name": "priority"}, {"name": "gang", "enablePreemptable": False}, {"name": "conformance"}]
    second_tier = [
        {"name": "overcommit"},
        {"name": "drf", "enablePreemptable": False},
        {"name": "predicates"},
        {"name": "proportion"},
        {"name": "nodeorder"},
        {"name": "binpack"},
        {"name": _PLUGIN, "arguments": {"weight": 10}},
    ]
    tiers = [{"plugins": first_tier}, {"plugins": second_tier}]
    values: Object = {}
    if settings.scheduler_image:
        values["basic"] = _image_values(settings.scheduler_image)
    values["custom"] = {
        "scheduler_config_override": to_yaml({"actions": "enqueue, allocate, backfill", "tiers": tiers}),
        "scheduler_log_level": 4,  # At this level the plugin logs its hints and scores, for `verify`.
        "default_ns": settings.infra_node_selector,
        "default_tolerations": list(settings.infra_toleration),
    }
    return values


def _image_values(image: Image) -> Object:
    """The chart's values for a custom scheduler image.

    The chart has one registry for all its images. So outside Docker Hub, the other two must lie beside the scheduler's.
    """
    values = {"scheduler_image_name": image.repository, "scheduler_image_tag_version": image.tag}
    if image.registry != "docker.io":
        folder = posixpath.dirname(image.repository)
        values["controller_image_name"] = posixpath.join(folder, "vc-controller-manager")
        values["admission_image_name"] = posixpath.join(folder, "vc-webhook-manager")
        values["image_registry"] = image.registry
        values["image_tag_version"] = image.tag.partition("@")[0]
    return values


def _exporter_pod(settings: InstallSettings) -> Object:
    arguments = [
        f"--kubelet-conf={_KUBELET}/config.yaml",
        f"--cpu-manager-state={_KUBELET}/cpu_manager_state",
        "--device-path=/host/system",
    ]
    if settings.volcano_gpus:  # An exporter without GPU support would exit on this flag.
        arguments.append(f"--device-plugin-checkpoint={_KUBELET}/device-plugins/kubelet_internal_checkpoint")
    container = {
        "name": "exporter",
        "image": str(settings.exporter_image or _EXPORTER_IMAGE),
        "args": arguments,
        "env": [{"name": "MY_NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "volumeMounts": [
            # The path is the same as on the host, so that an exporter finds the pod-resources socket with no flag.
            {"name": "kubelet", "mountPath": _KUBELET, "readOnly": True},
            {"name": "system", "mountPath": "/host/system", "readOnly": True},
        ],
    }
    if not settings.exporter_image:  # For `latest` the default is Always, so any restart could change the build.
        container["imagePullPolicy"] = "IfNotPresent"
    return {
        "serviceAccountName": _EXPORTER,
        "nodeSelector": settings.gpu_node_selector,
        "tolerations": ANY_TAINT,
        "containers": [container],
        "volumes": [
            {"name": "kubelet", "hostPath": {"path": _KUBELET}},
            {"name": "system", "hostPath": {"path": "/sys/devices/system"}},
        ],
    }
