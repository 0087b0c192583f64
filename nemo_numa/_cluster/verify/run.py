"""One run of verify: doctor's checks, then the pods, then the summary."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Protocol

from nemo_numa._cluster.api import ApiError, Cluster
from nemo_numa._cluster.connection import Target
from nemo_numa._cluster.doctor.examine import Examination, examine, installed_scheduler
from nemo_numa._cluster.doctor.findings import Finding, Status
from nemo_numa._cluster.model.nodes import Node
from nemo_numa._cluster.model.quantity import ONE
from nemo_numa._cluster.model.topology import Topology
from nemo_numa._cluster.names import GPU, Policy, Scheduler
from nemo_numa._cluster.setup.values import to_yaml
from nemo_numa._cluster.verify.evidence import Evidence
from nemo_numa._cluster.verify.pods import PodMaker
from nemo_numa._cluster.verify.sight import zone_gpus
from nemo_numa._cluster.verify.steps import ALIGNED, ALIGNED_GPUS, LOG, PROBE, SPANNING, Steps
from nemo_numa._cluster.verify.workspace import new_namespace_name, workspace
from nemo_numa._rank.errors import InputError
from nemo_numa._rank.version import VERSION

DEFAULT_TIMEOUT = 600


@dataclass(frozen=True)
class Request:
    scheduler: Scheduler | None
    node: str | None
    image: str
    runtime_class: str | None
    folder: Path | None
    timeout: int


class Audience(Protocol):
    def report(self, finding: Finding) -> None: ...

    def progress(self, text: str) -> None: ...

    def confirm(self, action: str) -> None:
        """Raises unless the user agrees."""


@dataclass(frozen=True)
class Verification:
    scheduler: Scheduler
    node: str | None
    findings: list[Finding]
    folder: Path


def _merit(candidate: tuple[Node, Topology]) -> tuple[int, ...]:
    """A node shows most if it has room, several zones and a strict kubelet."""
    node, topology = candidate
    has_room = any(zone.free.get(GPU, 0) >= ALIGNED_GPUS * ONE for zone in topology.zones)
    return has_room, len(zone_gpus(topology)) > 1, list(Policy).index(topology.policy), node.free(GPU)


def _choose_node(examination: Examination, wanted: str | None) -> tuple[Node, Topology] | str:
    """Or why no pod is worth starting."""
    for finding in examination.findings:
        if finding.check in ("crd", "scheduler") and finding.status is Status.FAIL:
            return f"the {finding.check} check failed"
    nodes = [node for node in examination.inventory.nodes if node.gpus and wanted in (None, node.name)]
    candidates = [(node, node.topology) for node in nodes if node.topology and not node.out_of_service]
    if wanted and not candidates:
        cause = f"{wanted} is not a schedulable GPU node with a topology object"
        raise InputError("invalid-option", cause, "see nemo-numa cluster doctor, or leave out --node")
    return max(candidates, key=_merit) if candidates else "no schedulable GPU node has a topology object"


def _take_steps(steps: Steps, report: Callable[[Finding], None]) -> None:
    in_order = {PROBE: steps.probe, ALIGNED: steps.aligned, SPANNING: steps.spanning, LOG: steps.scheduler_log}
    with workspace(steps.cluster, steps.maker.namespace):
        for check, step in in_order.items():
            try:
                late = check != LOG and time.monotonic() >= steps.deadline
                report(
                    Finding(check, Status.FAIL, "the time was up before it began", "raise --timeout")
                    if late
                    else step()
                )
            except ApiError as error:
                if error.status == 401:
                    raise
                report(Finding(check, Status.SKIP if check == LOG else Status.FAIL, error.cause, error.remedy))


def verify(cluster: Cluster, target: Target, request: Request, audience: Audience) -> Verification:
    now = datetime.now(timezone.utc)
    evidence = Evidence(request.folder or Path(f"nemo-numa-verify-{now:%Y%m%d-%H%M%S}"))
    scheduler = request.scheduler or installed_scheduler(cluster)
    examination = examine(cluster, target, scheduler)
    chosen = _choose_node(examination, request.node)
    name = None if isinstance(chosen, str) else chosen[0].name
    facts = {"Context": cluster.context, "Kubernetes": cluster.version(), "Scheduler": scheduler.value}
    facts |= {"Node": name or "none", "Started": f"{now:%Y-%m-%d %H:%M} UTC", "nemo-numa": VERSION}
    findings: list[Finding] = []

    def report(finding: Finding) -> None:
        findings.append(finding)
        audience.report(finding)

    for finding in examination.findings:
        report(finding)
    maker = PodMaker(new_namespace_name(), scheduler, request.image, request.runtime_class, request.timeout)
    if name:
        audience.confirm(f"create Namespace {maker.namespace}, run three short pods on {name}'s GPUs, and delete it")
    evidence.save("topology.yaml", to_yaml({"apiVersion": "v1", "kind": "List", "items": examination.topology_objects}))
    finished = False
    try:
        if isinstance(chosen, str):
            for check in (PROBE, ALIGNED, SPANNING, LOG):
                report(Finding(check, Status.SKIP, chosen))
        else:
            deadline = time.monotonic() + request.timeout
            _take_steps(
                Steps(cluster, maker, *chosen, evidence, deadline, audience.progress, zone_gpus(chosen[1])), report
            )
        finished = True
    finally:
        evidence.summarize(facts, findings, finished=finished)
    return Verification(scheduler, name, findings, evidence.folder)
