"""What the picture shows: a machine's GPUs and ports, nested by socket, node and switch."""

from dataclasses import dataclass, field

from nemo_numa._commands.plan.plan import Plan
from nemo_numa._rank.machine import Gpu, Location, Machine, Port
from nemo_numa._rank.pci import address_order
from nemo_numa._rank.placement import RankPlacement
from nemo_numa._rank.plan.locality import Locality


@dataclass(frozen=True)
class Seat:
    """A GPU with its rank, a GPU that no rank uses, or a rank without a GPU."""

    gpu_index: int | None  # Among all the machine's GPUs.
    gpu: Gpu | None
    rank: RankPlacement | None


@dataclass
class Cluster:
    """A box in the picture: the devices below one switch or host bridge."""

    kind: str
    name: str
    seats: list[Seat] = field(default_factory=list)
    ports: list[Port] = field(default_factory=list)


# Socket, then node, each None where it is unknown.
Outline = dict[int | None, dict[int | None, list[Cluster]]]

# A cluster is known by its kind and name. Devices whose place is unknown share this one, which gets no box.
_UNGROUPED = ("", "")


def outline(plan: Plan) -> Outline:
    machine = plan.machine
    locality = Locality(machine, plan.settings)
    clusters: dict[int | None, dict[tuple[str, str], Cluster]] = {node: {} for node in machine.cpu_nodes}

    def cluster(node: int | None, key: tuple[str, str]) -> Cluster:
        return clusters.setdefault(node, {}).setdefault(key, Cluster(*key))

    for seat in _seats(plan):
        if seat.gpu:
            cluster(locality.find(seat.gpu.location), _gpu_key(seat.gpu)).seats.append(seat)
        elif seat.rank:
            cluster(seat.rank.numa, _UNGROUPED).seats.append(seat)
    for port in sorted(machine.ports, key=lambda port: (address_order(port.location.address), port.number)):
        cluster(locality.find(port.location), _port_key(machine, port)).ports.append(port)

    sockets: Outline = {}
    for node, own in clusters.items():
        sockets.setdefault(_socket(machine, node), {})[node] = list(own.values())
    return sockets


def _seats(plan: Plan) -> list[Seat]:
    machine = plan.machine
    indices = range(len(machine.gpus)) if machine.visible is None else machine.visible
    users: dict[int, list[RankPlacement | None]] = {}
    for rank in plan.ranks:
        for index in rank.gpu_indices:
            users.setdefault(indices[index], []).append(rank)
    seats = []
    for index, gpu in enumerate(machine.gpus):
        for user in users.get(index, [None]):
            seats.append(Seat(index, gpu, user))
    for rank in plan.ranks:
        if not rank.gpu_indices:
            seats.append(Seat(None, None, rank))
    return seats


def _gpu_key(gpu: Gpu) -> tuple[str, str]:
    """A source without paths still tells which devices share a switch."""
    mates = _switch_mates(gpu)
    return ("PCIe switch", f"of {mates[0]}") if mates else _by_path(gpu.location)


def _port_key(machine: Machine, port: Port) -> tuple[str, str]:
    for gpu in machine.gpus:
        if port.name in _switch_mates(gpu):
            return _gpu_key(gpu)
    return _by_path(port.location)


def _by_path(location: Location) -> tuple[str, str]:
    """A path runs from the host bridge through a root port to the outermost switch, if there is one."""
    if len(location.path) > 2:
        return "PCIe switch", location.path[2]
    if location.path:
        return "host bridge", location.path[0].removeprefix("pci")
    return _UNGROUPED


def _switch_mates(gpu: Gpu) -> list[str]:
    return [name for name, distance in (gpu.nic_distances or {}).items() if distance in ("PIX", "PXB")]


def _socket(machine: Machine, node: int | None) -> int | None:
    cpus = None if node is None else machine.nodes[node].cpus
    for number, socket_cpus in enumerate(machine.sockets or ()):
        if cpus and cpus <= socket_cpus:
            return number
    return None
