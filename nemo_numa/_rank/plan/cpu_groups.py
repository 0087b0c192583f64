"""The policies that go by sockets, cores or caches, and how some of them divide a node among its ranks."""

from dataclasses import dataclass

from ..errors import InputError, Notice, NumaError, counted
from ..machine import Limits, Machine
from .peers import Peers


@dataclass
class Share:
    """Which part of a node a rank takes: part number `position` of `parts`."""

    position: int = 0
    parts: int = 1
    parts_in_use: int = 1  # The first so many parts go to ranks. The rest are kept for GPUs that no rank uses.


class CpuGroups:
    """The sockets, cores or caches that `policy` goes by."""

    def __init__(self, machine: Machine, policy: str) -> None:
        groups, kind = {
            "socket": (machine.sockets, "socket"),
            "exclusive": (machine.cores, "core"),
            "priority": (machine.cores, "core"),
            "core-complex": (machine.caches, "last-level cache"),
        }[policy]
        if not groups:
            cause = f"cpus={policy} needs to know which CPUs share a {kind}, and this topology does not say"
            raise InputError("missing-data", cause, "use cpus=node, or plan from a file that `nemo-numa capture` wrote")
        self._policy, self._machine = policy, machine
        self._group_of = {cpu: group for group in groups for cpu in group}
        self._cpus_by_socket: dict[frozenset[int], frozenset[int]] = {}
        self._groups_within: dict[frozenset[int], list[frozenset[int]]] = {}

    def socket_of(self, node_cpus: frozenset[int]) -> frozenset[int]:
        """The CPUs of all the nodes on this node's socket. A node belongs to the socket of its first CPU."""
        if not node_cpus:
            return node_cpus
        if not self._cpus_by_socket:
            for node in self._machine.nodes.values():
                if node.cpus:
                    socket = self._group_of.get(min(node.cpus), node.cpus)
                    self._cpus_by_socket[socket] = node.cpus | self._cpus_by_socket.get(socket, frozenset())
        return self._cpus_by_socket[self._group_of.get(min(node_cpus), node_cpus)]

    def share_of(self, peers: Peers, local_rank: int, peer: int | None, node: int, notices: list[Notice]) -> Share:
        """Which part of `node` a rank takes, under a policy that divides the node.

        Normally the node is divided among the peers on it, in their order. If GPUs 4-7 are on node 1, the rank of
        GPU 6 takes the third of four parts. With ranks_per_gpu=2 there are eight parts, and GPU 6's ranks take the
        fifth and the sixth.
        """
        limits = self._machine.limits or Limits()
        node_cpus = self._machine.nodes[node].cpus or frozenset()
        mask = limits.affinity or node_cpus

        # If srun gave CPUs 0-7 to two ranks, split 0-7 between those two. Dividing 0-7 among all the peers of the
        # node would leave each rank a slice of a slice.
        same_mask = peers.siblings.same_mask
        if same_mask and not node_cpus <= mask and not node_cpus.isdisjoint(mask):
            return Share(same_mask.index(local_rank), len(same_mask), len(same_mask))

        # `torchrun --numa-binding=exclusive` has given each worker its own part of the node already.
        if frozenset() < mask & node_cpus < peers.siblings.launchers_mask & node_cpus:
            return Share()

        # Where some ranks have no GPU to go by, all ranks go by their local rank.
        ranks_on_host = peers.ranks_on_host(local_rank)
        if peer is None or peers.too_few_for(local_rank):
            return Share(local_rank, ranks_on_host, ranks_on_host)

        per_gpu = peers.ranks_per_gpu
        position_on_gpu = local_rank % per_gpu
        position = peers.nodes[:peer].count(node) * per_gpu + position_on_gpu
        parts = peers.nodes.count(node) * per_gpu
        if not peers.hidden:
            return Share(position, parts, peers.job_nodes.count(node) or 1)

        # The rank sees only its own GPU. It leaves room for the other GPUs if their ranks may have the same CPUs.
        is_exclusive = self._policy != "core-complex"
        if node_cpus.isdisjoint(mask):
            mask = limits.cpuset or node_cpus  # The rank is about to leave its mask.
        has_siblings_on_mask = peers.siblings.share_one_mask and ranks_on_host > 1 and len(self._machine.gpus) > 1
        if node_cpus <= mask or has_siblings_on_mask:
            return Share(position, parts, parts if is_exclusive else 1)

        # The mask is a piece of the node, which a launcher or a container has already cut for this GPU.
        if is_exclusive and ranks_on_host > per_gpu and mask == limits.cpuset:
            cause = (
                f"this rank can't see the GPUs of the job's other ranks, so cpus={self._policy} can't divide the "
                "cores, and all ranks in this cpuset share them"
            )
            notices.append(Notice("peers-hidden", cause, "show every rank all of the job's GPUs"))
        if peers.siblings.share_one_mask or mask == limits.cpuset:
            return Share(position_on_gpu, per_gpu, per_gpu)
        return Share()

    def count_within(self, cpus: frozenset[int]) -> int:
        return len({self._group_of[cpu] for cpu in cpus if cpu in self._group_of})

    def take_share(self, available: frozenset[int], share: Share) -> frozenset[int]:
        """The rank's part of the available CPUs.

        core-complex hands out whole caches in turn, the largest first. With three caches, the fourth rank shares the
        first rank's cache. exclusive cuts the cores into runs, and the first ranks take any cores that are left over.
        Ten cores for four ranks give the runs 0-2, 3-5, 6-7 and 8-9.
        """
        if available not in self._groups_within:
            touched = {self._group_of[cpu] for cpu in available if cpu in self._group_of}
            self._groups_within[available] = [group & available for group in sorted(touched, key=min)]
        groups = self._groups_within[available]
        if self._policy == "core-complex" and groups:
            return sorted(groups, key=len, reverse=True)[share.position % len(groups)]

        # Cores are kept for visible GPUs that no rank uses, as torchrun does, unless that leaves a rank without one.
        parts = share.parts
        if len(groups) < parts:
            parts = max(share.parts_in_use, share.position + 1)
        cores_each, left_over = divmod(len(groups), parts)
        if not cores_each:
            cause = (
                f"cpus={self._policy} needs a core for each of {counted(parts, 'rank')} on one node, "
                f"and the job may use only {counted(len(groups), 'core')} there"
            )
            remedy = "request more CPUs (on Slurm, cpus_per_task), stop the launcher's own binding, or use cpus=node"
            raise NumaError("too-few-cores", cause, remedy)
        first = share.position * cores_each + min(share.position, left_over)
        count = cores_each + 1 if share.position < left_over else cores_each
        return frozenset().union(*groups[first : first + count])
