"""Which NUMA node a device is on, and which nodes a rank beside that device can run on."""

from ..errors import NumaError
from ..idsets import format_list
from ..machine import Limits, Location, Machine
from ..options import Settings

_STATE_THE_NODES = "state the nodes with --numa-nodes (NEMO_NUMA_NODES), as ADDRESS=NODE,... or one per local rank"
_POLICIES_OF_ONE_NODE = ("node", "exclusive", "core-complex", "priority")


class Locality:
    """Answers both questions for one machine, under one set of options."""

    def __init__(self, machine: Machine, settings: Settings) -> None:
        self._machine = machine
        self._cpu_nodes = machine.cpu_nodes
        self.one_node = len(self._cpu_nodes) == 1 and machine.all_nodes
        self._stated_nodes = settings.numa_nodes if isinstance(settings.numa_nodes, dict) else {}
        self._needs_cpus_of_node = settings.cpus in _POLICIES_OF_ONE_NODE
        self._running_nodes: dict[int, tuple[int, ...]] = {}

    def checked(self, node: int) -> int:
        """Return a node that the user named, or raise NumaError if the host has no such node with CPUs."""
        if node not in self._cpu_nodes:
            cause = f"numa_nodes names node {node}, and the nodes with CPUs here are {format_list(self._cpu_nodes)}"
            raise NumaError("bad-node", cause, "correct --numa-nodes (NEMO_NUMA_NODES)")
        return node

    def node_of(self, device: Location) -> int:
        """The node with CPUs that is beside `device`. Raises NumaError if nothing says which node that is."""
        if self._stated_nodes and device.address:
            # The partitions of an AMD GPU are its PCI functions, so a node stated for function 0 holds for them all.
            for address in (device.address, device.address[:-1] + "0"):
                if address in self._stated_nodes:
                    return self.checked(self._stated_nodes[address])
        if self.one_node:
            return self._cpu_nodes[0]
        if device.node in self._cpu_nodes:
            return device.node
        return _node_by_local_cpus(self._machine, device)

    def find(self, device: Location) -> int | None:
        """Like `node_of`, but None in place of an error, for a device that the rank can do without."""
        try:
            return self.node_of(device)
        except NumaError:
            return None

    def running_nodes(self, gpu_node: int) -> tuple[int, ...]:
        """The nodes whose CPUs and memory a rank gets, if its GPU is on `gpu_node`. That is mostly `gpu_node` alone.

        Slurm pairs CPUs with GPUs by socket, and a socket can have several nodes. Say that socket 0 has node 0
        (CPUs 0-15) and node 1 (CPUs 16-31), and a job gets a GPU on node 0 with CPUs 16-23. The job can't have any
        CPU of node 0, but node 1 is nearly as good, so the rank runs on node 1.
        """
        if gpu_node not in self._running_nodes:
            self._running_nodes[gpu_node] = self._substitutes_for(gpu_node) or (gpu_node,)
        return self._running_nodes[gpu_node]

    def _substitutes_for(self, gpu_node: int) -> tuple[int, ...]:
        """If the job has no CPU of `gpu_node`: the socket's other nodes on which it has some, the most first."""
        machine = self._machine
        limits = machine.limits or Limits()
        node_cpus = machine.nodes[gpu_node].cpus
        if not (self._needs_cpus_of_node and node_cpus and limits.cpuset and node_cpus.isdisjoint(limits.cpuset)):
            return ()
        socket = machine.socket_with(node_cpus)
        allowed = socket & limits.cpuset
        allowed = allowed & (limits.affinity or allowed) or allowed  # The rank stays within its mask if it can.
        counts = {node: len(allowed.intersection(machine.nodes[node].cpus or ())) for node in self._cpu_nodes}
        return tuple(sorted((node for node in counts if counts[node]), key=lambda node: -counts[node]))


def _node_by_local_cpus(machine: Machine, device: Location) -> int:
    """The one node that holds the CPUs which the firmware calls local to `device`.

    This is for a device that reports no node with CPUs. A virtual machine often reports -1, which means "unknown"
    and is never taken for node 0. A Grace GPU can report the node of its own memory.
    """
    name = f"the GPU at {device.address}" if device.address else "a GPU"
    if device.fault:
        raise NumaError("bad-sysfs", device.fault, _STATE_THE_NODES)
    if device.node is not None and device.node > max(machine.nodes, default=-1):
        raise NumaError("bad-sysfs", f"{name} has numa_node {device.node}, which does not exist", _STATE_THE_NODES)
    local_cpus = device.local_cpus or frozenset()
    candidates = [node for node in machine.cpu_nodes if not local_cpus.isdisjoint(machine.nodes[node].cpus or ())]
    if len(candidates) == 1:
        return candidates[0]
    reported = "no NUMA node (numa_node -1)" if device.node is None else f"node {device.node}, which has no CPUs"
    nodes = format_list(machine.cpu_nodes)
    cause = f"{name} reports {reported}, and its list of local CPUs does not tell which of nodes {nodes} it is beside"
    raise NumaError("no-locality", cause, _STATE_THE_NODES)
