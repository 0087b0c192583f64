"""Finding another process's cpuset, also from inside a pod that has the host's /sys/fs/cgroup mounted."""

import functools
import glob
import os

from nemo_numa._rank.host.cgroup import group_folders
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.idsets import parse_list

_EFFECTIVE_CPUS = ("cpuset.effective_cpus", "cpuset.cpus.effective")  # In cgroup v1 and v2.
_DEEPEST_CGROUP = 6  # Levels above the agent's container that are searched.
_parse_cached = functools.lru_cache(maxsize=256)(parse_list)  # Every round reads the same lists again.


def find_cpuset_file(pid: int) -> str | None:
    """The file that lists the CPUs which the process can have. The kubelet may change its content at any time."""
    folders = _folders_of(pid)
    files = (f"{folder}/{name}" for name in _EFFECTIVE_CPUS for folder in folders)
    return next(filter(os.path.exists, files), None)


def read_cpuset_file(file: str | None) -> frozenset[int] | None:
    return Tree().optional(file, _parse_cached) if file else None


def is_confined_by_slurm(pid: int) -> bool:
    """Whether the cpuset is that of a Slurm step. Any other cpuset may also hold the CPUs of other jobs."""
    steps = [folder for folder in _folders_of(pid) if "slurm" in folder and "/step_" in folder]
    return any(Tree().optional(f"{folder}/cpuset.cpus", parse_list) for folder in steps)


def _folders_of(pid: int) -> list[str]:
    """The folders of the process's cgroup and its ancestors, innermost first."""
    folders = group_folders(Tree(), "cpuset", pid)[::-1]
    if not (folders and "/../" in folders[0]):
        return folders
    # A pod is shown the path from its own cgroup, such as /../../podUID/CONTAINER. That end is unique on the host.
    mount, end = folders[0].partition("/../")[0], folders[0].rpartition("/../")[2]
    for depth in range(_DEEPEST_CGROUP):
        if found := glob.glob(f"{mount}/{'*/' * depth}{glob.escape(end)}"):
            steps = found[0].split("/")
            return ["/".join(steps[:count]) for count in range(len(steps), mount.count("/"), -1)]
    return []
