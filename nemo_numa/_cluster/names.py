"""The names that Kubernetes, the upstream projects and this package agree on."""

import re
from dataclasses import dataclass
from enum import Enum
from typing import Any
from urllib.parse import quote

Object = dict[str, Any]  # A Kubernetes object, or a part of one, as plain JSON values.

VOLCANO_POLICY_ANNOTATION = "volcano.sh/numa-topology-policy"
# In a training runtime, the name of the replicated job that holds the ranks, and of its container.
TRAINER_JOB = "node"

# Every object that we create carries this label. An object without the label is never changed or removed.
OWNER_LABEL = "nemo-numa/part-of"


class Policy(str, Enum):
    """The kubelet's topology manager policies."""

    NONE = "none"
    BEST_EFFORT = "best-effort"
    RESTRICTED = "restricted"
    SINGLE_NUMA_NODE = "single-numa-node"

    @property
    def can_refuse(self) -> bool:
        """Whether the kubelet refuses a pod that it cannot align."""
        return self in (Policy.RESTRICTED, Policy.SINGLE_NUMA_NODE)


def api_root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def minor_of(version: str) -> int | None:
    """The minor version. It is 34 both for a cluster's v1.34.3-eks-1 and for a scheduler's v0.34.7."""
    match = re.match(r"v?[01]\.(\d{1,3})(?!\d)", version, re.ASCII)
    return int(match[1]) if match else None


@dataclass(frozen=True)
class ApiKind:
    """A resource type of the API."""

    name: str
    api_version: str
    plural: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def crd(self) -> str:
        return f"{self.plural}.{self.group}"

    def path(self, name: str = "", namespace: str = "") -> str:
        path = api_root(self.api_version)
        if namespace:
            path += f"/namespaces/{quote(namespace, safe='')}"
        path += f"/{self.plural}"
        if name:
            path += f"/{quote(name, safe='')}"
        return path

    def new(self, name: str, namespace: str = "", *, labels: dict[str, str], **body: object) -> Object:
        """A manifest of this kind. `body` holds the fields beside `metadata`, such as `spec`."""
        metadata: Object = {"name": name}
        if namespace:
            metadata["namespace"] = namespace
        metadata["labels"] = dict(labels)
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata, **body}


def kind_of(manifest: Object) -> ApiKind:
    """The kind of a manifest that this package wrote. The plural of each such kind just adds an s."""
    return ApiKind(manifest["kind"], manifest["apiVersion"], manifest["kind"].lower() + "s")


NODE = ApiKind("Node", "v1", "nodes")
POD = ApiKind("Pod", "v1", "pods")
NAMESPACE = ApiKind("Namespace", "v1", "namespaces")
CONFIG_MAP = ApiKind("ConfigMap", "v1", "configmaps")
SERVICE_ACCOUNT = ApiKind("ServiceAccount", "v1", "serviceaccounts")
DAEMON_SET = ApiKind("DaemonSet", "apps/v1", "daemonsets")
DEPLOYMENT = ApiKind("Deployment", "apps/v1", "deployments")
CLUSTER_ROLE = ApiKind("ClusterRole", "rbac.authorization.k8s.io/v1", "clusterroles")
CLUSTER_ROLE_BINDING = ApiKind("ClusterRoleBinding", "rbac.authorization.k8s.io/v1", "clusterrolebindings")
CRD = ApiKind("CustomResourceDefinition", "apiextensions.k8s.io/v1", "customresourcedefinitions")
NRT = ApiKind("NodeResourceTopology", "topology.node.k8s.io/v1alpha2", "noderesourcetopologies")
NUMATOPOLOGY = ApiKind("Numatopology", "nodeinfo.volcano.sh/v1alpha1", "numatopologies")
TRAIN_JOB = ApiKind("TrainJob", "trainer.kubeflow.org/v1alpha1", "trainjobs")
CLUSTER_RUNTIME = ApiKind("ClusterTrainingRuntime", "trainer.kubeflow.org/v1alpha1", "clustertrainingruntimes")
NAMESPACED_RUNTIME = ApiKind("TrainingRuntime", "trainer.kubeflow.org/v1alpha1", "trainingruntimes")


class Scheduler(str, Enum):
    """The value is what a pod puts in `schedulerName`. The package `schedulers` has all other facts."""

    NUMA = "numa-scheduler"
    VOLCANO = "volcano"

    @property
    def topology_kind(self) -> ApiKind:
        return NRT if self is Scheduler.NUMA else NUMATOPOLOGY

    @property
    def install_command(self) -> str:
        if self is DEFAULT_SCHEDULER:
            return "nemo-numa cluster install"
        return f"nemo-numa cluster install --scheduler {self.value}"

    @property
    def labels(self) -> dict[str, str]:
        return {OWNER_LABEL: self.value}

    @property
    def selector(self) -> str:
        return f"{OWNER_LABEL}={self.value}"

    def owns(self, found: Object) -> bool:
        """Whether `cluster install` made this object for this scheduler."""
        return bool((found["metadata"].get("labels") or {}).get(OWNER_LABEL) == self.value)


DEFAULT_SCHEDULER = Scheduler.NUMA
