"""CPUs, from /sys/devices/system/cpu: how they group into cores, caches and sockets, and which are isolated."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from ..idsets import parse_list
from ..machine import Machine
from .nodes import CPUS
from .tree import Tree


def read_isolated_cpus(tree: Tree) -> frozenset[int]:
    """The CPUs that the kernel's isolcpus parameter keeps out of load balancing."""
    return tree.optional(f"{CPUS}/isolated", parse_list) or frozenset()


def sockets_of_nodes(machine: Machine, tree: Tree) -> tuple[frozenset[int], ...] | None:
    """The sockets, from one file for each node and not one for each CPU. A node is on the socket of its first CPU."""
    return _sockets(tree.optional, (node.cpus for node in machine.nodes.values() if node.cpus))


def _core(tree: Tree, folder: str) -> frozenset[int] | None:
    return tree.cpus(f"{folder}/topology/thread_siblings_list", f"{folder}/topology/thread_siblings")


def _last_level_cache(tree: Tree, folder: str) -> frozenset[int] | None:
    caches = [f"{folder}/cache/index{index}" for index in tree.numbered(f"{folder}/cache", "index")]
    caches = [cache for cache in caches if tree.value(f"{cache}/type", str) != "Instruction"]
    if not caches:
        return None
    last = max(caches, key=lambda cache: tree.value(f"{cache}/level", int) or 0)
    return tree.cpus(f"{last}/shared_cpu_list", f"{last}/shared_cpu_map")


def _sockets(read: Callable[..., int | None], parts: Iterable[Collection[int]]) -> tuple[frozenset[int], ...] | None:
    """Join the `parts` whose first CPUs share a socket. Where Linux numbers every socket -1, they count as one."""
    packages: dict[int | None, set[int]] = {}
    for cpus in parts:
        packages.setdefault(read(f"{CPUS}/cpu{min(cpus)}/topology/physical_package_id", int), set()).update(cpus)
    return None if None in packages else tuple(map(frozenset, packages.values()))


def _groups(
    tree: Tree, online: frozenset[int], group_of: Callable[[Tree, str], frozenset[int] | None]
) -> tuple[frozenset[int], ...] | None:
    groups = []
    left = set(online)
    for cpu in sorted(online):
        if cpu in left:  # One read covers the whole group.
            group = group_of(tree, f"{CPUS}/cpu{cpu}")
            if not group:
                return None
            groups.append(group & left | {cpu})
            left -= groups[-1]
    return tuple(groups)


def with_cpu_groups(machine: Machine, tree: Tree, kinds: Collection[str] = ("cores", "caches", "sockets")) -> Machine:
    """A copy of `machine` with these kinds of groups. A kind that sysfs doesn't describe stays None."""
    online = machine.online_cpus
    machine = replace(machine)
    if "cores" in kinds:
        machine.cores = _groups(tree, online, _core) or None
    if "caches" in kinds:
        machine.caches = _groups(tree, online, _last_level_cache) or None
    if "sockets" in kinds:
        machine.sockets = _sockets(tree.value, ({cpu} for cpu in sorted(online))) or None
    return machine
