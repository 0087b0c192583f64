"""Making the pods of `cluster verify`, running one, and reading what became of it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources

from nemo_numa._cluster.api import ApiError, ClusterApi
from nemo_numa._cluster.names import POD, Object, Policy, Scheduler
from nemo_numa._cluster.schedulers import PROFILES
from nemo_numa._submit.archive import CARRIED_PACKAGE, python_arguments_with_zip

DEFAULT_IMAGE = "python:3.12-slim"
_POLL_SECONDS = 0.5
_WONT_START = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")
_UNPRIVILEGED = {
    "runAsNonRoot": True,
    "runAsUser": 65534,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def probe_command(scope: str) -> list[str]:
    """The probe, packed into a container's command. The image needs only Python, and its disk may be read-only.

    `scope` is `host` for all GPUs on the bus, or `own` for those that the container was given.
    """
    source = (resources.files("nemo_numa._cluster.verify") / "probe.py").read_text(encoding="utf-8")
    carried = source.replace("nemo_numa._rank", CARRIED_PACKAGE)
    return ["python3", "-I", *python_arguments_with_zip("exec(sys.argv.pop()); main()"), "/", scope, carried]


@dataclass(frozen=True)
class PodMaker:
    namespace: str
    scheduler: Scheduler
    image: str
    runtime_class: str | None
    gpu_resource: str
    lifetime: int  # After this many seconds Kubernetes ends the pod, even if `verify` was killed.

    def _pod(self, name: str, scope: str, resources: Object, **spec: object) -> Object:
        container = {
            "name": "probe",
            "image": self.image,
            "command": probe_command(scope),
            "resources": resources,
            "securityContext": _UNPRIVILEGED,
        }
        common = {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": self.lifetime,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
            "containers": [container],
            **({"runtimeClassName": self.runtime_class} if self.runtime_class else {}),
        }
        return POD.new(name, self.namespace, labels={}, spec={**common, **spec})

    def probe(self, name: str, node: str) -> Object:
        """A pod that looks at the host. It takes no GPU and needs no scheduler, so it runs on a full node too."""
        return self._pod(name, "host", {"requests": {"cpu": "10m", "memory": "64Mi"}}, nodeName=node)

    def job(self, name: str, node: str, policy: Policy, gpus: int, *, guaranteed: bool) -> Object:
        """A pod with GPUs that goes through the scheduler, and may only go to this node."""
        amounts = {self.gpu_resource: str(gpus), "cpu": "2", "memory": "512Mi"}
        resources = {"requests": amounts, "limits": amounts if guaranteed else {self.gpu_resource: str(gpus)}}
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
        pod = self._pod(name, "own", resources, schedulerName=self.scheduler.value, affinity=affinity)
        if annotations := PROFILES[self.scheduler].pod_annotations(policy):
            pod["metadata"]["annotations"] = annotations
        return pod


@dataclass(frozen=True)
class PodState:
    """A pod as the API server last showed it, and the pod's log."""

    pod: Object
    log: str = ""

    @property
    def held(self) -> str:
        """The scheduler's reason for leaving the pod Pending, or an empty text."""
        for condition in self.pod["status"].get("conditions", ()):
            if condition["type"] == "PodScheduled" and condition["status"] != "True":
                return str(condition.get("message") or condition.get("reason", ""))
        return ""

    @property
    def container_state(self) -> Object:
        """It has one of the keys waiting, running and terminated, or none before the kubelet has seen the pod."""
        containers = self.pod["status"].get("containerStatuses")
        return containers[0].get("state", {}) if containers else {}

    @property
    def ended(self) -> bool:
        waits_for = self.container_state.get("waiting", {}).get("reason")
        return self.pod["status"]["phase"] in ("Succeeded", "Failed") or waits_for in _WONT_START

    @property
    def explanation(self) -> str:
        """Why the pod printed no result."""
        verb = "is" if self.ended else "is still"
        parts = [f"the pod {verb} {self.pod['status']['phase']}", self.held]
        for source in (self.pod["status"], *self.container_state.values()):
            parts += [source.get("reason"), source.get("message")]
        if not (self.pod["spec"].get("nodeName") or self.held):
            parts.append(f"{self.pod['spec']['schedulerName']} has not looked at it")
        parts += self.log.strip().splitlines()[-1:]
        return ": ".join(filter(None, parts))[:600]


def _log(cluster: ClusterApi, name: str, namespace: str) -> str:
    try:
        return cluster.pod_log(name, namespace, limitBytes=1 << 20)
    except ApiError as error:
        return f"no log ({error.cause})"


def run_pod(cluster: ClusterApi, manifest: Object, deadline: float, settled: Callable[[PodState], bool]) -> PodState:
    """Create the pod, wait, and delete the pod. The wait ends with the pod, at `deadline`, or once `settled`."""
    name, namespace = manifest["metadata"]["name"], manifest["metadata"]["namespace"]
    outcome = PodState(cluster.create(manifest))
    while not (outcome.ended or settled(outcome)) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        outcome = PodState(cluster.request("GET", POD.path(name, namespace)))
    log = _log(cluster, name, namespace) if "terminated" in outcome.container_state else ""
    cluster.delete(POD, name, namespace)
    return PodState(outcome.pod, log)
