"""NUMA nodes, from /sys/devices/system/node: their CPUs, sizes and distances."""

from ..idsets import parse_list
from ..machine import Node
from .devices import NVIDIA_GPUS, as_address
from .tree import Tree

NODES = "/sys/devices/system/node"
CPUS = "/sys/devices/system/cpu"


def read_online_cpus(tree: Tree) -> frozenset[int] | None:
    listed = tree.value(f"{CPUS}/online", parse_list)
    if listed:
        return listed
    online = (cpu for cpu in tree.numbered(CPUS, "cpu") if tree.optional(f"{CPUS}/cpu{cpu}/online", str) != "0")
    return frozenset(online) or None


def read_nodes(tree: Tree) -> dict[int, Node]:
    """The online nodes. A kernel built without NUMA has one."""
    online = read_online_cpus(tree)
    numbers = tree.numbered(NODES, "node")
    if not numbers:
        return {0: Node(online)} if online else {}
    nodes = {}
    for number in numbers:
        folder = f"{NODES}/node{number}"
        cpus = tree.cpus(f"{folder}/cpulist", f"{folder}/cpumap")
        if cpus and online:
            cpus &= online
        node = nodes[number] = Node(cpus, tree.optional(f"{folder}/meminfo", _total_memory))
        distances = tree.optional(f"{folder}/distance", _numbers) or []
        if len(distances) == len(numbers):
            node.distances = dict(zip(numbers, distances, strict=True))
    return nodes


def gpu_memory_nodes(tree: Tree) -> dict[str, int]:
    """The node that is each GPU's own memory, where the driver has made that memory a NUMA node."""
    nodes = {}
    for name in tree.names(NVIDIA_GPUS):
        status = tree.optional(f"{NVIDIA_GPUS}/{name}/numa_status", str) or ""
        node = status.partition("Node:")[2].partition("\n")[0].strip()
        if node.isdecimal() and (address := as_address(name)):
            nodes[address] = int(node)
    return nodes


def _numbers(text: str) -> list[int]:
    return list(map(int, text.split()))


def _total_memory(meminfo: str) -> int:
    return int(meminfo.partition("MemTotal:")[2].partition("kB")[0]) * 1024
