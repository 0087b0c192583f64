"""The GPUs among which a node's cores and the host's NICs are divided. These GPUs are called the peers.

Ranks don't talk to each other. Instead, every rank lists the same peers in the same order, divides everything among
them, and takes the part of its own GPU. The parts of different ranks therefore never overlap.

Normally the peers are the visible GPUs. But a rank may see only its own GPU, as under `srun --gpus-per-task=1`, where
every rank calls its GPU number 0. The peers are then all of the host's GPUs, in the order of their PCI addresses.
"""

from dataclasses import dataclass

from ..machine import Gpu, Location, Machine
from ..options import Settings
from ..pci import address_order
from .locality import Locality


@dataclass
class Siblings:
    """What the launcher tells about the job's ranks on this host."""

    count: int | None = None
    share_one_mask: bool = False  # Whether all of them start with the same CPU mask, as torchrun's workers do.
    # Where the launcher gave its ranks different masks: the local ranks that have the same mask as this rank.
    same_mask: tuple[int, ...] = ()
    launchers_mask: frozenset[int] = frozenset()  # The CPUs of the launcher's own process, if it is known.


class Peers:
    def __init__(self, machine: Machine, settings: Settings, locality: Locality, siblings: Siblings) -> None:
        self.siblings = siblings
        self.visible = machine.visible_gpus
        self.gpus_per_rank = settings.gpus_per_rank or 1
        self.ranks_per_gpu = settings.ranks_per_gpu or 1
        if settings.nodes_by_rank:  # The user named each rank's node, so each rank gets an imaginary GPU there.
            self.visible = tuple(Gpu(Location(node=node)) for node in settings.nodes_by_rank)
            self.gpus_per_rank = self.ranks_per_gpu = 1
        # Whether the rank sees just as many GPUs as it needs, so that the other ranks' GPUs may be hidden from it.
        self.hidden = not settings.nodes_by_rank and len(self.visible) == self.gpus_per_rank

        self.gpus = self.visible
        if self.hidden:
            driver_shows_more = len(machine.gpus) > len(self.visible)
            on_host = machine.gpus if driver_shows_more else machine.gpus + machine.hidden_gpus
            self.gpus = tuple(sorted(on_host, key=lambda gpu: address_order(gpu.location.address)))

        # For each peer, the node that its rank runs on. None where that is unknown.
        gpu_nodes = [locality.find(gpu.location) for gpu in self.gpus]
        self.nodes = [None if node is None else locality.running_nodes(node)[0] for node in gpu_nodes]
        self._all_on_one_node = len(set(gpu_nodes)) == 1 and None not in gpu_nodes
        self.job_nodes = self._job_nodes()

    def _job_nodes(self) -> list[int | None]:
        """The node of each GPU of each rank. Three ranks, two to a GPU, on GPUs of nodes 0 and 1 give [0, 0, 1]."""
        nodes = []
        for first in range(0, len(self.nodes), self.gpus_per_rank):
            nodes += self.nodes[first : first + self.gpus_per_rank] * self.ranks_per_gpu
        ranks = self.siblings.count
        if not ranks or self.hidden:  # Any of the peers may be in use.
            return nodes
        if nodes and self.too_few_for(ranks - 1):
            return nodes[:1] * ranks * min(self.gpus_per_rank, len(self.gpus))
        return nodes[: ranks * self.gpus_per_rank]

    @property
    def rank_count(self) -> int:
        """How many ranks the host has. Where no launcher says, there is taken to be one for each visible GPU."""
        return self.siblings.count or (1 if self.hidden else len(self.job_nodes) // self.gpus_per_rank)

    def ranks_on_host(self, local_rank: int) -> int:
        return max(self.siblings.count or 0, local_rank + 1)

    def too_few_for(self, local_rank: int) -> bool:
        """Whether the job has ranks that get no GPU by their number, and that run on the GPUs' only node anyway."""
        if not self.gpus:
            return True
        seats = len(self.gpus) * self.ranks_per_gpu
        return self._all_on_one_node and not self.hidden and self.ranks_on_host(local_rank) > seats

    def ranks_on(self, node: int, local_rank: int) -> int:
        """How many ranks are known to share the CPUs that this rank has on `node`."""
        if self.siblings.same_mask:
            return len(self.siblings.same_mask)
        if self.too_few_for(local_rank):
            return self.ranks_on_host(local_rank)
        if self.hidden:
            return 1
        return self.job_nodes.count(node) // self.gpus_per_rank or 1

    def place_of(self, index: int) -> int:
        """Where the visible GPU `index` stands among the peers."""
        if not self.hidden:
            return index
        return next(place for place, gpu in enumerate(self.gpus) if gpu is self.visible[index])
