"""One rank's placement. The rank's GPUs decide its NUMA nodes, and the nodes decide its CPUs, memory and NICs."""

from dataclasses import replace

from ..errors import NoRankError, Notice, NumaError, counted
from ..identity import Identity
from ..idsets import format_list
from ..machine import Gpu, Location, Machine
from ..options import Settings, entry_for
from ..placement import RankPlacement
from .cpus import DIVIDING_POLICIES, CpuPlanner
from .locality import Locality
from .memory import place_memory, room_on, room_warnings
from .nics import NicPlanner
from .peers import Peers, Siblings

_UNDER_GVISOR = Notice(
    "gvisor",
    "the rank runs under gVisor, which passes no CPU mask or memory policy on to the host, so it is left unbound",
    "use an ordinary container runtime, or place the whole sandbox from the host with its cpuset",
)


class Planner:
    """Plans any rank of one host. Every rank makes a planner of its own, and `plan` uses one for all ranks."""

    def __init__(self, machine: Machine, settings: Settings, siblings: Siblings | None = None) -> None:
        self._host_notices = list(machine.doubts)
        if machine.is_gvisor and (settings.cpus, settings.memory) != ("none", "none"):
            settings = replace(settings, cpus="none", memory="none")
            self._host_notices.append(_UNDER_GVISOR)
        self.machine = machine
        self.settings = settings
        self.locality = Locality(machine, settings)
        self.peers = Peers(machine, settings, self.locality, siblings or Siblings())
        self.gpus = self.peers.visible
        self.gpus_per_rank = self.peers.gpus_per_rank
        self.ranks_per_gpu = self.peers.ranks_per_gpu
        self._cpu_planner = CpuPlanner(machine, settings, self.peers)
        # For ranks on these nodes: the memory policy, its nodes, the room and the warnings.
        self._memory: dict[tuple[int, ...], tuple[str, frozenset[int], int | None, list[Notice]]] = {}
        self._nics: NicPlanner | None = None

    @property
    def nics(self) -> NicPlanner:
        if self._nics is None:
            peers = self.peers.gpus or (Gpu(Location()),)
            self._nics = NicPlanner(self.machine, self.settings, self.locality, peers)
        return self._nics

    @property
    def usual_ranks(self) -> int:
        """As many ranks as the visible GPUs are enough for."""
        return (len(self.gpus) // self.gpus_per_rank or 1) * self.ranks_per_gpu

    @property
    def gpu_nodes(self) -> tuple[int | None, ...]:
        """The node of each visible GPU. None where that is unknown."""
        return tuple(self.locality.find(gpu.location) for gpu in self.gpus)

    def gpus_of(self, local_rank: int) -> tuple[int, ...]:
        """The GPUs that a local rank takes, if all ranks see all the GPUs.

        Local rank 3 takes GPU 3. With gpus_per_rank=2 it takes GPUs 6 and 7, and with ranks_per_gpu=2 it takes GPU 1.
        """
        first = local_rank // self.ranks_per_gpu * self.gpus_per_rank
        return tuple(range(first, first + self.gpus_per_rank))

    def place(self, local_rank: int, *indices: int) -> RankPlacement:
        """The placement of a rank that uses the visible GPUs with these indices. Raises NumaError."""
        settings = self.settings
        notices = list(self._host_notices)
        placement = RankPlacement(local_rank)
        if settings.nodes_by_rank:
            self.locality.checked(entry_for(local_rank, "numa_nodes", settings.nodes_by_rank))
            locations, peers = [self.gpus[local_rank].location], [local_rank]
        elif max(indices) >= len(self.gpus):
            locations, peers = [Location(node=self._node_without_gpu(local_rank, max(indices), notices))], []
        else:
            self._check_numbering(indices, notices)
            locations = [self.gpus[index].location for index in indices]
            peers = [self.peers.place_of(index) for index in indices]
            placement.gpu_indices = indices
            placement.gpu_addresses = tuple(location.address for location in locations if location.address)

        if settings.cpus == "none" and settings.memory == "none":  # Nothing needs the node, so it may be unknown.
            found = [self.locality.find(location) for location in locations]
            gpu_nodes = [node for node in found if node is not None]
        else:
            gpu_nodes = [self.locality.node_of(location) for location in locations]
        placement.nodes = tuple(dict.fromkeys(gpu_nodes))
        if len(placement.nodes) > 1:
            listed = ",".join(map(str, placement.nodes))
            cause = f"the rank's GPUs are on nodes {listed}, so it gets the CPUs and memory of all those nodes"
            notices.append(Notice("gpus-span-nodes", cause, "give each rank the GPUs of one node"))

        running_nodes = {node: self._running_nodes(node, notices) for node in placement.nodes}
        rank_nodes = tuple(dict.fromkeys(node for nodes in running_nodes.values() for node in nodes))
        if settings.cpus != "none":
            nodes_by_gpu = [running_nodes[node] for node in gpu_nodes]
            placement.cpus = self._cpus(local_rank, nodes_by_gpu, peers, notices)
            if placement.cpus and settings.helpers_get_node:
                placement.helper_cpus = self._cpu_planner.for_helpers(placement.cpus, rank_nodes)
        if settings.memory != "none":
            self._add_memory(placement, rank_nodes, notices)
        if settings.nic_export or isinstance(settings.nic, tuple) or (self.machine.ports and settings.nic != "none"):
            # A rank without a GPU of its own goes by the first visible GPU.
            peers = peers or [self.peers.place_of(0) if self.gpus else 0]
            placement.nics, placement.exports = self.nics.place(local_rank, peers, notices)
        placement.notices = tuple({notice.args: notice for notice in notices}.values())
        return placement

    def _running_nodes(self, gpu_node: int, notices: list[Notice]) -> tuple[int, ...]:
        nodes = self.locality.running_nodes(gpu_node)
        if self.settings.cpus in DIVIDING_POLICIES:
            nodes = nodes[:1]  # These policies divide one node among the ranks on it.
        if nodes != (gpu_node,):
            cause = (
                f"the job has no CPU on node {gpu_node}, where the rank's GPU is, so the rank runs on "
                f"node {format_list(nodes)} of the same socket"
            )
            remedy = (
                "request all CPUs of the socket, or ask the administrator to allocate by NUMA node "
                "(on Slurm, SlurmdParameters=numa_node_as_socket)"
            )
            notices.append(Notice("cpus-other-node", cause, remedy))
        return nodes

    def _cpus(
        self, local_rank: int, nodes_by_gpu: list[tuple[int, ...]], peers: list[int], notices: list[Notice]
    ) -> frozenset[int] | None:
        """A rank gets the CPUs of all its GPUs together. None where the source lists no CPUs."""
        cpus: frozenset[int] = frozenset()
        for place, nodes in enumerate(nodes_by_gpu):
            part = self._cpu_planner.place(local_rank, peers[place] if peers else None, nodes, notices)
            cpus = cpus | part if cpus else part  # No copy for a single GPU, so that a node's ranks share one set.
        return cpus or None

    def _add_memory(self, placement: RankPlacement, nodes: tuple[int, ...], notices: list[Notice]) -> None:
        machine, memory = self.machine, self.settings.memory
        if nodes not in self._memory:
            warnings: list[Notice] = []
            policy, memory_nodes = place_memory(machine, memory, nodes, warnings)
            room = None
            if memory == "bind":
                room = room_on(machine, self.peers, nodes, memory_nodes)
            self._memory[nodes] = policy, memory_nodes, room, warnings
        placement.memory_policy, placement.memory_nodes, placement.room, warnings = self._memory[nodes]
        notices += warnings
        # This warning is about the whole job, so only the first rank gives it.
        if placement.local_rank == 0 and memory == "bind":
            notices += room_warnings(machine, self.peers, nodes)

    def _node_without_gpu(self, local_rank: int, index: int, notices: list[Notice]) -> int:
        """The node for a rank whose GPU number `index` is not visible. Raises NumaError if there is a choice.

        Under MPS, eight ranks may share two GPUs, and local rank 5 then has no GPU 5. If both GPUs are on node 1, it
        doesn't matter which GPU the rank picks. A NIC export would still depend on the GPU.
        """
        machine = self.machine
        code, cause, remedy = _why_absent(machine, local_rank, index)
        candidates = self.gpus
        if candidates and (machine.doubts or not machine.order_known):
            candidates = machine.gpus  # CUDA may show other GPUs than we expect.
        nodes = {self.locality.find(location) for location in [gpu.location for gpu in candidates] or [Location()]}
        node = nodes.pop()
        if node is None or nodes or self.settings.nic_export:
            raise NumaError(code, cause, remedy)
        reason = "the host has one NUMA node" if self.locality.one_node else f"every visible GPU is on node {node}"
        notices.append(Notice(code, f"{cause}; {reason}, so the rank is placed there", remedy))
        return node

    def _check_numbering(self, indices: tuple[int, ...], notices: list[Notice]) -> None:
        """CUDA may give a number to another GPU than we do. That stops the rank, unless it changes no placement."""
        machine = self.machine
        if machine.doubts:
            for index in indices:
                self._refuse_if_lost(machine.visible[index] if machine.visible else index)
        if not machine.order_known:
            cause = "the GPUs are of mixed models, so the order in which CUDA numbers them is unknown"
            parts = ("gpu-order-unknown", cause, "set CUDA_DEVICE_ORDER=PCI_BUS_ID, or list the GPUs by UUID")
            if self._choice_matters(machine.gpus):
                raise NumaError(*parts)
            notices.append(Notice(*parts))

    def _refuse_if_lost(self, number: int) -> None:
        """NVIDIA doesn't document whether CUDA still counts a GPU that has fallen off the bus.

        If GPU 1 is lost, then CUDA's number 2 may mean GPU 2 or GPU 3.
        """
        machine = self.machine
        remedy = "reset the lost GPU, or list the others by UUID in CUDA_VISIBLE_DEVICES"
        if machine.gpus[number].lost:
            raise NumaError("gpu-lost", f"the driver has lost GPU {number}, which is this rank's", remedy)
        lost_before = [index for index, gpu in enumerate(machine.gpus[:number]) if gpu.lost]
        if not lost_before or machine.by_id:
            return
        working = [gpu for gpu in machine.gpus if not gpu.lost]
        if self._choice_matters((machine.gpus[number], *working[number : number + 1])):
            cause = f"the driver has lost GPU {lost_before[0]}, so which GPU CUDA calls {number} is unknown"
            raise NumaError("gpu-lost", cause, remedy)

    def _choice_matters(self, gpus: tuple[Gpu, ...]) -> bool:
        """Whether the rank's placement depends on which of these GPUs it uses."""
        return bool(self.settings.nic_export) or len({self.locality.find(gpu.location) for gpu in gpus}) > 1


def guess_gpus(planner: Planner, identity: Identity, own_list: bool = True) -> tuple[int, ...]:
    """Which of the visible GPUs a rank will use, as far as its launcher tells.

    A rank that sees just as many GPUs as it needs takes them, whatever its local rank. Pass `own_list=False` where
    the other ranks are known to see those same GPUs.
    """
    visible = len(planner.gpus)
    by_rank = planner.settings.nodes_by_rank
    if visible == planner.gpus_per_rank and own_list:
        return planner.gpus_of(0)
    if identity.launcher is None and visible > 1 and len(set(by_rank)) != 1:
        what = f"numa_nodes lists {visible} ranks" if by_rank else f"{visible} GPUs are visible"
        remedy = "start the ranks with torchrun, srun or mpirun, or call bind(device=N), or leave the follow option on"
        raise NoRankError("no-local-rank", f"{what}, and no launcher has set a local rank (LOCAL_RANK)", remedy)
    return planner.gpus_of(identity.local_rank)


def _why_absent(machine: Machine, local_rank: int, index: int) -> tuple[str, str, str]:
    """The code, cause and remedy for a rank whose GPU `index` is not visible."""
    if visible := len(machine.visible_gpus):
        cause = (
            f"there are more ranks than GPUs: local rank {local_rank} needs GPU {index}, "
            f"and sees only {counted(visible, 'GPU')}"
        )
        remedy = (
            "start one rank per GPU; or, if N ranks share each GPU, set ranks_per_gpu=N (--ranks-per-gpu, "
            "NEMO_NUMA_RANKS_PER_GPU); or name each rank's node with --numa-nodes"
        )
        return "too-many-ranks", cause, remedy
    if problem := machine.no_driver or next(iter(machine.doubts), None):
        return problem.code, problem.cause, problem.remedy
    cause = f"no GPU is visible (the driver shows {len(machine.gpus)})"
    return "no-gpu", cause, f"check {machine.list_variables}, or name each rank's node with --numa-nodes"
