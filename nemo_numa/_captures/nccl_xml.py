"""Reads the XML of NCCL and RCCL: a dump (NCCL_TOPO_DUMP_FILE), or a vendor's NCCL_TOPO_FILE."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from nemo_numa._captures import bounds
from nemo_numa._captures.pci_devices import check_unique, in_order, is_efa
from nemo_numa._captures.topology import Topology, lacks, refuse_shared_cpus, unnamed_port
from nemo_numa._captures.xml_document import Element, attribute, required, speed
from nemo_numa._rank.errors import Notice
from nemo_numa._rank.idsets import parse_id
from nemo_numa._rank.machine import Gpu, Location, Machine, Node, Port
from nemo_numa._rank.pci import AMD, NVIDIA, is_gpu, normalize_address

_NETWORK_CLASS, _INFINIBAND_CLASS = 0x02, 0x0207
_NO_GPUS = "none of its <pci> elements has a GPU's class or a <gpu> element"


def read_nccl(system: Element) -> Topology:
    cpus = system.findall("cpu")
    if not cpus:
        raise lacks("the <cpu> elements that hold the NUMA nodes")
    notes: tuple[Notice, ...] = ()
    if (hosts := len({cpu.get("host_hash") for cpu in cpus})) > 1:  # A dump from an NVLink domain of several hosts.
        cpus = [cpu for cpu in cpus if cpu.get("host_hash") == cpus[0].get("host_hash")]
        cause = f"the file describes {hosts} hosts, and the first is planned"
        notes = (Notice("several-machines", cause, "keep only another host's <cpu> elements to plan that one"),)

    numbers = [_node_number(cpu) for cpu in cpus]
    numbered = any(number is not None for number in numbers)
    if not numbered:  # A machine without NUMA.
        numbers = [0] * len(cpus)
    sets = bounds.CpuSets()
    nodes: dict[int, Node] = {}
    devices: list[tuple[Element, Location]] = []
    for cpu, number in zip(cpus, numbers, strict=True):
        node = Node(attribute(cpu, "affinity", sets.from_mask) or None)
        if number is not None and nodes.setdefault(number, node) != node:
            raise ValueError(f"it gives node {number} two different affinities")
        devices.append((cpu, Location(node=number)))  # A NIC may hang on the <cpu> itself.
        devices += _walk(cpu, number, ())
    refuse_shared_cpus(nodes, "correct the file: give each <cpu> the mask in /sys/devices/system/node/nodeN/cpumap")

    gpus = _gpus(devices)
    machine = Machine(dict(sorted(nodes.items())), gpus, _ports(devices), all_nodes=False, nodes_numbered=numbered)
    return Topology(machine, "nccl", notes, _NO_GPUS)


def _node_number(cpu: Element) -> int | None:
    if required(cpu, "numaid", str) == "-1":
        return None
    return required(cpu, "numaid", parse_id)


def _gpus(devices: list[tuple[Element, Location]]) -> tuple[Gpu, ...]:
    """In the order of `dev`, which is the runtime's number. Each partition of an AMD GPU has a <gpu> of its own."""
    packages = []
    for element, location in devices:
        if _is_gpu(element):
            stated = {attribute(gpu, "dev", int) for gpu in element.findall("gpu")}
            own = sorted(number for number in stated if number is not None)
            if _hex_attribute(element, "vendor") == NVIDIA:
                own = own[:1]
            packages.append((Gpu(location), own))
    return in_order(packages)


def _walk(parent: Element, node: int | None, above: tuple[str, ...]) -> Iterator[tuple[Element, Location]]:
    """Each <pci> below `parent`, with its location.

    NCCL writes one element for a whole PCI switch. A `Location.path` also has the switch's ports, and the host bridge
    and root port above it, so stand-ins for those are added.
    """
    for pci in parent.findall("pci"):
        address = required(pci, "busid", normalize_address)
        path = (*above, f"port to {address}") if above else ()
        yield pci, Location(address, node, path=path)
        way_here = path or (f"bridge to {address}", f"port to {address}")
        yield from _walk(pci, node, (*way_here, address))


def _hex_attribute(pci: Element, name: str) -> int | None:
    if pci.tag != "pci":  # A <cpu> has a vendor too, but as a name.
        return None
    return attribute(pci, name, lambda text: int(text, 16))


def _pci_class(pci: Element) -> int:
    return (_hex_attribute(pci, "class") or 0) >> 8


def _is_gpu(pci: Element) -> bool:
    # Hand-written files often give no vendor. AMD stands in, since its GPUs come in every class.
    by_class = is_gpu(_hex_attribute(pci, "vendor") or AMD, _pci_class(pci), _hex_attribute(pci, "device"))
    return pci.tag == "pci" and (by_class or pci.find("gpu") is not None)


def _link_rate(pci: Element) -> float | None:
    """The PCI link's rate in Gb/s: 16 lanes of `16.0 GT/s PCIe` carry 252.1, once their encoding is taken off."""
    transfers = attribute(pci, "link_speed", lambda text: speed(text.partition("GT")[0]) if "GT" in text else None)
    lanes = attribute(pci, "link_width", speed)
    if not (transfers and lanes):
        return None
    return round(transfers * lanes * (8 / 10 if transfers < 8 else 128 / 130), 1)


def _ports(devices: list[tuple[Element, Location]]) -> tuple[Port, ...]:
    ports: list[Port] = []
    for element, location in devices:
        kind = "infiniband" if _pci_class(element) == _INFINIBAND_CLASS else None
        if is_efa(_hex_attribute(element, "vendor"), _hex_attribute(element, "device")):
            kind = "efa"
        nets = element.findall("nic/net")
        for name, number, rate in _rdma_ports(nets):
            ports.append(Port(name, number, location, kind, rate=rate, link_rate=_link_rate(element)))
        if not nets and _pci_class(element) >> 8 == _NETWORK_CLASS:
            ports.append(unnamed_port(location, kind, _link_rate(element)))
    check_unique((port.label for port in ports if not port.named), "NIC")
    return _each_port_once(ports)


def _each_port_once(ports: list[Port]) -> tuple[Port, ...]:
    """A port can be listed again in a merged device (`a+b`), or under its Data Direct path, which NCCL prefers."""
    by_label: dict[str, Port] = {}
    for port in sorted(ports, key=lambda port: ("+" in port.name, not port.name.endswith("_dma"))):
        names = port.name.split("+")
        bounds.check_count(len(by_label) + len(names), bounds.PORTS, "NIC ports")
        for name in filter(None, names):
            rate = port.rate and port.rate / len(names)
            part = replace(port, name=name.removesuffix("_dma"), rate=rate)
            by_label.setdefault(part.label, part)
    return tuple(by_label.values())


def _rdma_ports(nets: list[Element]) -> Iterator[tuple[str, int, float | None]]:
    """Name, port number and Gb/s. Port 0 marks a TCP interface."""
    stated = sorted(
        ((attribute(net, "port", int), net) for net in nets if net.get("net") != "0"),
        key=lambda pair: pair[0] or 0,
    )
    seen: Counter[str] = Counter()
    for number, net in stated:
        if number == 0:
            continue
        name = required(net, "name", str)
        seen[name] += 1
        megabits = attribute(net, "speed", speed)
        # The Slingshot plugin of some releases gave kb/s.
        rate = megabits and megabits / (1e6 if megabits > 1e7 else 1e3)
        # NCCL's `port` counts on through all the devices of a card, so `mlx5_1` with port="2" is mlx5_1:1.
        # Only mlx4 puts a card's two ports on one device, where the second can be the only one up.
        yield name, min(number or 1, 2) if name.startswith("mlx4") else seen[name], rate
