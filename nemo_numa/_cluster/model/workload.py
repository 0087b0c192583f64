"""What one pod asks for."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

from nemo_numa._cluster.model.constraints import Constraints, read_constraints
from nemo_numa._cluster.model.fields import Field
from nemo_numa._cluster.model.quantity import ONE, Amounts, is_extended, peak, total
from nemo_numa._cluster.names import VOLCANO_POLICY_ANNOTATION


class Role(Enum):
    INIT = "init container"
    SIDECAR = "sidecar container"
    APP = "container"


@dataclass(frozen=True)
class Container:
    name: str
    role: Role
    requests: Amounts
    limits: Amounts

    @property
    def guaranteed(self) -> bool:
        return all(0 < self.limits.get(name, 0) == self.requests.get(name) for name in ("cpu", "memory"))


@dataclass(frozen=True)
class Workload:
    containers: tuple[Container, ...]  # In the order in which they start.
    overhead: Amounts = field(default_factory=dict)
    scheduler_name: str | None = None  # None where the input can't say.
    volcano_policy: str = ""
    constraints: Constraints = field(default_factory=Constraints)
    warnings: tuple[str, ...] = ()

    @cached_property
    def guaranteed(self) -> bool:
        return bool(self.containers) and all(container.guaranteed for container in self.containers)

    @cached_property
    def qos(self) -> str:
        if self.guaranteed:
            return "Guaranteed"
        stated = peak(*(part for container in self.containers for part in (container.requests, container.limits)))
        return "Burstable" if stated.get("cpu") or stated.get("memory") else "BestEffort"

    @cached_property
    def requests(self) -> Amounts:
        """What the pod takes from the Node's allocatable."""
        at_peak = running_peak([(container.role, container.requests) for container in self.containers])
        return {name: amount for name, amount in total(at_peak, self.overhead).items() if amount}


def running_peak(containers: list[tuple[Role, Amounts]]) -> Amounts:
    """The most that is held at once: an init container gives its share back, the others keep theirs."""
    held: Amounts = {}
    most: Amounts = {}
    for role, amounts in containers:
        now = total(held, amounts)
        most = peak(most, now)
        if role is not Role.INIT:
            held = now
    return most


def single_container(amounts: Amounts) -> Workload:
    """A pod whose limits equal its requests, and which may go to any node."""
    return Workload((Container("main", Role.APP, amounts, amounts),))


def _read_container(container: Field, role: Role) -> Container:
    resources = container["resources"]
    for key, value in resources.entries():
        if key not in ("limits", "requests", "claims"):
            raise value.invalid("is not a field of resources", "put it under requests or limits")
    for key in ("limits", "requests", "resource"):
        if container[key]:
            raise container[key].invalid("is not a field of a container", "put requests and limits under resources")
    limits = resources["limits"].amounts()
    requests = {**limits, **resources["requests"].amounts()}  # The API server's default.
    for name, amount in requests.items():
        if is_extended(name) and amount % ONE:
            raise resources.invalid(f"asks for a fraction of {name}", "ask for a whole number")
    if role is Role.INIT and container["restartPolicy"].text() == "Always":
        role = Role.SIDECAR
    return Container(container["name"].text(), role, requests, limits)


def read_pod(pod: Field) -> Workload:
    """From a Pod or a pod template."""
    spec = pod["spec"]
    if spec["containers"].value is None:
        raise spec["containers"].expected("a list")
    containers = [_read_container(container, Role.INIT) for container in spec["initContainers"].elements()]
    containers += [_read_container(container, Role.APP) for container in spec["containers"].elements()]
    unmodelled = {"resourceClaims": "devices from resource claims", "resources": "pod-level resources"}
    warnings = [f"{what} (spec.{key}) are left out of the verdicts" for key, what in unmodelled.items() if spec[key]]
    if not any(container.requests for container in containers):
        warnings.append("the pod requests nothing")
    return Workload(
        tuple(containers),
        overhead=spec["overhead"].amounts(),
        scheduler_name=spec["schedulerName"].text() or "default-scheduler",
        volcano_policy=pod["metadata"]["annotations"][VOLCANO_POLICY_ANNOTATION].text(),
        constraints=read_constraints(spec),
        warnings=tuple(warnings),
    )
