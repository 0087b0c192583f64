"""A rank's NICs: which RDMA ports are usable, which of them go to each GPU, and the variables that say so.

Every rank works out the NICs of all the peer GPUs (see `peers`), and takes those of its own GPUs. So all ranks agree
without talking to each other. The matching itself is in `nic_matching`.
"""

from collections.abc import Callable, Collection
from dataclasses import replace

from ..errors import InputError, Notice, NumaError
from ..machine import Gpu, Machine, Port
from ..options import Settings, entry_for
from ..pci import address_order
from ..placement import NicLink
from .locality import Locality
from .nic_matching import CostTable, match_nics, nic_distance

# Each library's variable, and the number of entries past which the library silently drops some.
EXPORTS = {"ucx": ("UCX_NET_DEVICES", 64), "nvshmem": ("NVSHMEM_HCA_LIST", 48), "nccl": ("NCCL_IB_HCA", 32)}
_FLOOR_BESIDE_UNNAMED_RATE = 50  # Gb/s.
_LEAST_RAIL_RATE = 100  # Gb/s. Half the fastest port's rate is enough, if that is less.


class NicPlanner:
    """Matches the peers with the usable ports once, and then answers for any rank."""

    def __init__(self, machine: Machine, settings: Settings, locality: Locality, peers: tuple[Gpu, ...]) -> None:
        self._machine = machine
        self._settings = settings = replace(settings, nic_filter=settings.nic_filter or machine.nccl_filter)
        self._peers = peers
        self._gpu_nodes = [locality.find(gpu.location) for gpu in peers]
        # Address order makes the answer independent of names and of the order of listing.
        self._ports = sorted(
            machine.ports,
            key=lambda port: (address_order(port.location.address), port.number, len(port.name), port.name),
        )
        self.port_nodes = {port.label: locality.find(port.location) for port in self._ports}
        self.usable, self.rejected = sort_ports(self._ports, peers, settings)
        self._matched: list[list[Port]] = [[] for _ in peers]
        self.costs: list[list[int]] = []  # From each peer to each usable port.
        if self.usable and settings.nic in ("nearest", "spread"):
            order = sorted(range(len(peers)), key=lambda peer: address_order(peers[peer].location.address))
            table = CostTable(machine, self.usable, [self.port_nodes[port.label] for port in self.usable])
            self.costs = [table.row(gpu, node) for gpu, node in zip(peers, self._gpu_nodes, strict=True)]
            costs = [self.costs[peer] for peer in order]
            for peer, nics in zip(order, match_nics(costs, settings.nic == "spread"), strict=True):
                self._matched[peer] = [self.usable[nic] for nic in nics]

    @property
    def idle(self) -> list[Port]:
        """The usable ports that the matching gives to no peer."""
        taken = {port.label for own in self._matched for port in own}
        return [port for port in self.usable if port.label not in taken]

    def place(
        self, local_rank: int, peers: list[int], notices: list[Notice]
    ) -> tuple[tuple[NicLink, ...], tuple[tuple[str, str], ...]]:
        """The NICs and exports of a rank whose GPUs are these peers."""
        settings = self._settings
        ports: dict[str, Port] = {}
        links: dict[str, NicLink] = {}
        for peer in peers:
            own = self._matched[peer]
            if isinstance(settings.nic, tuple):
                own = self._named(entry_for(local_rank, "nic", settings.nic))
            peers_links = tuple(self._link(peer, port) for port in own)
            for port, link in zip(own, peers_links, strict=True):
                ports.setdefault(port.label, port)
                links.setdefault(port.label, link)
            if settings.nic_export:
                notices += self.far_notices(local_rank, self._gpu_nodes[peer], peers_links)
        exports = self._exports(list(ports.values()), notices) if settings.nic_export else ()
        return tuple(links.values()), exports

    def _link(self, peer: int, port: Port) -> NicLink:
        gpu, gpu_node = self._peers[peer], self._gpu_nodes[peer]
        _cost, distance = nic_distance(self._machine, gpu, gpu_node, port, self.port_nodes[port.label])
        return NicLink(port.name, port.number, port.location.address, distance)

    def _exports(self, own: list[Port], notices: list[Notice]) -> tuple[tuple[str, str], ...]:
        settings = self._settings
        if not own:
            reasons = "; ".join(f"{label}: {reason}" for label, reason in list(self.rejected.items())[:8])
            cause = f"nic_export needs a NIC, and no RDMA port is usable ({reasons or 'there is none'})"
            remedy = "give the job an RDMA device, loosen the filter or rate, or drop the export"
            raise NumaError("no-nic", cause, remedy)
        exports = []
        for library in settings.nic_export:
            variable, limit = EXPORTS[library]
            # NCCL numbers NICs by their place in the list, so the ranks of a host must all have the same list.
            ports = self._ports_of_all_ranks() if library == "nccl" else own
            if library == "nccl" and all(port.kind == "efa" for port in ports):
                cause = (
                    "NCCL_IB_HCA has no effect on EFA, whose NCCL plugin chooses its own NICs, so it is not exported"
                )
                notices.append(Notice("efa-export", cause, "drop nccl from nic_export"))
                continue
            if len(ports) > limit:
                cause = f"{variable} would list {len(ports)} ports, and {library} reads only {limit}"
                raise NumaError("too-many-nics", cause, "narrow the choice with nic_filter")
            exports.append((variable, ("=" if library == "nccl" else "") + ",".join(port.label for port in ports)))
        return tuple(exports)

    def _ports_of_all_ranks(self) -> list[Port]:
        nic = self._settings.nic
        ports_by_rank = map(self._named, nic) if isinstance(nic, tuple) else self._matched
        labels = {port.label for ports in ports_by_rank for port in ports}
        return [port for port in self._ports if port.label in labels]

    def far_notices(self, local_rank: int, gpu_node: int | None, links: tuple[NicLink, ...]) -> list[Notice]:
        """The warning for those of a rank's NICs that may be on another socket than its GPU.

        SYS only means another NUMA node. A port on another node of the GPU's own socket is no cause for a warning.
        """
        machine = self._machine
        port_nodes = {link.label: self.port_nodes[link.label] for link in links if link.distance == "SYS"}
        gpu_node_cpus = None if gpu_node is None else machine.nodes[gpu_node].cpus
        socket = machine.socket_with(gpu_node_cpus) if gpu_node_cpus else frozenset()
        far = []
        for label, node in port_nodes.items():
            cpus = None if node is None else machine.nodes[node].cpus
            if not (cpus and cpus <= socket):
                far.append(label)
        if not far:
            return []
        port_nodes_unknown = all(port_nodes[label] is None for label in far)
        if gpu_node is None or (port_nodes_unknown and not any(gpu.nic_distances for gpu in machine.gpus)):
            where = "may be across sockets, as its node is unknown"
        elif machine.sockets:
            where = "is across sockets (SYS)"
        else:
            where = "is SYS: across sockets or NUMA nodes"
        cause = f"the path from local rank {local_rank}'s GPU to {','.join(far)} {where}"
        return [Notice("nic-remote", cause, "give the job a usable NIC beside that GPU, if the host has one")]

    def _named(self, entry: str) -> list[Port]:
        """The ports that the user named. A name outranks the filter and the rate, and mlx5_0 means all its ports."""
        ports = [port for port in self._ports if entry in (port.name, port.label)]
        if not ports:
            known = ",".join(port.label for port in self._ports[:40]) or "none"
            cause = f"the nic option names {entry}, and the ports here are: {known}"
            raise InputError("unknown-nic", cause, "correct --nic (NEMO_NUMA_NIC), or use nearest")
        working = [port for port in ports if not defect(port)]
        if not working:
            cause = f"the nic option names {entry}, and {defect(ports[0])}"
            raise NumaError("nic-unusable", cause, "repair the port, or name another")
        return working


def defect(port: Port) -> str | None:
    """Why the port can't carry traffic at all. None if it can."""
    if port.state not in (None, "ACTIVE"):
        return f"its state is {port.state}"
    if port.can_open is False:
        return "its verbs device under /dev/infiniband cannot be opened"
    return port.defect


def passes_filter(port: Port, nic_filter: str) -> bool:
    """Read the filter as NCCL reads NCCL_IB_HCA.

    Names are prefixes, so "mlx5_1" also selects mlx5_10. "=mlx5_1" selects only mlx5_1, and "^mlx5_1" excludes.
    """
    excludes = nic_filter.startswith("^")
    exact = nic_filter.removeprefix("^").startswith("=")
    has_entries = False
    for entry in nic_filter.removeprefix("^").removeprefix("=").split(","):
        name, _, numbers = entry.strip().partition(":")
        if not name:
            continue
        has_entries = True
        name_matches = port.name == name if exact else port.name.startswith(name)
        if name_matches and numbers.partition(":")[0] in ("", str(port.number)):
            return not excludes
    return excludes or not has_entries


def sort_ports(ports: list[Port], gpus: tuple[Gpu, ...], settings: Settings) -> tuple[list[Port], dict[str, str]]:
    """The usable ports, and why each other port was rejected, by its label."""
    rejected = {}
    for port in ports:
        if reason := defect(port):
            rejected[port.label] = reason
        elif not passes_filter(port, settings.nic_filter):
            rejected[port.label] = f"the filter {settings.nic_filter} leaves it out"
        elif port.rate == 0:
            rejected[port.label] = "it reports no rate"
    working = [port for port in ports if port.label not in rejected]
    rejected.update(_too_slow(working, ports, gpus, settings.nic_min_rate))
    return [port for port in working if port.label not in rejected], rejected


def _too_slow(
    working: list[Port], ports: list[Port], gpus: tuple[Gpu, ...], stated_floor: float | None
) -> dict[str, str]:
    """The reason for each working port that is too slow, by the port's label.

    By default a port must be as fast as the fastest, or be a rail. That leaves out a 25 Gb/s management port on a
    host whose fabric runs at 400 Gb/s, however near to a GPU the management port is.
    """
    by_link = all(port.rate is None for port in working)  # A file without rates may still give PCI link speeds.
    rates = {port.label: (port.link_rate if by_link else port.rate) or 0 for port in ports}
    floor, floor_name = stated_floor, "nic_min_rate"
    if floor is None:
        floor, floor_name = max((rates[port.label] for port in working), default=0), "the fastest usable port"
        # A port has no rate if its speed is newer than the kernel. It is then far faster than a management port.
        if floor < _FLOOR_BESIDE_UNNAMED_RATE and not by_link and any(port.rate is None for port in working):
            floor = _FLOOR_BESIDE_UNNAMED_RATE
            floor_name = "the floor beside a port that is too fast for the kernel to name"
    slow = [port.label for port in working if 0 < rates[port.label] < floor]
    if slow and stated_floor is None:
        rails = _slower_rails(ports, rates, gpus, fastest=floor)
        slow = [label for label in slow if label not in rails]
    measure = "its PCI link" if by_link else "its rate"
    return {label: f"{measure} is {rates[label]:g} Gb/s, slower than {floor_name} ({floor:g} Gb/s)" for label in slow}


def _slower_rails(ports: list[Port], rates: dict[str, float], gpus: tuple[Gpu, ...], fastest: float) -> set[str]:
    """The labels of the rails that are slower than the host's fastest port.

    A rail is a port that the host's design gives to a GPU: the fastest port behind that GPU's own PCIe switch. Say
    that eight GPUs each have a 200 Gb/s port on their switch, and the host also has two 400 Gb/s storage ports. The
    eight ports must stay usable, or all GPUs would crowd onto the storage ports.

    Such ports count as a design only if there is at least one for every two GPUs, so four for eight GPUs. Three would
    rather be storage ports, or rails that have fallen to a lower speed.
    """
    by_root_port: dict[tuple[str, ...], list[Port]] = {gpu.location.path[:2]: [] for gpu in gpus}
    for port in ports:
        root_port = port.location.path[:2]
        if len(root_port) == 2 and root_port in by_root_port and port.state in (None, "ACTIVE"):
            by_root_port[root_port].append(port)

    least_rate = min(fastest / 2, _LEAST_RAIL_RATE)
    rails = []
    for neighbours in by_root_port.values():
        best = max((rates[port.label] for port in neighbours), default=0)
        if least_rate <= best < fastest:
            rails += [port for port in neighbours if rates[port.label] == best]

    # A single port of another kind than the fastest ports, such as an InfiniBand host's Ethernet bond, is no rail.
    fastest_kinds = {port.kind for port in ports if rates[port.label] == fastest}
    is_front_end = len(rails) == 1 and rails[0].kind not in fastest_kinds
    if is_front_end or 2 * len(rails) < len(gpus):
        return set()
    return {port.label for port in rails}


def with_tcp_interfaces(ports: str, current: str, rdma_names: Collection[str], active: Callable[[], list[str]]) -> str:
    """Add TCP interfaces to a list of RDMA ports, since UCX_NET_DEVICES filters those too and UCX needs one.

    If the variable's `current` value is "mlx5_3:1,eth0", the port mlx5_0:1 becomes "mlx5_0:1,eth0". If the value
    names no interface, all the `active` interfaces are added.
    """
    entries = [entry.strip() for entry in current.removeprefix("^").split(",")]
    listed = [entry for entry in entries if entry not in ("", "all", *rdma_names) and ":" not in entry]
    if current.startswith("^"):
        listed = [name for name in active() if name not in listed]
    elif not listed:
        listed = active()
    return ",".join([*ports.split(","), *listed][: EXPORTS["ucx"][1]])
