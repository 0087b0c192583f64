"""One run of `cluster verify`: doctor's checks, then the pods, then the summary."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from nemo_numa._cluster.api import ApiError, ClusterApi
from nemo_numa._cluster.doctor.examine import Examination, examine
from nemo_numa._cluster.doctor.findings import Diagnosis, Findings, any_failed
from nemo_numa._cluster.gpus import gpu_resource
from nemo_numa._cluster.model.nodes import ClusterNode
from nemo_numa._cluster.model.quantity import ONE
from nemo_numa._cluster.model.topology import ZoneTopology
from nemo_numa._cluster.names import Policy, Scheduler
from nemo_numa._cluster.verify.evidence import EvidenceFolder
from nemo_numa._cluster.verify.pods import PodMaker
from nemo_numa._cluster.verify.results import zone_gpus
from nemo_numa._cluster.verify.steps import ALIGNED, ALIGNED_GPUS, LOG, PROBE, SPANNING, Steps
from nemo_numa._cluster.verify.workspace import workspace
from nemo_numa._cluster.yaml_text import to_yaml
from nemo_numa._rank.errors import InputError
from nemo_numa._rank.version import VERSION

DEFAULT_TIMEOUT = 600


@dataclass(frozen=True)
class VerifyRequest:
    """The flags of `cluster verify`."""

    scheduler: Scheduler | None
    node: str | None
    image: str
    runtime_class: str | None
    folder: Path | None
    timeout: int


@dataclass(frozen=True)
class Verification:
    scheduler: Scheduler
    node: str | None
    findings: Findings
    folder: Path
    verdict: str  # PASS, FAIL or INCOMPLETE.


@dataclass(frozen=True)
class _Candidate:
    node: ClusterNode
    topology: ZoneTopology

    def suitability(self) -> tuple[int, ...]:
        """Higher is better. The pods prove most on a node with room, several zones and a strict kubelet."""
        gpu = gpu_resource(self.node.allocatable)
        has_room = any(zone.free.get(gpu, 0) >= ALIGNED_GPUS * ONE for zone in self.topology.zones)
        has_several_zones = len(zone_gpus(self.topology)) > 1
        strictness = list(Policy).index(self.topology.policy)
        return has_room, has_several_zones, strictness, self.node.free(gpu)


def _choose_node(examination: Examination, wanted: str | None) -> _Candidate | str:
    """The best node for the pods, or else the reason why no pod is worth starting."""
    for check in ("crd", "scheduler"):
        if examination.findings[check].status == "FAIL":
            return f"the {check} check failed"
    candidates = []
    for node in examination.nodes:
        if wanted in (None, node.name) and node.gpus and node.topology and not node.out_of_service:
            candidates.append(_Candidate(node, node.topology))
    if candidates:
        return max(candidates, key=_Candidate.suitability)
    if wanted:
        cause = f"{wanted} is not a schedulable GPU node with a topology object"
        raise InputError("invalid-option", cause, "see nemo-numa cluster doctor, or leave out --node")
    if any(node.has_dra_gpus for node in examination.nodes):
        return "the GPUs come from DRA, and these pods test only GPUs from a device plugin"
    return "no schedulable GPU node has a topology object"


def _take_steps(steps: Steps, report: Callable[[str, Diagnosis], None]) -> None:
    """Run each step in a temporary namespace. A step that the server refuses does not stop the later steps."""
    in_order = {PROBE: steps.probe, ALIGNED: steps.aligned, SPANNING: steps.spanning, LOG: steps.scheduler_log}
    with workspace(steps.cluster, steps.maker.namespace, steps.maker.lifetime):
        for check, step in in_order.items():
            runs_a_pod = check != LOG
            if runs_a_pod and time.monotonic() >= steps.deadline:
                report(check, Diagnosis("FAIL", "the time was up before this check began", "raise --timeout"))
                continue
            try:
                report(check, step())
            except ApiError as error:
                if error.status == 401:
                    raise
                report(check, Diagnosis("FAIL" if runs_a_pod else "SKIP", error.cause, error.remedy))


def _verdict(findings: Findings) -> str:
    """The three pods are the proof, so none may be skipped. The other checks only prepare or explain them."""
    if any_failed(findings):
        return "FAIL"
    skipped = any(findings[check].status == "SKIP" for check in (PROBE, ALIGNED, SPANNING))
    return "INCOMPLETE" if skipped else "PASS"


def verify(
    cluster: ClusterApi,
    request: VerifyRequest,
    show: Callable[[str, Diagnosis], None],
    progress: Callable[[str], None],
    confirm: Callable[[str], None],
) -> Verification:
    """`confirm` gets the planned action, and raises unless the user agrees."""
    now = datetime.now(timezone.utc)
    evidence = EvidenceFolder(request.folder or Path(f"nemo-numa-verify-{now:%Y%m%d-%H%M%S}"))
    examination = examine(cluster, request.scheduler)
    scheduler = examination.scheduler
    chosen = _choose_node(examination, request.node)
    name = chosen.node.name if isinstance(chosen, _Candidate) else None
    facts = {
        "Context": cluster.context,
        "Kubernetes": cluster.version(),
        "Scheduler": scheduler.value,
        "Node": name or "none",
        "Started": f"{now:%Y-%m-%d %H:%M} UTC",
        "nemo-numa": VERSION,
    }
    findings: Findings = {}

    def report(check: str, finding: Diagnosis) -> None:
        findings[check] = finding
        show(check, finding)

    for check, finding in examination.findings.items():
        report(check, finding)
    namespace = f"nemo-numa-verify-{secrets.token_hex(3)}"
    if name:
        confirm(f"create Namespace {namespace}, run three short pods on {name}, and delete the namespace")
    evidence.save("topology.yaml", to_yaml({"apiVersion": "v1", "kind": "List", "items": examination.topology_objects}))
    verdict = "stopped early"
    try:
        if isinstance(chosen, _Candidate):
            node, topology = chosen.node, chosen.topology
            gpu = gpu_resource(node.allocatable)
            maker = PodMaker(namespace, scheduler, request.image, request.runtime_class, gpu, request.timeout)
            deadline = time.monotonic() + request.timeout
            steps = Steps(cluster, maker, node, topology, evidence, deadline, progress, zone_gpus(topology))
            _take_steps(steps, report)
        else:
            for check in (PROBE, ALIGNED, SPANNING, LOG):
                report(check, Diagnosis("SKIP", chosen))
        verdict = _verdict(findings)
    finally:
        evidence.summarize(facts, findings, verdict)
    return Verification(scheduler, name, findings, evidence.folder, verdict)
