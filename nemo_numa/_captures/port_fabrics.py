"""Reads which NIC ports are BlueFields, and each port's InfiniBand subnet.

`plan` and `check` use these facts to warn when equally near ports may be on different fabrics. A rank never reads them.
"""

from dataclasses import replace

from nemo_numa._captures.pci_devices import is_dpu
from nemo_numa._rank.host.devices import read_id
from nemo_numa._rank.host.rdma import RDMA_DEVICES
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.machine import Machine, Port


def with_fabrics(machine: Machine, tree: Tree) -> Machine:
    ports = []
    for port in machine.ports:
        device = f"{RDMA_DEVICES}/{port.name}/device"
        dpu = is_dpu(read_id(tree, device, "vendor"), read_id(tree, device, "device"))
        ports.append(replace(port, dpu=dpu, subnet=_subnet(tree, port)))
    return replace(machine, ports=tuple(ports))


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
