"""The container of another process: its PID there, its cpuset, and its limits on locked memory, /dev/shm and CPU.

Only commands need these, so this file is not carried into a rank. None means no limit, or an unknown one.
"""

import functools
import glob
import os
import re
from dataclasses import dataclass

from ..idsets import parse_list
from .cgroup import group_folders
from .process import Process
from .tree import Tree

_HOSTS_PID_NAMESPACE = "pid:[4026531836]"  # The kernel's PROC_PID_INIT_INO.
_CAP_IPC_LOCK = 1 << 14
_EFFECTIVE_CPUS = ("cpuset.effective_cpus", "cpuset.cpus.effective")  # In cgroup v1 and v2.
_DEEPEST_CGROUP = 6  # Levels above our own container that are searched.
_parse_cached = functools.lru_cache(maxsize=256)(parse_list)  # Every round of the agent reads the same lists again.


def sees_host_pids(tree: Tree) -> bool:
    return tree.link("/proc/self/ns/pid") == _HOSTS_PID_NAMESPACE


def inner_pid(process: Process) -> int:
    """The PID that the process has inside its container."""
    pids = process.status("NSpid").split()
    return int(pids[-1]) if pids else process.pid


def find_cpuset_file(pid: int) -> str | None:
    """The file that lists the CPUs which the process can have. The kubelet may change its content at any time."""
    folders = _cpuset_folders(pid)
    files = (f"{folder}/{name}" for name in _EFFECTIVE_CPUS for folder in folders)
    return next(filter(os.path.exists, files), None)


def read_cpuset_file(file: str | None) -> frozenset[int] | None:
    return Tree().optional(file, _parse_cached) if file else None


def is_confined_by_slurm(pid: int) -> bool:
    """Whether the cpuset is that of a Slurm step. Any other cpuset may also hold the CPUs of other jobs."""
    steps = [folder for folder in _cpuset_folders(pid) if "slurm" in folder and "/step_" in folder]
    return any(Tree().optional(f"{folder}/cpuset.cpus", parse_list) for folder in steps)


def _cpuset_folders(pid: int) -> list[str]:
    """The folders of the process's cgroup and its ancestors, innermost first. A pod needs the host's /sys/fs/cgroup."""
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


@dataclass(frozen=True)
class CpuQuota:
    cpus: float
    periods: int  # Since the cgroup began.
    throttled_periods: int


def read_memlock_limit(tree: Tree, pid: int) -> int | None:
    process = Process(pid, tree.root)
    if int(process.status("CapEff") or "0", 16) & _CAP_IPC_LOCK:
        return None
    soft_limit = re.search(r"^Max locked memory +(\d+)", process.read("limits") or "", re.MULTILINE)
    return int(soft_limit[1]) if soft_limit else None


def read_shm_size(tree: Tree, pid: int) -> int | None:
    try:
        shm = os.statvfs(Process(pid, tree.root).path("root/dev/shm"))
    except OSError:
        return None
    return shm.f_blocks * shm.f_frsize or None


def read_cpu_quotas(tree: Tree, pid: int) -> list[CpuQuota]:
    """The CPU quotas of the process's cgroup and its ancestors, in cgroup v1 or v2."""
    folders = group_folders(tree, "cpu", pid)
    if any("/.." in folder for folder in folders):  # Our namespace hides them.
        return []
    quotas = []
    for folder in reversed(folders):
        if cpus := _quota_in_cpus(tree, folder):
            stat = tree.optional(f"{folder}/cpu.stat", str) or ""
            counts = {name: int(count) for name, count in re.findall(r"(\w+) (\d+)", stat)}
            quotas.append(CpuQuota(cpus, counts.get("nr_periods", 0), counts.get("nr_throttled", 0)))
    return quotas


def _quota_in_cpus(tree: Tree, folder: str) -> float | None:
    quota, _, period = (tree.optional(f"{folder}/cpu.max", str) or "").partition(" ")
    quota = quota or tree.optional(f"{folder}/cpu.cfs_quota_us", str) or ""
    period = period or tree.optional(f"{folder}/cpu.cfs_period_us", str) or ""
    if quota.isdecimal() and period.isdecimal():  # No quota is "max" or -1.
        return int(quota) / int(period)
    return None
