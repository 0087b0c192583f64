"""All that the commands need to know about a scheduler."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from nemo_numa._cluster.admission.alignment import Rejection
from nemo_numa._cluster.admission.topology_match import Strategy
from nemo_numa._cluster.helm.charts import Release
from nemo_numa._cluster.model.nodes import ClusterNode
from nemo_numa._cluster.model.workload import Workload
from nemo_numa._cluster.names import Object, Policy
from nemo_numa._cluster.settings import InstallSettings
from nemo_numa._rank.errors import Notice

# The exporters tolerate every taint, because a GPU node without a topology object would take pods unchecked.
ANY_TAINT = [{"operator": "Exists"}]


class Profile(ABC):
    title: str  # The scheduler's name in a sentence.
    plugin: str  # The name of its NUMA plugin.

    # How the scheduler is installed.
    default_namespace: str
    release_names: tuple[str, ...]
    exporter_release: str | None = None  # The Helm release that holds the exporter, if a chart has one.
    default_exporter_warning: Notice | None = None  # What is amiss unless the user names the exporter's image.
    follows_kubernetes_version = False  # Whether the scheduler's minor version must match the cluster's.
    kubelet_scope: str  # The topologyManagerScope under which the kubelet and the scheduler agree.
    runtime_suffix: str  # What a cloned training runtime's name ends in.
    built_in_objects: tuple[str, ...] = ()  # What the scheduler makes for itself when it starts.

    # How the scheduler is recognised, whoever installed it.
    deployment_selector: str
    deployment_name: str | None = None  # Set if other schedulers match the selector too.
    exporter_pod_label: tuple[str, str]

    # What the scheduler aligns.
    filtering_policies: tuple[Policy, ...]  # The kubelet policies under which the scheduler holds a pod back.
    pod_group_policies: tuple[str, ...] = ()  # The kinds of Trainer's gang scheduling that the scheduler honours.
    aligns_memory = True
    aligns_only_guaranteed = False
    why_no_gpus: str  # The usual reason for a topology object that lists no GPUs.
    cpus_only: tuple[str, str] | None = None  # A problem and its remedy, if the released scheduler aligns no GPUs.
    gpu_exporter_remedy: str | None = None  # Set if a known exporter misreports GPUs.

    # The model of the plugin: why it keeps a pod off a node, and its score for each node that passed, by name.
    rejection: Callable[[Workload, ClusterNode], Rejection | None]
    scores: Callable[[Workload, list[ClusterNode], Strategy], dict[str, int]]

    @abstractmethod
    def releases(self, settings: InstallSettings, kubernetes_version: str, *, create_crd: bool = True) -> list[Release]:
        """The Helm releases, in the order in which they must be installed."""

    def for_kubelets(self, settings: InstallSettings, versions: list[str]) -> InstallSettings:
        """The settings under which the exporter works with kubelets of these versions."""
        return settings

    def exporter_manifests(self, settings: InstallSettings) -> list[Object]:
        """The objects that the topology exporter needs and that no chart provides."""
        return []

    def exporter_obstacle(self, kubelet_versions: list[str]) -> str | None:
        """A hint for the user, if a kubelet of one of these versions is known to keep the exporter from publishing."""
        return None

    def pod_annotations(self, policy: Policy) -> dict[str, str]:
        """What a pod must carry to be aligned on nodes with this policy."""
        return {}
