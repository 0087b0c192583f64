"""What one rank gets: its GPUs, nodes, CPUs, memory policy and NICs, with the warnings about them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from .errors import Notice
from .idsets import format_list

OUR_POLICIES = ("bind", "preferred", "preferred-many")


def size_label(size: int) -> str:
    return f"{size / 2**30:.1f}GiB"


@dataclass(frozen=True)
class MemoryPolicy:
    name: str = "none"  # The kernel's default policy.
    nodes: frozenset[int] = frozenset()

    def __str__(self) -> str:
        """The policy as logs and tables show it, such as "bind:0-1"."""
        return f"{self.name}:{format_list(self.nodes)}" if self.nodes else self.name


@dataclass
class NicLink:
    """A port that a rank has, and how far the port is from the rank's GPU."""

    name: str
    port: int
    pci: str | None
    distance: str  # PIX, PXB, PHB, NODE or SYS.

    @property
    def label(self) -> str:
        return f"{self.name}:{self.port}"


@dataclass
class RankPlacement:
    local_rank: int
    gpu_indices: tuple[int, ...] = ()  # Among the visible GPUs.
    gpu_addresses: tuple[str, ...] = ()
    nodes: tuple[int, ...] = ()  # The nodes of the rank's GPUs, in the order of the GPUs.
    cpus: frozenset[int] | None = None  # None if the mask is left alone, or the source lists no CPUs.
    memory_policy: str = "none"  # Once applied, this may also be first-touch, or any policy that is kept.
    memory_nodes: frozenset[int] = frozenset()
    nics: tuple[NicLink, ...] = ()
    exports: tuple[tuple[str, str], ...] = ()  # Variable and value.
    notices: tuple[Notice, ...] = ()
    status: str = "unbound"  # bound or partial, once the kernel has confirmed it; or following.
    room: int | None = None  # Bytes, under a strict bind: the nodes' memory, divided by the ranks that share them.
    gpu_from: str | None = None  # Why these are the process's GPUs: stated, used, selected or environment.
    keeps_policy: bool = False  # The memory policy is the program's own, or one that it has inherited.
    helper_cpus: frozenset[int] = frozenset()  # Empty where the rank's helpers share its CPUs.

    @property
    def gpu_pci(self) -> str | None:
        return self.gpu_addresses[0] if self.gpu_addresses else None

    @property
    def numa(self) -> int | None:
        return self.nodes[0] if self.nodes else None

    @property
    def sets_memory(self) -> bool:
        return self.memory_policy in OUR_POLICIES and not self.keeps_policy

    @property
    def memory(self) -> MemoryPolicy:
        return MemoryPolicy(self.memory_policy, self.memory_nodes)

    def with_notices(self, *more: Notice) -> RankPlacement:
        return replace(self, notices=(*self.notices, *more))

    def public_fields(self) -> dict[str, Any]:
        """The fields of the public `Placement`."""
        return {**self.as_json(), "status": self.status}

    def as_json(self) -> dict[str, Any]:
        """One entry of `plan --json`."""
        return {
            "local_rank": self.local_rank,
            "gpu_pci": self.gpu_pci,
            "numa": self.numa,
            "cpus": format_list(self.cpus) if self.cpus else None,
            "memory": {"policy": self.memory_policy, "nodes": sorted(self.memory_nodes)},
            "nics": [dict(vars(nic)) for nic in self.nics],
            "room": self.room,
            "gpus": list(self.gpu_addresses),
            "numa_nodes": list(self.nodes),
            "helper_cpus": format_list(self.helper_cpus) or None,
        }
