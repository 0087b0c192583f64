"""The plan for all the ranks of one host, with the advice about NICs that only a view of all ranks can give."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from nemo_numa._commands.plan.nic_ties import tie_warnings
from nemo_numa._notices import warnings_as_sentences
from nemo_numa._rank.errors import InputError, Notice, NumaError, counted
from nemo_numa._rank.idsets import format_list
from nemo_numa._rank.machine import Machine, PriorityCores
from nemo_numa._rank.options import MOST_RANKS, Settings
from nemo_numa._rank.placement import RankPlacement
from nemo_numa._rank.plan.memory import why_auto_means_host
from nemo_numa._rank.plan.peers import Siblings
from nemo_numa._rank.plan.planner import Planner

ONLY_RANK = Notice(
    "one-rank-many-gpus",
    "the host's only rank sees GPUs on several nodes, so it starts unbound, and is bound once it uses any GPU but "
    "the first. It is shown beside the first GPU",
    "to bind the rank as it starts, set gpus_per_rank",
)


@dataclass(frozen=True)
class Plan:
    machine: Machine
    settings: Settings
    ranks: list[RankPlacement]
    warnings: list[Notice]
    rejected_ports: dict[str, str]  # Label to reason.

    def as_json(self) -> dict[str, Any]:
        priority = self.machine.priority
        return {
            **warnings_as_sentences(self.warnings),
            "ranks": [self._rank_json(rank) for rank in self.ranks],
            "rejected_nics": rejected_json(self.rejected_ports),
            "priority_cores": {"cpus": format_list(priority.cpus), "source": priority.source} if priority else None,
        }

    def _rank_json(self, rank: RankPlacement) -> dict[str, Any]:
        entry = rank.as_json()
        # A port whose name the file lacks has a made-up name in tables, which JSON must not pass off as real.
        stand_ins = {port.name for port in self.machine.ports if not port.named and port.location.address}
        entry["nics"] = [{**nic, "name": None} if nic["name"] in stand_ins else nic for nic in entry["nics"]]
        return {**entry, "exports": dict(rank.exports)} if rank.exports else entry


def make_plan(machine: Machine, settings: Settings, ranks: int | None = None, *, tolerant: bool = False) -> Plan:
    """Plan as torchrun's workers would: by default, as many ranks as the visible GPUs are enough for.

    With `tolerant`, a rank that can't be placed is shown unbound, as it would run under on_error=warn.
    """
    planner = Planner(machine, settings, Siblings(ranks, share_one_mask=True))
    placements = [_place(planner, rank, tolerant) for rank in range(ranks or default_ranks(planner))]
    advice, rejected = job_advice(planner, placements)
    notices = [notice for placement in placements for notice in placement.notices]
    if ranks == 1 and not (settings.gpus_per_rank or settings.nodes_by_rank) and len(set(planner.gpu_nodes)) > 1:
        notices.append(ONLY_RANK)
    notices += advice
    if problem := forbidden_gpu_memory(machine):
        if not tolerant:
            raise NumaError(*problem.args)
        notices.append(problem)
    if not machine.nodes_numbered:
        placements = [replace(placement, nodes=(), memory_nodes=frozenset()) for placement in placements]
    return Plan(machine, settings, placements, distinct(notices), rejected)


def default_ranks(planner: Planner) -> int:
    """How many ranks to plan or try if the user gives no number."""
    if planner.usual_ranks > MOST_RANKS:
        cause = f"these GPUs would have {planner.usual_ranks} ranks, and the limit for one host is {MOST_RANKS}"
        raise InputError("bad-option", cause, "lower --ranks-per-gpu, or give --ranks")
    return planner.usual_ranks


def _place(planner: Planner, rank: int, tolerant: bool) -> RankPlacement:
    try:
        return planner.place(rank, *planner.gpus_of(rank))
    except NumaError as error:
        if not tolerant or isinstance(error, InputError):
            raise
        notice = Notice(error.code, f"local rank {rank} would run unbound, because {error.cause}", error.remedy)
        return unplaced(planner, rank).with_notices(notice)


def unplaced(planner: Planner, rank: int) -> RankPlacement:
    """A placement that holds nothing but the rank's GPUs, for a rank that would not be bound."""
    indices = planner.gpus_of(rank)
    if max(indices) >= len(planner.gpus) or planner.settings.nodes_by_rank:
        return RankPlacement(rank)
    addresses = [planner.gpus[index].location.address for index in indices]
    return RankPlacement(rank, indices, tuple(filter(None, addresses)))


def rejected_json(rejected_ports: dict[str, str]) -> list[dict[str, str]]:
    return [{"port": label, "reason": reason} for label, reason in rejected_ports.items()]


def priority_label(priority: PriorityCores) -> str:
    return f"priority cores (CPUs {format_list(priority.cpus)}, from {priority.source})"


def summary(machine: Machine) -> str:
    parts = []
    if machine.sockets:
        parts.append(counted(len(machine.sockets), "socket"))
    nodes = counted(len(machine.cpu_nodes), "NUMA node")
    parts.append(nodes if machine.all_nodes else f"{nodes} with devices")
    parts.append(counted(len(machine.gpus), "GPU"))
    parts.append(counted(len(machine.ports), "RDMA port"))
    return ", ".join(parts)


def distinct(notices: list[Notice]) -> list[Notice]:
    return list({notice.args: notice for notice in notices}.values())


def job_advice(planner: Planner, placements: list[RankPlacement]) -> tuple[list[Notice], dict[str, str]]:
    """The warnings about these ranks as a whole, and the reason for each rejected port."""
    advice, rejected = _nic_advice(planner, placements)
    if not planner.machine.is_gvisor:  # There no policy takes effect.
        advice += _policy_advice(planner.machine, planner.settings, placements)
    return advice, rejected


def _policy_advice(machine: Machine, settings: Settings, placements: list[RankPlacement]) -> Iterator[Notice]:
    """Say where the default memory policy is less local than usual, and where priority cores go unused."""
    reason = why_auto_means_host(machine)
    if reason and settings.memory == "auto" and len(machine.cpu_nodes) > 1:
        effect = "Once file cache fills a rank's node, its new pages go to other nodes"
        remedy = "if the ranks are sure to fit in their nodes, use memory=bind. memory=host only ends this warning"
        yield Notice("memory-less-local", f"{reason}, so memory=auto means host. {effect}", remedy)

    priority = machine.priority if settings.cpus != "priority" else None
    # The scheduler doesn't prefer priority cores, so only a rank's mask keeps the rank on them.
    if priority and not all(rank.cpus and rank.cpus <= priority.cpus for rank in placements):
        cause = f"this host has {priority_label(priority)}, which the job doesn't keep for its ranks"
        remedy = "measure cpus=priority with `nemo-numa compare`, since some jobs gain and others lose"
        yield Notice("priority-cores-unused", cause, remedy)


def forbidden_gpu_memory(machine: Machine) -> Notice | None:
    """Where a GPU's memory is a NUMA node, CUDA can't start in a cpuset that leaves out that node."""
    allowed = machine.limits and machine.limits.memory_nodes
    if not (allowed and machine.has_gpu_memory_nodes and machine.visible_gpus):
        return None
    candidates = {number for number, node in machine.nodes.items() if not node.has_cpus and node.memory != 0}
    needed = {gpu.memory_node for gpu in machine.visible_gpus if gpu.memory_node is not None}
    if not needed and candidates.isdisjoint(allowed):  # The source doesn't say which node is whose, but all are out.
        needed = candidates
    if not (missing := (needed & candidates) - allowed):
        return None
    cause = (
        f"cpuset.mems ({format_list(allowed)}) leaves out node {format_list(missing)}, which is GPU memory, so CUDA "
        "cannot start"
    )
    remedy = "add the GPUs' nodes to the job's cpuset.mems, or load the driver with NVreg_CoherentGPUMemoryMode=driver"
    return Notice("gpu-memory-forbidden", cause, remedy)


def _nic_advice(planner: Planner, placements: list[RankPlacement]) -> tuple[list[Notice], dict[str, str]]:
    """Warnings about the NICs of these ranks, and the reason for each rejected port."""
    if not planner.machine.ports or planner.settings.nic == "none":
        return [], {}
    nics = planner.nics
    advice = []
    for rank in placements:
        advice += nics.far_notices(rank.local_rank, rank.numa, rank.nics)
    advice += tie_warnings(planner, placements)
    # The ranks of one GPU have the same NICs, so they count once.
    uses = ((nic.label, rank.local_rank // planner.ranks_per_gpu) for rank in placements for nic in rank.nics)
    load = Counter(label for label, _gpu in dict.fromkeys(uses))
    shared = [label for label, gpus in load.items() if gpus > 1]
    if shared and nics.idle and planner.settings.nic == "nearest":
        cause = f"GPUs share {','.join(shared)}, while {','.join(port.label for port in nics.idle)} would be idle"
        advice.append(Notice("nic-shared", cause, "try --nic spread, which trades distance for bandwidth"))
    if {"infiniband", "roce"} <= {port.kind for port in planner.machine.ports if port.label in load}:
        cause = "the chosen NICs mix InfiniBand and RoCE, and ports of these two kinds cannot connect to each other"
        advice.append(Notice("nic-mixed", cause, "keep to one fabric with --nic-filter"))
    if not nics.usable and not load:
        advice.append(Notice("no-nic", "no RDMA port is usable", "see the reason given for each rejected port"))
    return advice, {label: reason for label, reason in nics.rejected.items() if label not in load}
