"""The four steps of `cluster verify`. Three run a pod, and the last reads the scheduler's log."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from nemo_numa._cluster.admission.alignment import Verdict
from nemo_numa._cluster.api import ClusterApi
from nemo_numa._cluster.doctor.findings import Diagnosis
from nemo_numa._cluster.fit.verdict import NodeFit, judge
from nemo_numa._cluster.model.nodes import ClusterNode
from nemo_numa._cluster.model.objects import as_object
from nemo_numa._cluster.model.quantity import ONE
from nemo_numa._cluster.model.topology import ZoneTopology
from nemo_numa._cluster.model.workload import read_pod
from nemo_numa._cluster.names import POD, Object, Policy
from nemo_numa._cluster.setup.components import find_scheduler, pod_selector
from nemo_numa._cluster.verify import results
from nemo_numa._cluster.verify.evidence import EvidenceFolder
from nemo_numa._cluster.verify.pods import PodMaker, PodState, run_pod
from nemo_numa._cluster.verify.results import ProbeResult
from nemo_numa._cluster.yaml_text import to_yaml

PROBE, ALIGNED, SPANNING, LOG = ("probe", "aligned-job", "spanning-job", "scheduler-log")
ALIGNED_GPUS, _SPANNING_GPUS = 2, 4
_HELD_FOR_ALIGNMENT = re.compile(r"cannot align|assigned by numa")
_NUMA_LOG_LINE = re.compile(r"numa|align|topolog|verdict|score", re.IGNORECASE)
_LOG_BYTES = 64 << 20
_LOG_MARGIN_SECONDS = 6
_READ_THE_EVIDENCE = "see the pod's status and log in the evidence folder"


def _no_answer(outcome: PodState) -> Diagnosis:
    remedy = _READ_THE_EVIDENCE if outcome.ended else f"raise --timeout, or {_READ_THE_EVIDENCE}"
    return Diagnosis("FAIL", outcome.explanation, remedy)


def _busy(reason: str) -> Diagnosis:
    return Diagnosis("SKIP", f"the node is busy: {reason}", "try later, or another --node")


@dataclass
class Steps:
    cluster: ClusterApi
    maker: PodMaker
    node: ClusterNode
    topology: ZoneTopology
    evidence: EvidenceFolder
    deadline: float
    progress: Callable[[str], None]
    gpus_by_zone: dict[int, int]
    jobs_submitted: list[str] = field(default_factory=list)

    def _run(self, manifest: Object, settled: Callable[[PodState], bool] = lambda outcome: False) -> PodState:
        name = manifest["metadata"]["name"]
        self.progress(f"... {name}: waiting for the pod on {self.node.name}")
        outcome = run_pod(self.cluster, manifest, self.deadline, settled)
        if "schedulerName" in manifest["spec"]:
            self.jobs_submitted.append(name)
        self.evidence.save(f"{name}.log", outcome.log)
        self.evidence.save(f"{name}.status.yaml", to_yaml(outcome.pod["status"]))
        return outcome

    def _predict(self, manifest: Object) -> NodeFit:
        return judge(read_pod(as_object(manifest, "verify's pod")), self.node, self.maker.scheduler)

    def probe(self) -> Diagnosis:
        """Are the GPUs where the topology object says?"""
        outcome = self._run(self.maker.probe(PROBE, self.node.name))
        if not (seen := ProbeResult.from_log(outcome.log)):
            return _no_answer(outcome)
        self.gpus_by_zone = self.gpus_by_zone or dict(seen.gpu_nodes)
        return results.judge_map(seen, self.topology)

    def aligned(self) -> Diagnosis:
        """Does a job that fits one NUMA node get its GPUs, CPUs and memory there?"""
        gpus = min(ALIGNED_GPUS, max(self.gpus_by_zone.values(), default=self.node.gpus))
        manifest = self.maker.job(ALIGNED, self.node.name, self.topology.policy, gpus, guaranteed=True)
        predicted = self._predict(manifest)
        if predicted.verdict is Verdict.NEVER:
            remedy = "correct the node's kubelet settings, or choose another --node"
            return Diagnosis("FAIL", f"the pod would stay Pending: {predicted.reason}", remedy)
        if not predicted.verdict.runs:
            return _busy(predicted.reason)
        outcome = self._run(manifest)
        seen = ProbeResult.from_log(outcome.log)
        return results.judge_aligned(seen, gpus, self.topology) if seen else _no_answer(outcome)

    def spanning(self) -> Diagnosis:
        """Is a job that fits no NUMA node held back under single-numa-node, and run under the other policies?"""
        if len(self.gpus_by_zone) < 2:
            return Diagnosis("SKIP", "no GPUs on a second NUMA node are known, so no job has to span")
        more_than_any_zone = max(self.gpus_by_zone.values()) + 1
        on_the_node = sum(self.gpus_by_zone.values())
        gpus = min(max(_SPANNING_GPUS, more_than_any_zone), on_the_node)
        must_hold = self.topology.policy is Policy.SINGLE_NUMA_NODE
        if must_hold and not self.topology.tracks(self.maker.gpu_resource):
            return Diagnosis("SKIP", "the scheduler sees no GPUs in the zones, so it can't hold this job")
        # A pod that is meant to run is Burstable. A restricted kubelet would refuse GPUs from two zones together with
        # 2 exclusive CPUs, which fit one zone.
        manifest = self.maker.job(SPANNING, self.node.name, self.topology.policy, gpus, guaranteed=must_hold)
        if not must_hold and not (predicted := self._predict(manifest)).verdict.runs:
            return _busy(predicted.reason)
        if must_hold and self.node.free(self.maker.gpu_resource) < gpus * ONE:
            return _busy(f"with fewer than {gpus} GPUs free, any scheduler would hold the job")
        outcome = self._run(manifest, lambda so_far: must_hold and bool(_HELD_FOR_ALIGNMENT.search(so_far.held)))
        if seen := ProbeResult.from_log(outcome.log):
            return results.judge_spanning(seen, gpus, self.topology, self.gpus_by_zone)
        if must_hold and _HELD_FOR_ALIGNMENT.search(outcome.held):
            detail = f"{gpus} GPUs fit no NUMA node, and the scheduler holds the pod back: {outcome.held}"
            return Diagnosis("PASS", detail)
        return _no_answer(outcome)

    def _lines_about_jobs(self, deployment: Object) -> list[str]:
        namespace = deployment["metadata"]["namespace"]
        began = self.deadline - self.maker.lifetime
        age = int(time.monotonic() - began) + _LOG_MARGIN_SECONDS
        lines = []
        for pod in self.cluster.list(POD, namespace, pod_selector(deployment)):
            if pod["status"]["phase"] != "Running":
                continue
            log = self.cluster.pod_log(pod["metadata"]["name"], namespace, sinceSeconds=age, limitBytes=_LOG_BYTES)
            for line in log.splitlines():
                if any(name in line for name in self.jobs_submitted):
                    lines.append(line)
        return lines

    def scheduler_log(self) -> Diagnosis:
        """Does the scheduler's log show that the NUMA plugin looked at those jobs?"""
        deployment = find_scheduler(self.cluster, self.maker.scheduler)
        if not (self.jobs_submitted and deployment):
            return Diagnosis("SKIP", "no job went to the scheduler")
        lines = self._lines_about_jobs(deployment)
        self.evidence.save("scheduler.log", "".join(f"{line}\n" for line in lines))
        # Our own names contain "numa" and "align", so they are removed before the search.
        own_names = re.compile(f"{self.maker.namespace}|{self.maker.scheduler.value}|{ALIGNED}")
        numa_lines = [line for line in lines if _NUMA_LOG_LINE.search(own_names.sub("", line))]
        if numa_lines:
            return Diagnosis("PASS", f"NUMA lines about the jobs: {len(numa_lines)}")
        remedy = "raise the scheduler's log level, as the values from cluster render do"
        return Diagnosis("SKIP", "the log has no NUMA lines about the jobs", remedy)
