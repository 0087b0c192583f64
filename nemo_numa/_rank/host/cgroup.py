"""What this process may use: its mask, its cpuset and its cgroup's memory."""

import os
import re

from ..errors import raise_if_from_program
from ..idsets import parse_list
from ..machine import Limits
from .process import Process
from .tree import Tree

_NO_LIMIT = 1 << 60  # cgroup v1 spells "max" as a number just below 2**63.


def read_limits(tree: Tree, online: frozenset[int]) -> Limits:
    affinity = frozenset(os.sched_getaffinity(0))
    return Limits(affinity, widest_mask(online), read_memory_nodes(tree), read_memory_limit(tree))


def read_memory_nodes(tree: Tree, pid: int | str = "self") -> frozenset[int] | None:
    return parse_list(Process(pid, tree.root).status("Mems_allowed_list")) or None


def widest_mask(online: frozenset[int]) -> frozenset[int]:
    """Ask for every CPU and see what the kernel grants: a container can't always read its cpuset's files."""
    affinity = frozenset(os.sched_getaffinity(0))
    if online <= affinity:
        return affinity
    try:
        os.sched_setaffinity(0, online | affinity)
        return frozenset(os.sched_getaffinity(0))
    except OSError as error:
        raise_if_from_program(error)
        return affinity
    finally:
        if os.sched_getaffinity(0) != affinity:
            os.sched_setaffinity(0, affinity)


def read_groups(tree: Tree, pid: int | str = "self") -> str:
    """A line for each hierarchy: its number, its controllers and the process's group, between colons."""
    return tree.optional(f"/proc/{pid}/cgroup", str) or ""


def kubelet_can_erase_masks_of(process: Process) -> bool:
    """Whether the process is in a pod, on a kernel that forgets a thread's mask whenever its cpuset is rewritten."""
    if not kernel_forgets_masks(os.uname().release):
        return False
    environ = os.environ if process.pid == os.getpid() else process.environment() or {}
    has_kubelets_file = os.path.exists(process.path("root/dev/termination-log"))
    return has_kubelets_file or "KUBERNETES_SERVICE_HOST" in environ or "kubepods" in (process.read("cgroup") or "")


def kernel_forgets_masks(release: str) -> bool:
    """Linux remembers the mask that a thread asked for since 6.2."""
    return is_linux_before((6, 2), release)


def is_linux_before(version: tuple[int, int], release: str) -> bool:
    found = re.match(r"(\d+)\.(\d+)", release)
    return found is not None and (int(found[1]), int(found[2])) < version


def group_folders(tree: Tree, controller: str, pid: int | str = "self") -> list[str]:
    """The folders of the process's cgroup and its ancestors, for one controller, in cgroup v1 or v2."""
    folders = []
    for line in read_groups(tree, pid).splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        mount = f"/sys/fs/cgroup/{controller}" if controllers else "/sys/fs/cgroup"
        steps = group.rstrip("/").split("/")
        for depth in range(1, len(steps) + 1):
            folders.append(mount + "/".join(steps[:depth]))
    return folders


def read_memory_limit(tree: Tree) -> int | None:
    """The lowest memory limit on this process's cgroup and its ancestors."""
    limits = []
    for folder in group_folders(tree, "memory"):
        limit = tree.optional(f"{folder}/memory.max", int) or tree.optional(f"{folder}/memory.limit_in_bytes", int)
        if limit and limit < _NO_LIMIT:
            limits.append(limit)
    return min(limits, default=None)
