"""The NICs in the table of `nvidia-smi topo -m`, and how far each is from each GPU.

By the table's legend, SYS is a path between NUMA nodes and NODE a path within one. But some drivers print SYS for
both. In such a table, a NIC that is PHB from GPU 6 on node 1 is on node 1, though GPU 7 on node 1 shows SYS for it.
A NIC that shows SYS from every GPU could be anywhere.
"""

import re
from collections.abc import Iterator

from nemo_numa._captures.smi_matrix import GPU_NODE, NODES, Row
from nemo_numa._captures.topology import USE_A_CAPTURE
from nemo_numa._notices import some
from nemo_numa._rank.errors import Notice
from nemo_numa._rank.machine import Location, Port

_NEAR = ("PIX", "PXB", "PHB", "NODE")
_FAR = ("SYS", "SOC")  # SOC is the older name.


class NicLinks:
    def __init__(self, rows: list[Row], gpu_nodes: list[int | None]) -> None:
        self._gpus = list(zip(rows, gpu_nodes, strict=True))
        # For each NIC, the nodes of the GPUs that are near it.
        self._near_nodes: dict[str, set[int | None]] = {nic: set() for nic in rows[0].nic_links}
        for row, node in self._gpus:
            for nic, link in row.nic_links.items():
                if link in _NEAR:
                    self._near_nodes[nic].add(node)
                elif link not in _FAR:
                    raise ValueError(f"the link from {row.name} to {nic[:40]} is {link}, which is no PCI distance")
        self._sys_may_be_near = self._shows_sys_within_a_node() or self._shows_nothing_but_sys()

    def ports(self) -> tuple[Port, ...]:
        """A NIC that has no legend keeps its column's name, such as NIC0, which is not the device's name."""
        return tuple(
            Port(nic, 1, Location(node=self._node_of(nic)), named=not re.fullmatch(r"NIC\d+", nic))
            for nic in self._near_nodes
        )

    def distances(self, row: Row, gpu_node: int | None) -> dict[str, str]:
        distances = {}
        for nic, link in row.nic_links.items():
            if link in _NEAR:
                distances[nic] = link
            elif self._is_on_node(nic, gpu_node):
                distances[nic] = "NODE"
            elif self._sys_may_be_near and not self._near_nodes[nic]:
                distances[nic] = "unknown"
            else:
                distances[nic] = "SYS"
        return distances

    def warnings(self) -> Iterator[Notice]:
        if not (self._sys_may_be_near and self._near_nodes):
            return
        cause = "the table can't tell near NICs from far ones, because some drivers print SYS within a node too"
        if unplaced := some(nic for nic, nodes in self._near_nodes.items() if not nodes):
            cause += f". Nothing shows where {unplaced} sit, so their pairing with GPUs is arbitrary"
        else:
            cause += ". Each NIC is taken to be on the node of the GPUs that reach it without SYS"
        yield Notice("nic-distance-unknown", cause, USE_A_CAPTURE)

    def _node_of(self, nic: str) -> int | None:
        nodes = self._near_nodes[nic]
        return next(iter(nodes)) if len(nodes) == 1 else None

    def _is_on_node(self, nic: str, node: int | None) -> bool:
        return node is not None and self._node_of(nic) == node

    def _shows_sys_within_a_node(self) -> bool:
        node_of_gpu = {row.name: node for row, node in self._gpus}
        for row, node in self._gpus:
            if node is not None and any(node_of_gpu[gpu] == node for gpu, to in row.gpu_links.items() if to in _FAR):
                return True
            if any(self._is_on_node(nic, node) for nic, link in row.nic_links.items() if link in _FAR):
                return True
        return False

    def _shows_nothing_but_sys(self) -> bool:
        """Whether no NIC is near any GPU, on a host where that is hard to believe.

        With GPUs on nodes 0 and 1, the NICs would need a third node. With GPUs on nodes 1 and 3, they may well be on
        node 0. On Grace, whose GPU memory appears as further nodes, drivers are known to print SYS for every NIC.
        """
        rows = [row for row, _ in self._gpus]
        if any(self._near_nodes.values()) or any("NODE" in row.gpu_links.values() for row in rows):
            return False
        nodes = {node for _, node in self._gpus}
        is_grace = any(GPU_NODE in row.affinities or "," in row.affinities.get(NODES, "") for row in rows)
        return is_grace or (len(nodes) > 1 and nodes == set(range(len(nodes))))
