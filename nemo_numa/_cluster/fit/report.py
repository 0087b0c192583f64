"""The verdicts of all nodes."""

from __future__ import annotations

from dataclasses import dataclass, replace

from nemo_numa._cluster.fit import topology_match, volcano
from nemo_numa._cluster.fit.topology_match import Strategy
from nemo_numa._cluster.fit.verdict import NodeFit, Verdict, judge
from nemo_numa._cluster.model.nodes import Inventory
from nemo_numa._cluster.model.quantity import Amounts, format_quantity
from nemo_numa._cluster.model.workload import Workload
from nemo_numa._cluster.names import Object, Scheduler


def _spelt(amounts: Amounts) -> dict[str, str]:
    return {name: format_quantity(name, amount) for name, amount in sorted(amounts.items())}


@dataclass(frozen=True)
class FitReport:
    scheduler: Scheduler
    workload: Workload
    nodes: list[NodeFit]
    warnings: list[str]

    @property
    def runs_now(self) -> bool:
        return any(node.verdict.runs for node in self.nodes)

    def best_first(self) -> list[NodeFit]:
        order = {verdict: place for place, verdict in enumerate(Verdict)}
        return sorted(self.nodes, key=lambda node: (order[node.verdict], -(node.score or 0)))

    def to_json(self) -> Object:
        return {
            "scheduler": self.scheduler.value,
            "qos": self.workload.qos,
            "requests": _spelt(self.workload.requests),
            "runs_now": self.runs_now,
            "warnings": self.warnings,
            "nodes": [
                {
                    "name": node.name,
                    "scheduler_passes": node.scheduler_passes,
                    "verdict": node.verdict.value,
                    "reason": node.reason,
                    "score": node.score,
                    "largest_fit": node.largest_fit and _spelt(node.largest_fit),
                }
                for node in self.nodes
            ],
        }


def _workload_warnings(workload: Workload, scheduler: Scheduler) -> list[str]:
    warnings = list(workload.warnings)
    if workload.scheduler_name not in (None, scheduler.value):
        warnings.append(
            f"the pod goes to {workload.scheduler_name}; the verdicts assume schedulerName: {scheduler.value}"
        )
    if scheduler is Scheduler.VOLCANO and not workload.guaranteed:
        warnings.append(f"the pod is {workload.qos}, and Volcano's numa-aware plugin skips all but Guaranteed pods")
    return warnings


def fit(workload: Workload, inventory: Inventory, strategy: Strategy = Strategy.MOST_ALLOCATED) -> FitReport:
    scheduler = inventory.scheduler
    fits = [judge(workload, node, scheduler) for node in inventory.nodes]
    passed = [node for node, found in zip(inventory.nodes, fits, strict=True) if found.scheduler_passes]
    if scheduler is Scheduler.NUMA:
        scores = {node.name: topology_match.score(workload, node, strategy) for node in passed}
    else:
        scores = volcano.scores(workload, passed)
    fits = [replace(found, score=scores.get(found.name)) for found in fits]
    return FitReport(scheduler, workload, fits, _workload_warnings(workload, scheduler) + inventory.warnings)
