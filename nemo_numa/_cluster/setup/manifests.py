"""The two manifests that no chart provides: the namespace, and the kubelet's settings."""

from nemo_numa._cluster.names import NAMESPACE, Object, Policy, Scheduler
from nemo_numa._cluster.schedulers import PROFILES
from nemo_numa._cluster.settings import InstallSettings
from nemo_numa._rank.errors import Notice

POD_SECURITY_LABEL = "pod-security.kubernetes.io/enforce"
_KUBE_RESERVED_MIB = 2048
_SYSTEM_RESERVED_MIB = 1024
_EVICTION_MIB = 100

MOST_NUMA_NODES = 8  # The kubelet's topology manager accepts no more by default.
MANY_NUMA_NODES = Notice(
    "many-numa-nodes",
    f"with a topologyManagerPolicy, a kubelet won't start on over {MOST_NUMA_NODES} NUMA nodes (GB200 has 34) "
    "unless max-allowable-numa-nodes is raised",
    "keep the policy none on such hosts, or raise that option in topologyManagerPolicyOptions "
    "(Kubernetes 1.31 or later); "
    "the work of admitting a pod doubles with each NUMA node, and has been reported to hang on GB200",
)


def namespace(settings: InstallSettings) -> Object:
    # The exporters mount the kubelet's folder, which no lower level of Pod Security allows.
    return NAMESPACE.new(settings.namespace, labels={**settings.scheduler.labels, POD_SECURITY_LABEL: "privileged"})


def kubelet_settings(scheduler: Scheduler, policy: Policy) -> Object:
    # The kubelet won't start unless reservedMemory equals this sum: 2048 + 1024 + 100 = 3172 MiB.
    reserved = _KUBE_RESERVED_MIB + _SYSTEM_RESERVED_MIB + _EVICTION_MIB
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "topologyManagerPolicy": policy.value,
        "topologyManagerScope": PROFILES[scheduler].kubelet_scope,
        "cpuManagerPolicy": "static",
        "memoryManagerPolicy": "Static",
        "kubeReserved": {"cpu": "1", "memory": f"{_KUBE_RESERVED_MIB}Mi"},
        "systemReserved": {"cpu": "1", "memory": f"{_SYSTEM_RESERVED_MIB}Mi"},
        # Naming one threshold switches the others off, so the kubelet's defaults are all named.
        "evictionHard": {
            "memory.available": f"{_EVICTION_MIB}Mi",
            "nodefs.available": "10%",
            "nodefs.inodesFree": "5%",
            "imagefs.available": "15%",
            "imagefs.inodesFree": "5%",
        },
        "reservedMemory": [{"numaNode": 0, "limits": {"memory": f"{reserved}Mi"}}],
    }
