"""The model of a machine, read live or from a file. `None` means that the source doesn't say."""

import re
from dataclasses import dataclass

from .errors import Notice

_GRACE = re.compile(r"\bG[HB]\d00\b")  # The models that share memory with a Grace CPU, such as GH200 and GB300.


@dataclass
class Node:
    cpus: frozenset[int] | None = None  # Online CPUs. Empty for GPU or CXL memory.
    memory: int | None = None  # Bytes.
    distances: dict[int, int] | None = None  # From this node to each node, in the firmware's units.

    @property
    def has_cpus(self) -> bool:
        return self.cpus is None or bool(self.cpus)


@dataclass
class Location:
    """Where a PCI device sits."""

    address: str | None = None  # As `pci.normalize_address` spells it.
    node: int | None = None  # As reported; -1 becomes None. `plan.locality` gives the node to bind to.
    local_cpus: frozenset[int] | None = None
    # The host bridge, the root port, then each switch's upstream and downstream port; not the device itself.
    path: tuple[str, ...] = ()
    fault: str | None = None  # Why the node can't be read. A fault stops only the ranks that need this device.


@dataclass
class Gpu:
    location: Location
    model: str | None = None
    ids: tuple[str, ...] = ()  # The GPU's UUID, and then the ids of its MIG devices.
    nic_distances: dict[str, str] | None = None  # NIC name to PIX, PXB, PHB, NODE or SYS, for sources without paths.
    lost: bool = False  # The driver counts the GPU, but can't reach it.
    partitioned: bool = False  # MIG is on.
    memory_node: int | None = None  # The NUMA node that is the GPU's own memory. Only `plan` and `check` read this.


@dataclass
class Port:
    """One port of a NIC."""

    name: str
    number: int
    location: Location
    kind: str | None = None  # infiniband, roce, efa or other.
    state: str | None = None  # ACTIVE, DOWN, ...
    rate: float | None = None  # Gb/s. 0 where the source holds rates and this port has none.
    link_rate: float | None = None  # The speed of the card's PCI link, in Gb/s.
    can_open: bool | None = None  # Whether the port's verbs device can be opened.
    named: bool = True  # False where the source holds no name, and `name` stands in for one.
    defect: str | None = None  # Why the port can't reach other hosts, although it is active.
    # Only `plan` and `check` read these.
    dpu: bool = False  # Whether the card is a BlueField.
    subnet: str | None = None  # What identifies an InfiniBand port's subnet.

    @property
    def label(self) -> str:
        return f"{self.name}:{self.number}"


@dataclass(frozen=True)
class PriorityCores:
    cpus: frozenset[int]
    source: str  # Where the answer came from, since a table can be wrong.


@dataclass
class Limits:
    """What the job may use. `None` is no limit."""

    affinity: frozenset[int] | None = None  # The mask that a rank inherits.
    cpuset: frozenset[int] | None = None  # The mask that a rank could widen to.
    memory_nodes: frozenset[int] | None = None
    memory: int | None = None  # Bytes.


@dataclass
class Machine:
    nodes: dict[int, Node]
    gpus: tuple[Gpu, ...] = ()  # In the order that a list of visible devices indexes.
    ports: tuple[Port, ...] = ()
    cores: tuple[frozenset[int], ...] | None = None  # The CPUs of each core.
    caches: tuple[frozenset[int], ...] | None = None  # The CPUs of each last-level cache.
    sockets: tuple[frozenset[int], ...] | None = None  # The CPUs of each socket.
    limits: Limits | None = None
    visible: tuple[int, ...] | None = None  # The indices into `gpus` that the runtime shows, in order. None: all.
    order_known: bool = True  # False where CUDA may number `gpus` in another order.
    hidden_gpus: tuple[Gpu, ...] = ()  # On the PCI bus, but kept from the driver by a container or cgroup.
    no_driver: Notice | None = None  # Why the driver gave no GPUs.
    doubts: tuple[Notice, ...] = ()  # Reasons why CUDA may number the GPUs otherwise than we do.
    by_id: bool = False  # `visible` comes from UUIDs or addresses, which no numbering changes.
    list_variables: str = "CUDA_VISIBLE_DEVICES"  # The variables that set `visible`, for messages.
    all_nodes: bool = True  # False where the source lists only the nodes that have devices.
    nodes_numbered: bool = True  # False where the source holds no node numbers, and the keys of `nodes` stand in.
    isolated: frozenset[int] = frozenset()  # CPUs over which the kernel balances no threads (isolcpus).
    priority: PriorityCores | None = None
    reports_gpu_memory: bool = False  # Whether the source says that a GPU's memory is a NUMA node.
    has_preferred_many: bool = True  # Whether the kernel has the memory policy MPOL_PREFERRED_MANY.
    is_gvisor: bool = False  # gVisor accepts a mask or a memory policy, and never applies it on the host.
    nccl_filter: str = ""  # NCCL_IB_HCA, as NCCL's configuration files set it.

    @property
    def has_gpu_memory_nodes(self) -> bool:
        """Whether the nodes without CPUs are GPU memory, as on GB200. Otherwise they are CXL memory or the like."""
        without_cpus = self.nodes.keys() - self.cpu_nodes
        return self.reports_gpu_memory or any(
            gpu.location.node in without_cpus or (bool(without_cpus) and _GRACE.search(gpu.model or "") is not None)
            for gpu in self.gpus
        )

    @property
    def cpu_nodes(self) -> list[int]:
        return sorted(number for number, node in self.nodes.items() if node.has_cpus)

    @property
    def online_cpus(self) -> frozenset[int]:
        return frozenset().union(*(node.cpus or () for node in self.nodes.values()))

    @property
    def visible_gpus(self) -> tuple[Gpu, ...]:
        return self.gpus if self.visible is None else tuple(self.gpus[index] for index in self.visible)

    def socket_with(self, cpus: frozenset[int]) -> frozenset[int]:
        """The CPUs of the socket that holds all of `cpus`. Empty if no socket is known to."""
        return next(filter(cpus.issubset, self.sockets or ()), frozenset())

    def distance(self, source: int, target: int) -> int:
        """The firmware's distance, or its usual values where the source has none."""
        return (self.nodes[source].distances or {}).get(target, 10 if source == target else 20)
