"""What one pod asks for, reduced to the facts that decide where the pod fits."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property

from nemo_numa._cluster.model.constraints import Constraints, Toleration
from nemo_numa._cluster.model.objects import Manifest
from nemo_numa._cluster.model.pod_spec import ContainerSpec, PodTemplate
from nemo_numa._cluster.model.quantity import ONE, Amounts, is_extended, peak, total
from nemo_numa._files.validation import invalid_object

CLAIMS_LEFT_OUT = "devices from resource claims (spec.resourceClaims) are left out of the verdicts"
REQUESTS_NOTHING = "the pod requests nothing"


class ContainerRole(Enum):
    """An init container ends before the next container starts. A sidecar starts like one, but keeps running."""

    INIT = "init container"
    SIDECAR = "sidecar container"
    APP = "container"


@dataclass(frozen=True)
class Container:
    name: str
    role: ContainerRole
    requests: Amounts
    limits: Amounts

    @property
    def guaranteed(self) -> bool:
        """Whether the container has CPU and memory limits, with requests equal to them."""
        return all(0 < self.limits.get(name, 0) == self.requests.get(name) for name in ("cpu", "memory"))


@dataclass(frozen=True)
class Workload:
    containers: tuple[Container, ...]  # In the order in which they start.
    overhead: Amounts = field(default_factory=dict)
    scheduler_name: str | None = None  # None where the input can't say.
    volcano_policy: str = ""
    constraints: Constraints | None = None  # None for a pod that may go to any node.
    warnings: tuple[str, ...] = ()

    @cached_property
    def guaranteed(self) -> bool:
        return bool(self.containers) and all(container.guaranteed for container in self.containers)

    @cached_property
    def qos(self) -> str:
        """The pod's quality-of-service class. Only a Guaranteed pod gets CPUs and memory of its own."""
        if self.guaranteed:
            return "Guaranteed"
        for container in self.containers:
            stated = peak(container.requests, container.limits)
            if stated.get("cpu") or stated.get("memory"):
                return "Burstable"
        return "BestEffort"

    @cached_property
    def requests(self) -> Amounts:
        """What the pod takes from the Node's allocatable."""
        at_peak = running_peak([(container.role, container.requests) for container in self.containers])
        return {name: amount for name, amount in total(at_peak, self.overhead).items() if amount}

    def without(self, resources: Collection[str]) -> Workload:
        """The same pod, for a node on which DRA provides these resources and the kubelet does not count them."""
        containers = []
        for container in self.containers:
            requests = {name: amount for name, amount in container.requests.items() if name not in resources}
            containers.append(replace(container, requests=requests))
        return replace(self, containers=tuple(containers))


def running_peak(containers: list[tuple[ContainerRole, Amounts]]) -> Amounts:
    """The most that the containers hold at once. An init container gives its share back, and the others keep theirs.

    So a sidecar with 1 CPU, an init container with 8 and a container with 4, in that order, peak at 9 CPUs.
    """
    held: Amounts = {}
    most: Amounts = {}
    for role, amounts in containers:
        now = total(held, amounts)
        most = peak(most, now)
        if role is not ContainerRole.INIT:
            held = now
    return most


def single_container(amounts: Amounts) -> Workload:
    """A pod whose limits equal its requests, and which may go to any node."""
    return Workload((Container("main", ContainerRole.APP, amounts, amounts),))


def _container(spec: ContainerSpec, role: ContainerRole, place: str) -> Container:
    limits = spec.resources.limits
    requests = limits | spec.resources.requests  # The API server fills a missing request from its limit.
    for name, amount in requests.items():
        if is_extended(name) and amount % ONE:
            problem = f"the {role.value} {spec.name!r} asks for a fraction of {name}"
            raise invalid_object(place, problem, "ask for a whole number")
    if role is ContainerRole.INIT and spec.restart_policy == "Always":
        role = ContainerRole.SIDECAR
    return Container(spec.name, role, requests, limits)


def workload_of(pod: PodTemplate, place: str) -> Workload:
    """`place` says where the pod is, for error messages."""
    if pod.containers is None:
        raise invalid_object(place, "spec.containers is missing, but must be a list")
    containers = [_container(container, ContainerRole.INIT, place) for container in pod.init_containers]
    containers += [_container(container, ContainerRole.APP, place) for container in pod.containers]

    warnings = []
    if pod.resource_claims:
        warnings.append(CLAIMS_LEFT_OUT)
    if pod.resources:
        warnings.append("pod-level resources (spec.resources) are left out of the verdicts")
    if not any(container.requests for container in containers):
        warnings.append(REQUESTS_NOTHING)

    # GPU clusters run the admission plugin ExtendedResourceToleration. With that plugin, a pod that requests
    # nvidia.com/gpu tolerates the taint nvidia.com/gpu:NoSchedule.
    requests = total(pod.overhead, *(container.requests for container in containers))
    added = [Toleration(key=name, operator="Exists", effect="NoSchedule") for name in requests if requests[name]]
    return Workload(
        tuple(containers),
        overhead=pod.overhead,
        scheduler_name=pod.scheduler_name or "default-scheduler",
        volcano_policy=pod.volcano_policy or "",
        constraints=pod.model_copy(update={"tolerations": (*pod.tolerations, *added)}),
        warnings=tuple(warnings),
    )


def read_pod(pod: Manifest) -> Workload:
    """Read a Pod or a pod template."""
    return workload_of(pod.read(PodTemplate), pod.place)
