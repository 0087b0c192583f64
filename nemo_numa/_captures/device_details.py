"""Reads the facts about devices that `plan` and `check` warn by, and that a rank never needs.

They are the NUMA node that is a GPU's own memory, which NIC ports are BlueFields, and each port's InfiniBand subnet.
"""

from dataclasses import replace

from nemo_numa._captures.pci_devices import is_dpu
from nemo_numa._rank.host.devices import read_id
from nemo_numa._rank.host.nodes import gpu_memory_nodes
from nemo_numa._rank.host.rdma import RDMA_DEVICES
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.machine import Machine, Port


def with_device_details(machine: Machine, tree: Tree) -> Machine:
    nodes = gpu_memory_nodes(tree)
    gpus = tuple(replace(gpu, memory_node=nodes.get(gpu.location.address or "")) for gpu in machine.gpus)
    ports = []
    for port in machine.ports:
        device = f"{RDMA_DEVICES}/{port.name}/device"
        dpu = is_dpu(read_id(tree, device, "vendor"), read_id(tree, device, "device"))
        ports.append(replace(port, dpu=dpu, subnet=_subnet(tree, port)))
    return replace(machine, gpus=gpus, ports=tuple(ports))


def _subnet(tree: Tree, port: Port) -> str | None:
    """Such as `fe80:0000:0000:0000 SM 1`. RoCE's subnets are routed, so they tell nothing.

    Many sites leave the subnet prefix at its default, so the subnet manager's LID is added to tell subnets apart.
    """
    if port.kind != "infiniband":
        return None
    folder = f"{RDMA_DEVICES}/{port.name}/ports/{port.number}"
    gid, manager = tree.optional(f"{folder}/gids/0", str), read_id(tree, folder, "sm_lid")
    parts = [":".join(gid.split(":")[:4])] if gid else []  # The rest is the port's hardware address.
    if manager:
        parts.append(f"SM {manager}")
    return " ".join(parts) or None
