"""Deciding which of a node's NICs go with which GPUs, for `cluster claim`.

The first way uses an attribute that both drivers publish, such as the PCIe root. The second way uses a capture of the
machine, and names the devices by their PCI addresses.
"""

import contextlib
import math
from dataclasses import dataclass

from nemo_numa._cluster.dra.devices import Attribute, DraDevice
from nemo_numa._rank.errors import InputError, Notice, counted
from nemo_numa._rank.machine import Machine
from nemo_numa._rank.options import Settings
from nemo_numa._rank.pci import address_order, normalize_address
from nemo_numa._rank.plan.locality import Locality
from nemo_numa._rank.plan.nic_matching import match_nics, nic_distance

NIC_NODE = "dra.net/numaNode"
_NEAREST_FIRST = ("resource.kubernetes.io/pcieRoot", "resource.kubernetes.io/numaNode", NIC_NODE)
_ADDRESSES = ("resource.kubernetes.io/pciBusID", "dra.net/pciAddress")


@dataclass(frozen=True)
class DeviceGroup:
    """Some GPUs and their NICs."""

    gpus: list[DraDevice]
    nics: list[DraDevice]

    @property
    def nodes(self) -> frozenset[Attribute | None]:
        """The NUMA nodes of the group's NICs. None stands for a NIC that doesn't say."""
        return frozenset(nic.attributes.get(NIC_NODE) for nic in self.nics)


@dataclass(frozen=True)
class Pairing:
    groups: list[DeviceGroup]
    attribute: str = ""  # The attribute that the devices of a group share. Empty if they are paired by address.
    on_one_node: bool = False  # Whether several groups can be held to one NUMA node.
    gpu_address: str = ""  # If the devices are paired by address, the attributes that hold the addresses.
    nic_address: str = ""
    warnings: tuple[Notice, ...] = ()


def _known_values(device: DraDevice, attribute: str) -> tuple[Attribute, ...]:
    return tuple(member for member in device.members(attribute) if member.value != -1)  # -1 is an unknown NUMA node.


def _groups(gpus: list[DraDevice], nics: list[DraDevice], attribute: str) -> list[DeviceGroup]:
    """The GPUs that have the same value of the attribute, each group with its NICs. The largest groups come first."""
    groups: dict[tuple[Attribute, ...], DeviceGroup] = {}
    for gpu in gpus:
        if values := _known_values(gpu, attribute):
            groups.setdefault(values, DeviceGroup([], [])).gpus.append(gpu)
    for nic in nics:
        # A NIC whose attribute is a list may match several groups. It joins the group that matches earliest in its
        # list and earliest in the group's list. So a NIC on the nodes [1, 0] joins the GPUs on node 1.
        for value in _known_values(nic, attribute):
            if matching := [values for values in groups if value in values]:
                _, nearest = min((values.index(value), values) for values in matching)
                groups[nearest].nics.append(nic)
                break
    # A VM may hang the devices of every NUMA node on one PCIe root. Such a group says nothing about what is near.
    useful = [group for group in groups.values() if len(group.nodes) == 1]
    return sorted(useful, key=lambda group: -len(group.gpus))


def _fill(groups: list[DeviceGroup], count: int) -> list[DeviceGroup]:
    """Take `count` GPUs, group by group, with their NICs. The result is empty if the groups have too few GPUs.

    Part of a group gets its share of the NICs, rounded up. So 1 GPU of a group with 2 GPUs and 3 NICs gets 2 NICs.
    """
    chosen = []
    for group in groups:
        gpus = group.gpus[:count]
        share = math.ceil(len(gpus) * len(group.nics) / len(group.gpus))
        chosen.append(DeviceGroup(gpus, group.nics[:share]))
        count -= len(gpus)
        if not count:
            return chosen
    return []


def by_attribute(gpus: list[DraDevice], nics: list[DraDevice], count: int) -> Pairing | None:
    """Pair `count` GPUs by the nearest attribute that serves, on one NUMA node if possible. None if none serves."""
    for attribute in _NEAREST_FIRST:
        groups = _groups(gpus, nics, attribute)
        for nodes in dict.fromkeys(group.nodes for group in groups if None not in group.nodes):
            if chosen := _fill([group for group in groups if group.nodes == nodes], count):
                return Pairing(chosen, attribute, on_one_node=len(chosen) > 1)
        if chosen := _fill(groups, count):
            return Pairing(chosen, attribute)
    return None


def _addressed(devices: list[DraDevice]) -> tuple[str, dict[str | None, DraDevice]]:
    """The attribute that holds the devices' PCI addresses, and the devices by address."""
    attribute = max(_ADDRESSES, key=lambda name: sum(name in device.attributes for device in devices))
    found: dict[str | None, DraDevice] = {}
    for device in devices:
        with contextlib.suppress(ValueError):
            found[normalize_address(str(device.value(attribute)))] = device
    return attribute, found


def by_address(gpus: list[DraDevice], nics: list[DraDevice], count: int, machine: Machine, first: int) -> Pairing:
    """Take `count` GPUs from number `first` on, with the NICs that `nemo-numa plan` would give them.

    The GPUs are numbered by NUMA node and then by address. With 4 and 4 GPUs, `first=4` starts at NUMA node 1.
    """
    all_gpus = (*machine.gpus, *machine.hidden_gpus)
    if all_gpus and not any(gpu.location.address for gpu in all_gpus):
        cause = "the topology file gives no PCI addresses for its GPUs; the table of `nvidia-smi topo -m` has none"
        raise InputError("needs-topology", cause, "run `nemo-numa capture host.json` on the node, and use host.json")
    gpu_attribute, gpu_at = _addressed(gpus)
    nic_attribute, nic_at = _addressed(nics)
    peers = [gpu for gpu in all_gpus if gpu.location.address in gpu_at]
    by_port = {port.location.address: port for port in machine.ports if port.location.address in nic_at}
    ports = [by_port[address] for address in sorted(by_port, key=address_order)]
    if len(peers) < len(gpus) or len(ports) < len(nics):
        known = f"{len(peers)} of the slices' {counted(len(gpus), 'GPU')}"
        known += f" and {len(ports)} of their {counted(len(nics), 'NIC')}"
        remedy = f"give --topology a capture of the node itself, and use drivers that publish {' or '.join(_ADDRESSES)}"
        raise InputError("other-machine", f"the topology has the PCI addresses of {known}", remedy)
    if first + count > len(peers):
        raise InputError("too-few-devices", f"the last GPU is number {len(peers) - 1}", "lower --first-gpu")

    locality = Locality(machine, Settings())
    nodes = {gpu.location.address: locality.find(gpu.location) for gpu in peers}
    if None in nodes.values():
        raise InputError("needs-topology", "the topology does not give each GPU's NUMA node", "capture one that does")
    peers.sort(key=lambda gpu: (nodes[gpu.location.address], address_order(gpu.location.address)))
    distances = [
        [nic_distance(machine, gpu, nodes[gpu.location.address], port, locality.find(port.location)) for port in ports]
        for gpu in peers
    ]
    matched = match_nics([[cost for cost, _ in row] for row in distances], spread=False)
    chosen = range(first, first + count)
    own_gpus = [gpu_at[peers[gpu].location.address] for gpu in chosen]
    own_nics = [nic_at[ports[nic].location.address] for nic in sorted({nic for gpu in chosen for nic in matched[gpu]})]

    warnings = []
    if count < len(peers):
        cause = "the claim names particular devices, so each node can run only one such pod at a time"
        warnings.append(Notice("pinned-claim", cause, "write a template for the other GPUs with --first-gpu"))
    if any(distances[gpu][nic][1] == "SYS" for gpu in chosen for nic in matched[gpu]):
        warnings.append(Notice("nic-remote", "a GPU has no NIC on its NUMA node", "choose other GPUs with --first-gpu"))
    group = DeviceGroup(own_gpus, own_nics)
    return Pairing([group], gpu_address=gpu_attribute, nic_address=nic_attribute, warnings=tuple(warnings))
