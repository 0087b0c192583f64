"""One node's verdict: the stock filters, then the NUMA plugin, then the kubelet."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum

from nemo_numa._cluster.fit import kubelet, topology_match, volcano
from nemo_numa._cluster.fit.alignment import Rejection, describe_free
from nemo_numa._cluster.model.nodes import Node
from nemo_numa._cluster.model.quantity import Amounts, format_quantity, is_extended, total
from nemo_numa._cluster.model.topology import Topology
from nemo_numa._cluster.model.workload import Workload, single_container
from nemo_numa._cluster.names import GPU, Policy, Scheduler


class Verdict(str, Enum):
    """Best first."""

    FITS = "fits"
    UNCHECKED = "unchecked"
    WAITS = "waits"
    REFUSED = "refused"
    NEVER = "never"

    @property
    def runs(self) -> bool:
        return self in (Verdict.FITS, Verdict.UNCHECKED)


@dataclass(frozen=True)
class NodeFit:
    name: str
    scheduler_passes: bool
    verdict: Verdict
    reason: str
    largest_fit: Amounts | None
    score: int | None = None


def _excluded(workload: Workload, node: Node) -> str | None:
    if node.labels is not None and (mismatch := workload.constraints.mismatch(node.name, node.labels)):
        return mismatch
    taint = workload.constraints.untolerated(node.taints, workload.requests)
    return f"the pod does not tolerate the taint {taint}" if taint else None


def _too_small(workload: Workload, node: Node) -> str | None:
    for name, need in workload.requests.items():
        if name in node.allocatable or name not in topology_match.ON_EVERY_NODE:
            held = node.allocatable.get(name, 0)
            if held < need:
                return f"needs {format_quantity(name, need)} {name}; the node has {format_quantity(name, held)}"
    return None


def _too_busy(workload: Workload, node: Node) -> str | None:
    for name, need in workload.requests.items():
        if node.topology and name in node.allocatable and node.free(name) < need:
            return f"needs {format_quantity(name, need)} {name}; free now: {describe_free(name, node.topology.zones)}"
    return None


def _unlisted_gpus(topology: Topology, scheduler: Scheduler) -> str:
    cause = (
        "the zones list no GPUs (restart the topology updater)"
        if scheduler is Scheduler.NUMA
        else "the Numatopology has no gpuDetail (released Volcano aligns CPUs only)"
    )
    return f"{cause}, so the scheduler checks none; the {topology.policy.value} kubelet may still refuse the pod"


def _once_scheduled(workload: Workload, node: Node, scheduler: Scheduler) -> tuple[Verdict, str]:
    topology = node.topology
    if topology is None:
        return Verdict.UNCHECKED, f"the node has no {scheduler.topology_kind.name}, so neither zones nor use are known"
    if not topology.policy.can_refuse:
        return Verdict.UNCHECKED, f"the kubelet's policy is {topology.policy.value}, which admits it, aligned or not"
    admission = kubelet.admit(workload, topology)
    if isinstance(admission, Rejection):
        return Verdict.REFUSED, admission.explain("free now")
    if GPU in workload.requests and not topology.tracks(GPU):
        return Verdict.UNCHECKED, _unlisted_gpus(topology, scheduler)
    if not admission:
        why = "requests nothing that the zones hold" if workload.guaranteed else f"is {workload.qos}, not Guaranteed"
        return Verdict.UNCHECKED, f"nothing is aligned: the pod has no device that the zones list, and {why}"
    ids = set().union(*admission.values())
    zones = [zone for zone in topology.zones if zone.id in ids]
    wanted = ", ".join(f"{format_quantity(name, workload.requests[name])} {name}" for name in sorted(admission))
    free = "; ".join(describe_free(name, zones) for name in sorted(admission))
    loose = [name for name in workload.requests if name not in admission and name in ("cpu", "memory")]
    note = f"; not aligned: {', '.join(loose)}" if loose else ""
    return Verdict.FITS, f"room for {wanted} in {'+'.join(zone.name for zone in zones)}; free now: {free}{note}"


def _largest_fit(workload: Workload, node: Node) -> Amounts | None:
    """The most that one container could ask for now, most GPUs first."""
    topology = node.topology
    if topology is None:
        return None
    wanted = dict.fromkeys([GPU, *filter(is_extended, workload.requests), "cpu", "memory", *workload.requests])
    names = [name for name in wanted if topology.tracks(name) and name in node.allocatable]
    ranked_by = [name for name in names if name in workload.requests]
    zones = sorted(topology.zones, key=lambda zone: [zone.free.get(name, 0) for name in ranked_by], reverse=True)
    for width in range(1 if topology.policy is Policy.SINGLE_NUMA_NODE else len(zones), 0, -1):
        free = total(*(zone.free for zone in zones[:width]))
        largest = {name: min(free.get(name, 0), node.free(name)) for name in names}
        needs_proof = topology.policy is Policy.RESTRICTED and width > 1
        if not (needs_proof and isinstance(kubelet.admit(single_container(largest), topology), Rejection)):
            return largest or None
    return None


def judge(workload: Workload, node: Node, scheduler: Scheduler) -> NodeFit:
    plugin = topology_match.rejection if scheduler is Scheduler.NUMA else volcano.rejection
    rejected = plugin(workload, node)
    excluded = _excluded(workload, node)
    emptied = replace(node, topology=node.topology.emptied()) if rejected and node.topology else node
    if excluded:
        verdict, reason = Verdict.NEVER, excluded
    elif rejected and (for_good := plugin(workload, emptied)):
        verdict, reason = Verdict.NEVER, for_good.explain("an empty node has")
    elif too_small := _too_small(workload, node):
        verdict, reason = Verdict.NEVER, too_small
    elif node.out_of_service:
        verdict, reason = Verdict.WAITS, f"the node is {node.out_of_service}"
    elif busy := rejected.explain("free now") if rejected else _too_busy(workload, node):
        verdict, reason = Verdict.WAITS, busy
    else:
        verdict, reason = _once_scheduled(workload, node, scheduler)
    largest = None if excluded or node.out_of_service else _largest_fit(workload, node)
    return NodeFit(node.name, rejected is None, verdict, reason, largest)
