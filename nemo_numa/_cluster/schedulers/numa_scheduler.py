"""The profile of numa-scheduler, which is the kube-scheduler of the project scheduler-plugins.

Its exporter is the topology updater of Node Feature Discovery (NFD).
"""

from dataclasses import replace

from nemo_numa._cluster.admission import topology_match
from nemo_numa._cluster.admission.topology_match import Strategy
from nemo_numa._cluster.helm.charts import Chart, Release, custom_chart, scheduler_chart
from nemo_numa._cluster.names import Object, Policy, Scheduler, minor_of
from nemo_numa._cluster.schedulers.profile import ANY_TAINT, Profile
from nemo_numa._cluster.settings import InstallSettings
from nemo_numa._rank.errors import InputError

_NAME = Scheduler.NUMA.value
_PLUGIN = "NodeResourceTopologyMatch"
_CHART = Chart("scheduler-plugins", repository="https://scheduler-plugins.sigs.k8s.io")
_NFD_RELEASE = "numa-topology"
_NFD_CHART = Chart("oci://registry.k8s.io/nfd/charts/node-feature-discovery", "0.19.0")
_KUBEADM_CONFIG = "/var/lib/kubelet/config.yaml"
# scheduler-plugins 0.N is kube-scheduler 1.N with more plugins.
_VERSIONS = {30: "0.30.12", 31: "0.31.8", 32: "0.32.7", 33: "0.33.5", 34: "0.34.7"}
NEWEST_KUBERNETES = f"1.{max(_VERSIONS)}"


class NumaScheduler(Profile):
    title = _NAME
    plugin = _PLUGIN

    default_namespace = "numa-scheduler"
    release_names = (_NFD_RELEASE, _NAME)
    exporter_release = _NFD_RELEASE
    follows_kubernetes_version = True
    kubelet_scope = "pod"
    runtime_suffix = "-numa-scheduler"

    deployment_selector = "component=scheduler"
    deployment_name = _NAME
    exporter_pod_label = ("role", "topology-updater")

    filtering_policies = (Policy.SINGLE_NUMA_NODE,)
    why_no_gpus = "the zones list no GPUs (restart the topology updater)"

    rejection = staticmethod(topology_match.rejection)
    scores = staticmethod(topology_match.scores)

    def releases(self, settings: InstallSettings, kubernetes_version: str, *, create_crd: bool = True) -> list[Release]:
        chart = scheduler_chart(settings, _CHART, lambda: _version_for(kubernetes_version))
        nfd_chart = _NFD_CHART
        if settings.nfd_chart:
            nfd_chart = custom_chart(settings.nfd_chart, lambda: _NFD_CHART.version, "--nfd-chart")
        return [  # The scheduler can't start before NFD's CRD is there.
            Release(_NFD_RELEASE, nfd_chart, _nfd_values(settings, create_crd)),
            Release(_NAME, chart, _scheduler_values(settings)),
        ]

    def for_kubelets(self, settings: InstallSettings, versions: list[str]) -> InstallSettings:
        old = [version for version in versions if _must_read_file(version)]
        if settings.kubelet_config or not old:
            return settings
        # A suffix, as in v1.32.9-eks-1 or v1.32.9+k3s1, marks a distribution with a layout of its own.
        if vendors := [version for version in old if "-" in version or "+" in version]:
            cause = f"the topology updater must read the configuration file of kubelet {vendors[0]}"
            raise InputError("invalid-option", cause, "add --kubelet-config, with the path in the kubelet's --config")
        return replace(settings, kubelet_config=_KUBEADM_CONFIG)

    def exporter_obstacle(self, kubelet_versions: list[str]) -> str | None:
        if any(map(_must_read_file, kubelet_versions)):
            return f"before kubelet 1.33 the updater reads --kubelet-config, which is {_KUBEADM_CONFIG} by default"
        return None


def _must_read_file(kubelet_version: str) -> bool:
    """Whether the updater has to take the kubelet's policy from the kubelet's file, rather than ask for it.

    Kubelets before 1.33 answer only a caller with the permission nodes/proxy, which also allows exec in any pod.
    """
    minor = minor_of(kubelet_version)
    return minor is not None and minor < 33


def _version_for(kubernetes_version: str) -> str:
    """The newest scheduler-plugins release that may run on this version of Kubernetes."""
    minor = minor_of(kubernetes_version)
    if minor is not None:
        # Kubernetes allows a scheduler one minor version behind its API server, and none ahead.
        for allowed in (minor, minor - 1):
            if allowed in _VERSIONS:
                return _VERSIONS[allowed]
    known = f"1.{min(_VERSIONS)} to 1.{max(_VERSIONS) + 1}"
    cause = f"no scheduler-plugins release is known for Kubernetes {kubernetes_version!r}, only for {known}"
    raise InputError("unsupported-version", cause, "name a release with --chart-version")


def _nfd_values(settings: InstallSettings, create_crd: bool) -> Object:
    values: Object = {}
    if image := settings.exporter_image:
        values["image"] = {"repository": f"{image.registry}/{image.repository}", "tag": image.tag}
    updater = {
        "enable": True,
        "createCRDs": create_crd,
        "updateInterval": "15s",
        "nodeSelector": settings.gpu_node_selector,
        "tolerations": ANY_TAINT,
    }
    if settings.kubelet_config:
        updater["kubeletConfigPath"] = settings.kubelet_config
    return values | {
        # Node labelling stays with whoever does it already, usually the GPU Operator's own NFD.
        "master": {"enable": False},
        "worker": {"enable": False},
        "gc": {"enable": False},
        "postDeleteCleanup": False,  # The clean-up would remove the other NFD's labels from the nodes.
        "topologyUpdater": updater,
    }


def _scheduler_values(settings: InstallSettings) -> Object:
    scheduler: Object = {"name": _NAME}
    if settings.scheduler_image:
        scheduler["image"] = str(settings.scheduler_image)
    scheduler |= {
        "command": ["/bin/kube-scheduler", "--v=3"],  # At this level the plugin logs its verdicts, for `verify`.
        "replicaCount": 1,
        "leaderElect": False,
        "nodeSelector": settings.infra_node_selector,
        "tolerations": list(settings.infra_toleration),
    }
    return {
        "scheduler": scheduler,
        "controller": {"replicaCount": 0},  # Only other plugins need the controller.
        # The chart disables PrioritySort by default, and a scheduler without a queue sort exits.
        "plugins": {"enabled": [_PLUGIN], "disabled": []},
        "pluginConfig": [{"name": _PLUGIN, "args": {"scoringStrategy": {"type": Strategy.MOST_ALLOCATED.value}}}],
    }
