"""The state of a host that can slow a job: the widths of its PCIe links, and how its nodes' memory is being used.

Only commands need these, so this file is not carried into a rank.
"""

import re
from dataclasses import dataclass

from .devices import DEVICES, as_address, read_location
from .nodes import NODES
from .tree import Tree

_MOST_LANES = 32  # The kernel prints 0, 63 or 255 for a device that has no link of its own.
_BALANCES_BETWEEN_CPU_NODES = 1  # The next bit only moves pages between tiers of memory.


@dataclass(frozen=True)
class Link:
    address: str  # Of the link's lower end.
    lanes: int
    device_lanes: int  # The most lanes that the lower end can use.
    slot_lanes: int | None  # The same for the upper end, which a virtual machine may hide.


def read_links(tree: Tree, address: str) -> list[Link]:
    """The links between the CPU and a device, as far as they show. Some cards hold a switch of their own."""
    steps = [*filter(as_address, read_location(tree, address).path), address]
    links = []
    # From the device upwards, every second step is a link's lower end. The steps between are inside a switch.
    for place in range(len(steps) - 1, -1, -2):
        lanes = _lanes(tree, steps[place], "current_link_width")
        device_lanes = _lanes(tree, steps[place], "max_link_width")
        slot_lanes = _lanes(tree, steps[place - 1], "max_link_width") if place else None
        if lanes and device_lanes:
            links.append(Link(steps[place], lanes, device_lanes, slot_lanes))
    return links


def _lanes(tree: Tree, address: str, name: str) -> int | None:
    lanes = tree.optional(f"{DEVICES}/{address}/{name}", int)
    return lanes if lanes and lanes <= _MOST_LANES else None


@dataclass(frozen=True)
class Usage:
    """A node's memory at this moment, in bytes."""

    total: int
    file_cache: int
    available: int  # Free, or a cache that the kernel can drop.


def read_usage(tree: Tree, node: int) -> Usage:
    """The sizes are zero where the kernel doesn't give them."""
    meminfo = tree.optional(f"{NODES}/node{node}/meminfo", str) or ""
    entries = re.findall(r"(\S+):\s*(\d+) kB", meminfo)  # Such as "Node 0 MemFree:    1024 kB".
    sizes = {label: int(kib) * 1024 for label, kib in entries}
    file_cache = sizes.get("Active(file)", 0) + sizes.get("Inactive(file)", 0)
    available = sizes.get("MemFree", 0) + file_cache + sizes.get("SReclaimable", 0)
    return Usage(sizes.get("MemTotal", 0), file_cache, available)


def balances_automatically(tree: Tree) -> bool:
    """Whether the kernel moves pages and threads between nodes by itself (automatic NUMA balancing)."""
    mode = tree.optional("/proc/sys/kernel/numa_balancing", int) or 0
    return bool(mode & _BALANCES_BETWEEN_CPU_NODES)
