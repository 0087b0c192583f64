"""A rank's CPUs: the CPUs that its `cpus` policy wants, less those that the job may not use.

The policies node, socket, exclusive and core-complex mean what they mean in `torchrun --numa-binding`.
"""

from collections.abc import Iterable

from ..errors import Notice, NumaError, counted
from ..idsets import format_list
from ..machine import Limits, Machine
from ..options import Settings, entry_for
from .cpu_groups import CpuGroups
from .peers import Peers

DIVIDING_POLICIES = ("exclusive", "core-complex")  # These give each rank of a node a part of that node.
_NO_PRIORITY_CORES = Notice(
    "no-priority-cores",
    "this host has no priority cores that nemo_numa knows of, so cpus=priority means node",
    "if it has some, list them in the cpus option. Otherwise cpus=node ends this warning",
)
_REQUEST_LOCAL_CPUS = (
    "request CPUs beside the GPUs (Topology Manager on Kubernetes, --gres-flags=enforce-binding on Slurm)"
)


class CpuPlanner:
    """Facts about the whole machine are worked out once, so that planning a rank looks only at its own node."""

    def __init__(self, machine: Machine, settings: Settings, peers: Peers) -> None:
        self._machine = machine
        # On a host without priority cores that policy means node, so that one recipe serves a mixed cluster.
        self._lacks_priority_cores = settings.cpus == "priority" and machine.priority is None
        self._policy = "node" if self._lacks_priority_cores else settings.cpus
        self._peers = peers
        self._limits = machine.limits or Limits()
        self._online = machine.online_cpus
        self._nodes_overlap = len(self._online) < sum(len(node.cpus or ()) for node in machine.nodes.values())
        self._job_cpus = _within(self._online, self._limits.cpuset) - machine.isolated
        self._masked_cpus = _within(self._job_cpus, self._limits.affinity)
        self._priority_cpus = machine.priority.cpus if machine.priority else frozenset()
        self._groups: CpuGroups | None = None

    def place(self, local_rank: int, peer: int | None, nodes: tuple[int, ...], notices: list[Notice]) -> frozenset[int]:
        """The CPUs that a rank gets for one of its GPUs. Empty where the source doesn't list the node's CPUs.

        `peer` is that GPU's place among the peers, and `nodes` are the nodes on which the rank runs for that GPU.
        """
        policy, node = self._policy, nodes[0]
        if self._lacks_priority_cores:
            notices.append(_NO_PRIORITY_CORES)
        if isinstance(policy, tuple):
            return self._listed(entry_for(local_rank, "cpus", policy), node, notices)
        if policy == "node" and self._machine.nodes[node].cpus is None:
            return frozenset()
        if self._nodes_overlap:
            _refuse_overlap(self._machine, node)

        wanted = self._machine.nodes[node].cpus or frozenset()
        for other in nodes[1:]:
            wanted |= self._machine.nodes[other].cpus or frozenset()
        # A source that doesn't know the groups may not know the CPUs either, and the missing groups are the cause.
        if policy != "node" and self._groups is None:
            self._groups = CpuGroups(self._machine, policy)
        groups = self._groups
        if groups and policy == "socket":
            wanted = groups.socket_of(wanted)
        available = self._allowed_part(wanted, f"the GPU's node {node}", notices)
        wanted, available = self._without_isolated(wanted, available, notices)

        if groups and policy == "priority":
            share = groups.share_of(self._peers, local_rank, peer, node, notices)
            fast = available & self._priority_cpus
            if groups.count_within(fast) >= max(share.parts_in_use, share.position + 1):
                return groups.take_share(fast, share)
            notices.append(_too_few_priority_cores(groups.count_within(fast), node))
            cpus, ranks = available, self._peers.ranks_on(node, local_rank)
        elif groups and policy in DIVIDING_POLICIES:
            share = groups.share_of(self._peers, local_rank, peer, node, notices)
            cpus, ranks = groups.take_share(available, share), share.parts_in_use
        else:
            cpus, ranks = available, self._peers.ranks_on(node, local_rank)
            if policy == "node" and (kept := self._cpus_to_keep(available, ranks, local_rank)):
                notices.append(_few_local_cpus(available, kept, node))
                return kept

        # A rank needs a CPU for its main thread, and at least one more for its data loaders.
        is_crowded = len(available) < 2 * ranks or len(available) * 8 <= len(wanted)
        if (available < wanted and is_crowded) or len(cpus) == 1 < len(wanted):
            notices.append(_few_cpus(cpus, wanted, node))
        return cpus

    def for_helpers(self, cpus: frozenset[int], nodes: Iterable[int]) -> frozenset[int]:
        """The rest of a rank's nodes, for its helpers. Empty if nothing is left.

        That is the CPUs which no rank has for itself. Where the ranks have divided them all, it is the other ranks'.
        """
        on_nodes = frozenset[int]().union(*(self._machine.nodes[node].cpus or () for node in nodes))
        # A rank that had to leave its launcher's mask takes its helpers along.
        rest = (on_nodes & self._masked_cpus or on_nodes & self._job_cpus) - cpus
        if isinstance(self._policy, tuple):
            return rest.difference(*self._policy) or rest
        if self._policy == "priority":
            return rest - self._priority_cpus
        return rest

    def _cpus_to_keep(self, local: frozenset[int], ranks_on_node: int, local_rank: int) -> frozenset[int] | None:
        """All the CPUs that a rank holds, where confining it to the `local` ones would cost more than it can gain.

        That is so if the job holds at most half of the host, and the rank would keep half of its share or less. A
        lone rank with five CPUs, one of them beside its GPU, keeps all five.
        """
        siblings, mask = self._peers.siblings, self._limits.affinity
        job = self._job_cpus
        held = self._masked_cpus if mask and local <= mask else job
        is_launchers_slice = len(held) < len(job) and (siblings.count or 1) > 1 and not siblings.share_one_mask
        if is_launchers_slice:
            ranks = ranks_on_node = len(siblings.same_mask) or 1
        else:
            job, ranks = held, max(self._peers.rank_count, ranks_on_node)
        loses_half = len(local) / ranks_on_node <= len(held) / ranks / 2
        return held if loses_half and len(job) <= len(self._online) / 2 and local < held else None

    def _listed(self, listed: frozenset[int], node: int, notices: list[Notice]) -> frozenset[int]:
        """The CPUs that the user listed for this rank, as far as the job may use them."""
        cpus = self._allowed_part(listed, "the rank's entry in the cpus option", notices)
        remedy = "correct --cpus (NEMO_NUMA_CPUS)"
        if cpus != listed:
            cause = f"the listed CPUs {format_list(listed - cpus)} are offline or not allowed, and are left out"
            notices.append(Notice("cpus-dropped", cause, remedy))
        node_cpus = self._machine.nodes[node].cpus
        if node_cpus and (remote := cpus - node_cpus):
            cause = f"the listed CPUs {format_list(remote)} are outside the GPU's node {node}"
            notices.append(Notice("cpus-remote", cause, remedy))
        return cpus

    def _allowed_part(self, wanted: frozenset[int], wanted_name: str, notices: list[Notice]) -> frozenset[int]:
        """The wanted CPUs that are in the inherited mask. If there are none, the wanted CPUs in the job's cpuset.

        A launcher's default binding knows nothing of GPUs. If mpirun puts a rank on CPUs 0-3 while its GPU is beside
        CPUs 32-63, the rank leaves that mask. It can never leave the cpuset, which holds the job's own CPUs.
        """
        online = self._online
        if not (online and self._machine.all_nodes):
            online |= wanted  # This source can't tell that a CPU is offline.
        in_cpuset = _within(_within(wanted, online), self._limits.cpuset)
        if in_mask := _within(in_cpuset, self._limits.affinity):
            return in_mask

        cpuset = _within(online, self._limits.cpuset)
        missed = f"{wanted_name} (CPUs {format_list(wanted)})"
        if not in_cpuset:
            cause = f"the job's cpuset (CPUs {format_list(cpuset) or 'none'}) misses {missed}"
            raise NumaError("cpuset-misses-node", cause, _REQUEST_LOCAL_CPUS)
        mask = format_list(_within(cpuset, self._limits.affinity))
        cause = f"the inherited mask (CPUs {mask}) misses {missed}, so the rank moves to other CPUs of its job"
        notices.append(Notice("mask-moved", cause, "use mpirun --bind-to none or srun --cpu-bind=none"))
        return in_cpuset

    def _without_isolated(
        self, wanted: frozenset[int], available: frozenset[int], notices: list[Notice]
    ) -> tuple[frozenset[int], frozenset[int]]:
        """Both sets without the isolated CPUs, unless no other CPU is available.

        The kernel never moves a thread between isolated CPUs to balance the load. A rank with the isolated CPUs 4-7
        would run all its threads on one of them, and leave three idle.
        """
        isolated = self._machine.isolated
        if isolated.isdisjoint(wanted):
            return wanted, available
        if available - isolated:
            return wanted - isolated, available - isolated
        cause = (
            f"the only CPUs that the rank may use beside its GPU ({format_list(available)}) are isolated "
            "(isolcpus), so the kernel will not spread the rank's threads over them"
        )
        remedy = "give the job CPUs that are not isolated, or pin each thread in the program, or use cpus=none"
        notices.append(Notice("cpus-isolated", cause, remedy))
        return wanted, available


def _within(cpus: frozenset[int], limit: frozenset[int] | None) -> frozenset[int]:
    """The part of `cpus` within `limit`. It is the same object if nothing is cut, so that ranks share one set."""
    return cpus if not limit or cpus <= limit else cpus & limit


def _few_cpus(cpus: frozenset[int], wanted: frozenset[int], node: int) -> Notice:
    cause = (
        f"the rank is left with only {len(cpus)} of the {len(wanted)} CPUs beside its GPU on node {node} "
        f"(numbered {format_list(cpus)})"
    )
    remedy = (
        "request more CPUs (on Slurm, cpus_per_task or --cpus-per-task), "
        "or stop the launcher's own binding (mpirun --bind-to none, srun --cpu-bind=none)"
    )
    return Notice("few-cpus", cause, remedy)


def _too_few_priority_cores(count: int, node: int) -> Notice:
    cause = (
        f"the job may use {counted(count, 'priority core')} on node {node}, which is not one for each rank there, "
        "so cpus=priority means node"
    )
    return Notice("no-priority-cores", cause, "request the whole host, and stop the launcher's own binding")


def _few_local_cpus(local: frozenset[int], kept: frozenset[int], node: int) -> Notice:
    cause = (
        f"only {len(local)} of the rank's {len(kept)} CPUs ({format_list(local)}) can be had beside its GPU on "
        f"node {node}, so the rank keeps them all"
    )
    return Notice("few-cpus", cause, _REQUEST_LOCAL_CPUS)


def _refuse_overlap(machine: Machine, node: int) -> None:
    node_cpus = machine.nodes[node].cpus or frozenset()
    for other, details in machine.nodes.items():
        if other != node and (both := node_cpus.intersection(details.cpus or ())):
            cause = f"nodes {node} and {other} both claim CPUs {format_list(both)}"
            raise NumaError("bad-topology", cause, "update the firmware, whose NUMA tables are wrong")
