"""What no chart provides: the namespace, Volcano's exporter and the kubelet's settings."""

from __future__ import annotations

from nemo_numa._cluster.names import (
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    DAEMON_SET,
    NAMESPACE,
    NUMATOPOLOGY,
    SERVICE_ACCOUNT,
    Object,
    Scheduler,
)
from nemo_numa._cluster.setup.settings import Settings
from nemo_numa._cluster.setup.values import ANY_TAINT

# The label on the pods that publish topology objects, in upstream's manifests as in ours.
EXPORTER_POD_LABEL = {Scheduler.NUMA: ("role", "topology-updater"), Scheduler.VOLCANO: ("name", "resource-topology")}
POD_SECURITY_LABEL = "pod-security.kubernetes.io/enforce"

_EXPORTER = "numa-resource-exporter"
_EXPORTER_IMAGE = "docker.io/volcanosh/numatopo:latest"  # Upstream's manifest names no other tag.
_KUBELET = "/var/lib/kubelet"
_KUBE_RESERVED_MIB, _SYSTEM_RESERVED_MIB, _EVICTION_MIB = 2048, 1024, 100


def namespace(settings: Settings) -> Object:
    # The exporters mount the kubelet's folder, which no lower level of Pod Security allows.
    return NAMESPACE.new(settings.namespace, labels={**settings.scheduler.labels, POD_SECURITY_LABEL: "privileged"})


def _exporter_pod(settings: Settings) -> Object:
    arguments = [
        f"--kubelet-conf={_KUBELET}/config.yaml",
        f"--cpu-manager-state={_KUBELET}/cpu_manager_state",
        "--device-path=/host/system",
    ]
    if settings.volcano_gpus:  # Other builds exit on this flag.
        arguments.append(f"--device-plugin-checkpoint={_KUBELET}/device-plugins/kubelet_internal_checkpoint")
    # The kubelet's folder keeps its path, so that builds which use its pod-resources socket find it without a flag.
    mounts = {"kubelet": (_KUBELET, _KUBELET), "system": ("/sys/devices/system", "/host/system")}
    container = {
        "name": "exporter",
        "image": str(settings.exporter_image or _EXPORTER_IMAGE),
        "args": arguments,
        "env": [{"name": "MY_NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "volumeMounts": [{"name": name, "mountPath": inside, "readOnly": True} for name, (_, inside) in mounts.items()],
    }
    return {
        "serviceAccountName": _EXPORTER,
        "nodeSelector": settings.gpu_selector,
        "tolerations": ANY_TAINT,
        "containers": [container],
        "volumes": [{"name": name, "hostPath": {"path": outside}} for name, (outside, _) in mounts.items()],
    }


def volcano_exporter(settings: Settings) -> list[Object]:
    labels = Scheduler.VOLCANO.labels
    pod_labels = dict([EXPORTER_POD_LABEL[Scheduler.VOLCANO]])
    rule = {
        "apiGroups": [NUMATOPOLOGY.api_version.partition("/")[0]],
        "resources": [NUMATOPOLOGY.plural],
        "verbs": ["get", "list", "watch", "create", "update", "patch"],
    }
    template = {"metadata": {"labels": pod_labels}, "spec": _exporter_pod(settings)}
    return [
        SERVICE_ACCOUNT.new(_EXPORTER, settings.namespace, labels=labels),
        CLUSTER_ROLE.new(_EXPORTER, labels=labels, rules=[rule]),
        CLUSTER_ROLE_BINDING.new(
            _EXPORTER,
            labels=labels,
            roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": CLUSTER_ROLE.name, "name": _EXPORTER},
            subjects=[{"kind": SERVICE_ACCOUNT.name, "name": _EXPORTER, "namespace": settings.namespace}],
        ),
        DAEMON_SET.new(
            _EXPORTER,
            settings.namespace,
            labels=labels,
            spec={"selector": {"matchLabels": pod_labels}, "template": template},
        ),
    ]


def kubelet_settings(settings: Settings) -> Object:
    reserved = _KUBE_RESERVED_MIB + _SYSTEM_RESERVED_MIB + _EVICTION_MIB
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "topologyManagerPolicy": settings.policy.value,
        # Volcano checks container by container, whatever the kubelet does.
        "topologyManagerScope": "pod" if settings.scheduler is Scheduler.NUMA else "container",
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
