"""The verdicts of all nodes on one pod, with the scheduler's scores, as a report."""

from dataclasses import dataclass, replace

from nemo_numa._cluster.admission.alignment import Verdict
from nemo_numa._cluster.admission.topology_match import Strategy
from nemo_numa._cluster.fit.verdict import NodeFit, judge
from nemo_numa._cluster.model.nodes import ClusterNode, Inventory
from nemo_numa._cluster.model.quantity import Amounts, format_quantity
from nemo_numa._cluster.model.workload import Workload
from nemo_numa._cluster.names import Object, Scheduler
from nemo_numa._cluster.schedulers import PROFILES
from nemo_numa._notices import warnings_as_causes
from nemo_numa._rank.errors import Notice


def _spelt(amounts: Amounts) -> dict[str, str]:
    return {name: format_quantity(name, amount) for name, amount in sorted(amounts.items())}


@dataclass(frozen=True)
class FitReport:
    scheduler: Scheduler | None  # None if the devices come from DRA, and no node has a topology object.
    workload: Workload
    nodes: list[NodeFit]
    warnings: list[Notice]
    claims: list[str] | None = None  # The claims that the pod names itself. None if it gets no devices from DRA.

    @property
    def runs_now(self) -> bool:
        return any(node.verdict.runs and not node.devices_in_doubt for node in self.nodes)

    def best_first(self) -> list[NodeFit]:
        order = {verdict: place for place, verdict in enumerate(Verdict)}
        return sorted(self.nodes, key=lambda node: (order[node.verdict], -(node.score or 0)))

    def to_json(self) -> Object:
        pods_own_scheduler = self.workload.scheduler_name or "default-scheduler"
        report = {
            "scheduler": self.scheduler.value if self.scheduler else pods_own_scheduler,
            "qos": self.workload.qos,
            "requests": _spelt(self.workload.requests),
            "runs_now": self.runs_now,
            **warnings_as_causes(self.warnings),
            "nodes": [self._node_json(node) for node in self.nodes],
        }
        return report if self.claims is None else {**report, "claims": self.claims}

    def _node_json(self, node: NodeFit) -> Object:
        found: Object = {
            "name": node.name,
            "scheduler_passes": node.scheduler_passes,
            "verdict": node.verdict.value,
            "reason": node.reason,
            "score": node.score,
            "largest_fit": node.largest_fit and _spelt(node.largest_fit),
        }
        if self.claims is not None:
            found["devices"] = {request: ["/".join(one) for one in ids] for request, ids in node.devices.items()}
        return found


def fit_warnings(workload: Workload, inventory: Inventory) -> list[Notice]:
    """What may make the verdicts differ from what really happens."""
    scheduler = inventory.scheduler
    profile = PROFILES[scheduler]
    warnings = []
    for cause in workload.warnings:
        warnings.append(Notice("pod-caveat", cause, "read the verdicts with that in mind"))
    if workload.scheduler_name not in (None, scheduler.value):
        cause = f"the pod goes to {workload.scheduler_name}; the verdicts assume schedulerName: {scheduler.value}"
        warnings.append(Notice("other-scheduler", cause, "set that schedulerName in the pod"))
    if profile.aligns_only_guaranteed and not workload.guaranteed:
        cause = (
            f"the pod is {workload.qos}, and {profile.title}'s {profile.plugin} plugin skips all but Guaranteed pods"
        )
        warnings.append(Notice("not-guaranteed", cause, "set CPU and memory limits, and no smaller requests"))
    for cause in inventory.warnings:
        warnings.append(
            Notice("nodes-caveat", cause, "run nemo-numa cluster doctor, or with --from save the nodes too")
        )
    return warnings


def judge_and_score(
    workload: Workload, nodes: list[ClusterNode], scheduler: Scheduler, strategy: Strategy
) -> list[NodeFit]:
    """Each node's verdict, in the order of `nodes`. Only the nodes that pass the NUMA plugin get a score."""
    fits = []
    candidates = []
    for node in nodes:
        found = judge(workload, node, scheduler)
        fits.append(found)
        if found.scheduler_passes:
            candidates.append(node)
    scores = PROFILES[scheduler].scores(workload, candidates, strategy)
    return [replace(found, score=scores.get(found.name)) for found in fits]
