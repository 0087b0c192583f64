"""The container of another process: its PID there, its cpuset, and its limits on locked memory, /dev/shm and CPU.

Only commands need these, so this file is not carried into a rank. None means no limit, or an unknown one.
"""

import os
import re
from dataclasses import dataclass

from ..idsets import parse_list
from .cgroup import group_folders, kernel_forgets_masks, read_groups
from .process import Process
from .tree import Tree

_HOSTS_PID_NAMESPACE = "pid:[4026531836]"  # The kernel's PROC_PID_INIT_INO.


def sees_host_pids(tree: Tree) -> bool:
    return tree.link("/proc/self/ns/pid") == _HOSTS_PID_NAMESPACE


def inner_pid(process: Process) -> int:
    """The PID that the process has inside its container."""
    pids = process.status("NSpid").split()
    return int(pids[-1]) if pids else process.pid


def kubelet_can_erase_masks_of(process: Process) -> bool:
    """`cgroup.kubelet_can_erase_masks`, for another process."""
    if not kernel_forgets_masks(os.uname().release):
        return False
    return (
        os.path.exists(process.path("root/dev/termination-log"))
        or "KUBERNETES_SERVICE_HOST" in (process.environment() or {})
        or "kubepods" in read_groups(Tree(), process.pid)
    )


def folders_of(tree: Tree, controller: str, pid: int) -> list[str]:
    """The folders of the process's cgroup and its ancestors, innermost first. Empty if our namespace hides them."""
    folders = group_folders(tree, controller, pid)
    if any("/.." in folder for folder in folders):
        return []
    return folders[::-1]


def read_cpuset(tree: Tree, pid: int) -> frozenset[int] | None:
    for folder in folders_of(tree, "cpuset", pid):
        for name in ("cpuset.cpus.effective", "cpuset.effective_cpus"):
            if cpus := tree.optional(f"{folder}/{name}", parse_list):
                return cpus
    return None


_CAP_IPC_LOCK = 1 << 14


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
    quotas = []
    for folder in folders_of(tree, "cpu", pid):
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
