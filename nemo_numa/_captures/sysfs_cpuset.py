"""Reads the cpuset of the process that made a copy of /sys and /proc. A live rank asks the kernel instead."""

from nemo_numa._captures import bounds
from nemo_numa._rank.host.cgroup import read_memory_limit
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.idsets import parse_list
from nemo_numa._rank.machine import Limits

# cgroup v2, cgroup v1 and the older cpuset file system: the files that hwloc reads too.
_FILE_NAMES = ("cpuset.{}.effective", "cpuset.{}", "{}")
_USUAL_MOUNTS = ["/sys/fs/cgroup/cpuset", "/sys/fs/cgroup"]


def read_copied_limits(tree: Tree) -> Limits:
    folders = _cpuset_folders(tree)
    cpus, memory_nodes = (_first_list(tree, folders, kind) for kind in ("cpus", "mems"))
    return Limits(cpus, cpus, memory_nodes, read_memory_limit(tree))


def _rows(tree: Tree, path: str, separator: str | None, width: int) -> list[list[str]]:
    rows = (line.split(separator, width - 1) for line in (tree.optional(path, str) or "").splitlines())
    return [row for row in rows if len(row) == width]


def _cpuset_folders(tree: Tree) -> list[str]:
    """The process's cpuset, then its ancestors: a cgroup without the controller has no files of its own."""
    mounts = []
    for _, folder, kind, options, _ in _rows(tree, "/proc/mounts", None, 5):
        if kind in ("cpuset", "cgroup2") or (kind == "cgroup" and "cpuset" in options.split(",")):
            mounts.append(folder)
    groups = {}  # The cgroup's path for each controller. In cgroup v2 the controller's name is empty.
    for _, controllers, path in _rows(tree, "/proc/self/cgroup", ":", 3):
        groups.update(dict.fromkeys(controllers.split(","), path))
    group = tree.optional("/proc/self/cpuset", str) or groups.get("cpuset") or groups.get("") or "/"
    steps = [step for step in group.split("/") if step not in ("", "..")][: bounds.NESTING]
    folders = []
    for depth in reversed(range(len(steps) + 1)):
        for mount in mounts or _USUAL_MOUNTS:
            folders.append("/".join([mount, *steps[:depth]]))
    return folders


def _first_list(tree: Tree, folders: list[str], kind: str) -> frozenset[int] | None:
    for folder in folders:
        for name in _FILE_NAMES:
            if ids := tree.value(f"{folder}/{name.format(kind)}", parse_list):
                return ids
    return None
