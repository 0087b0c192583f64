"""The monitor as a DaemonSet, with its namespace, its NetworkPolicy and a PodMonitor for Prometheus."""

import shlex
from collections.abc import Sequence
from enum import Enum
from pathlib import Path

from nemo_numa._cluster import gpus
from nemo_numa._cluster.names import DAEMON_SET, NAMESPACE, ApiKind, Object
from nemo_numa._cluster.yaml_text import to_yaml
from nemo_numa._commands.monitor import DEFAULT_ADDRESS, PORT, STATE_FOLDER
from nemo_numa._commands.site import NAME, Installation, Step, capabilities
from nemo_numa._rank.errors import InputError
from nemo_numa._rank.version import VERSION

PLACEHOLDER_IMAGE = f"registry.example.com/{NAME}:{VERSION}"
_LABELS = {"app.kubernetes.io/name": NAME}
_CONTAINER = "monitor"
_NETWORK_POLICY = ApiKind("NetworkPolicy", "networking.k8s.io/v1", "networkpolicies")
_POD_MONITOR = ApiKind("PodMonitor", "monitoring.coreos.com/v1", "podmonitors")
_HEADER = "# Written by `nemo-numa site kubernetes`.\n"


class DriverAccess(str, Enum):
    """How the monitor's pod reaches the GPU driver."""

    NVIDIA = "nvidia"  # Through the RuntimeClass `nvidia`.
    NVIDIA_NRI = "nvidia-nri"  # Through the GPU Operator's NRI plugin. That mode has no RuntimeClass.
    AMD = "amd"


def kubernetes_installation(
    folder: Path,
    *,
    image: str,
    driver: DriverAccess,
    binds: bool,
    namespaces: Sequence[str],
    prometheus_namespaces: Sequence[str],
) -> Installation:
    if not (image.isprintable() and image.split() == [image]) or image.startswith("-"):
        raise InputError("invalid-option", f"--image is {image!r}", f"give a name such as {PLACEHOLDER_IMAGE}")
    arguments = [f"--listen=0.0.0.0:{PORT}" if prometheus_namespaces else f"--listen={DEFAULT_ADDRESS}"]
    if binds:
        arguments += ["--bind", *(f"--namespace={name}" for name in namespaces)]
    # The other levels of pod security forbid hostPID.
    namespace = NAMESPACE.new(NAME, labels={"pod-security.kubernetes.io/enforce": "privileged"})
    daemon_set = _daemon_set(_container(image, arguments, driver, binds), driver, binds)
    files = {"monitor.yaml": _HEADER + to_yaml(namespace, _network_policy(prometheus_namespaces), daemon_set)}

    manifest = shlex.quote(str(folder / "monitor.yaml"))
    steps = [_image_step(image), *_driver_steps(driver), Step("Start it:", (f"kubectl apply -f {manifest}",))]
    if prometheus_namespaces:
        files["podmonitor.yaml"] = _HEADER + to_yaml(_pod_monitor())
        text = "With the Prometheus Operator, add the labels that your podMonitorSelector asks for, and then:"
        steps.append(Step(text, (f"kubectl apply -f {shlex.quote(str(folder / 'podmonitor.yaml'))}",)))
    else:
        steps.append(Step("Nothing can reach its metrics. To let Prometheus in, add --prometheus-namespace."))
    steps.append(Step("Read its log:", (f"kubectl logs --namespace {NAME} daemonset/{NAME}",)))
    return Installation(files, steps, [Step("Running pods get their CPUs back:", (f"kubectl delete -f {manifest}",))])


def _image_step(image: str) -> Step:
    if image == PLACEHOLDER_IMAGE:
        return Step(
            "Choose a name for the image in your registry, and run this command again with --force --image NAME."
        )
    name = shlex.quote(image)
    commands = (f"docker build -f recipes/monitor/Dockerfile -t {name} .", f"docker push {name}")
    return Step("Build the image, in the nemo_numa checkout:", commands)


def _driver_steps(driver: DriverAccess) -> list[Step]:
    if driver is DriverAccess.NVIDIA:
        text = "If this finds nothing, run this command again with --force --driver nvidia-nri:"
        return [Step(text, ("kubectl get runtimeclass nvidia",))]
    if driver is DriverAccess.NVIDIA_NRI:
        return [Step(f"Add {NAME} to NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES in the GPU Operator's toolkit.env.")]
    return []


def _host_folders(binds: bool) -> list[tuple[str, str, bool]]:
    """The name of each volume, its path on the host and in the pod, and whether it is read-only."""
    # Only the names in /var/log/pods are read. They give the namespace and the name of each pod's UID.
    folders = [("pod-logs", "/var/log/pods", True)]
    if binds:
        folders += [("cpusets", "/sys/fs/cgroup", True), ("state", STATE_FOLDER, False)]
    return folders


def _container(image: str, arguments: list[str], driver: DriverAccess, binds: bool) -> Object:
    security: Object = {"runAsUser": 0, "readOnlyRootFilesystem": True}  # No other user gets capabilities.
    if driver is DriverAccess.AMD:
        security["privileged"] = True  # The driver describes only those GPUs that the container's cgroup may open.
    else:
        security |= {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"], "add": capabilities(binds=binds)},
            "seccompProfile": {"type": "RuntimeDefault"},
            # The runtime's profile would refuse, and log, each read of a process that has another profile.
            "appArmorProfile": {"type": "Unconfined"},
        }
    # These show every GPU to NVML, and take none from the jobs.
    variables = {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "utility"}
    return {
        "name": _CONTAINER,
        "image": image,
        "args": arguments,
        "env": [{"name": name, "value": value} for name, value in variables.items() if driver is DriverAccess.NVIDIA],
        "ports": [{"name": "metrics", "containerPort": PORT}],
        # There is no CPU limit. A monitor that is throttled while it reads a job's memory would stall that job.
        "resources": {"requests": {"cpu": "20m", "memory": "100Mi"}, "limits": {"memory": "512Mi"}},
        "securityContext": security,
        "volumeMounts": [
            {"name": name, "mountPath": path, "readOnly": read_only} for name, path, read_only in _host_folders(binds)
        ],
    }


def _daemon_set(container: Object, driver: DriverAccess, binds: bool) -> Object:
    vendor = gpus.AMD if driver is DriverAccess.AMD else gpus.NVIDIA
    label, _, value = vendor.node_label.partition("=")
    metadata: Object = {"labels": _LABELS}
    pod: Object = {
        "nodeSelector": {label: value},
        "tolerations": [{"key": vendor.resource, "operator": "Exists", "effect": "NoSchedule"}],
        "hostPID": True,  # The driver lists only the processes that the caller can see.
        "automountServiceAccountToken": False,  # The monitor never calls the API server.
        "containers": [container],
        "volumes": [
            {"name": name, "hostPath": {"path": path, "type": "Directory" if read_only else "DirectoryOrCreate"}}
            for name, path, read_only in _host_folders(binds)
        ],
    }
    if driver is DriverAccess.NVIDIA:
        pod["runtimeClassName"] = "nvidia"
    elif driver is DriverAccess.NVIDIA_NRI:
        metadata["annotations"] = {f"nvidia.cdi.k8s.io/container.{_CONTAINER}": "management.nvidia.com/gpu=all"}
    spec = {"selector": {"matchLabels": _LABELS}, "template": {"metadata": metadata, "spec": pod}}
    return DAEMON_SET.new(NAME, NAME, labels=_LABELS, spec=spec)


def _network_policy(prometheus_namespaces: Sequence[str]) -> Object:
    """The metrics name users, jobs and pods, so only Prometheus may ask for them. The monitor itself calls nobody."""
    ingress = [
        {
            "from": [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}],
            "ports": [{"protocol": "TCP", "port": PORT}],
        }
        for name in prometheus_namespaces
    ]
    spec = {"podSelector": {"matchLabels": _LABELS}, "policyTypes": ["Ingress", "Egress"], "ingress": ingress}
    return _NETWORK_POLICY.new(NAME, NAME, labels=_LABELS, spec=spec)


def _pod_monitor() -> Object:
    endpoint = {
        "port": "metrics",
        "honorLabels": True,  # `pod` and `namespace` must stay those of the GPU process, not become the monitor's.
        "relabelings": [
            {"sourceLabels": ["__meta_kubernetes_pod_node_name"], "targetLabel": "instance"},
            {"replacement": "nemo-numa", "targetLabel": "job"},  # The alerts and the dashboard look for this name.
        ],
    }
    spec = {"selector": {"matchLabels": _LABELS}, "podMetricsEndpoints": [endpoint]}
    return _POD_MONITOR.new(NAME, NAME, labels=_LABELS, spec=spec)
