"""Applying a placement to the calling thread, and reading it back from the kernel.

Either the whole placement takes effect, or the thread is put back as it was.
"""

import errno
import os
from dataclasses import replace

from ..errors import Notice, NumaError, raise_if_from_program
from ..host.cgroup import widest_mask
from ..host.nodes import read_online_cpus
from ..host.process import Process
from ..host.tree import Tree
from ..idsets import format_list
from ..placement import MemoryPolicy, RankPlacement
from . import libnuma

_FORBIDDEN = (errno.EPERM, errno.EACCES, errno.ENOSYS)
_MODES = ("none", "preferred", "bind", "interleave", "local", "preferred-many", "weighted-interleave")  # MPOL_*
_MODE_BITS = 0xFF  # The other bits of a mode are flags.


def mask_of(thread: int) -> frozenset[int]:
    """A thread's CPUs.

    Empty for a thread that has ended. Pass 0 for the calling thread, or a PID for that process's main thread.
    """
    return Process(thread).cpus()


def whole_cpuset() -> frozenset[int]:
    return widest_mask(read_online_cpus(Tree()) or frozenset())


def apply(planned: RankPlacement, memory_required: bool) -> RankPlacement:
    """Returns the placement as the kernel reports it afterwards. Raises NumaError."""
    before = os.sched_getaffinity(0)
    try:
        if planned.cpus:
            _set_cpus(planned.cpus)
        applied = _apply_memory(planned, memory_required)
    except BaseException:
        if os.sched_getaffinity(0) != before:
            os.sched_setaffinity(0, before)
        raise
    return replace(applied, cpus=frozenset(os.sched_getaffinity(0)))


def memory_policy() -> MemoryPolicy:
    """The calling thread's memory policy."""
    try:
        mode, nodes = libnuma.get_policy()
    except OSError as error:
        raise_if_from_program(error)
        return MemoryPolicy()
    mode &= _MODE_BITS
    return MemoryPolicy(_MODES[mode] if mode < len(_MODES) else "other", nodes)


def has_memory_policies() -> bool:
    """False on a kernel that was built without NUMA."""
    try:
        libnuma.get_policy()
    except OSError as error:
        raise_if_from_program(error)
        return error.errno != errno.ENOSYS
    return True


def _set_cpus(cpus: frozenset[int]) -> None:
    remedy = "check the container's cpuset and seccomp profile, or use cpus=none"
    try:
        libnuma.set_affinity(0, cpus)
    except OSError as error:
        raise_if_from_program(error)
        cause = f"the kernel refused CPUs {format_list(cpus)} (sched_setaffinity: {error.strerror})"
        raise NumaError("affinity-refused", cause, remedy) from None
    if (granted := os.sched_getaffinity(0)) != cpus:
        cause = f"the rank asked for CPUs {format_list(cpus)}, and the kernel reports {format_list(granted)}"
        raise NumaError("not-confirmed", cause, remedy)


def _apply_memory(planned: RankPlacement, required: bool) -> RankPlacement:
    if not planned.sets_memory:
        kept = memory_policy()
        status = "bound" if planned.cpus or planned.exports else "unbound"
        return replace(planned, memory_policy=kept.name, memory_nodes=kept.nodes, keeps_policy=True, status=status)
    try:
        before = libnuma.get_policy()
        libnuma.set_policy(_MODES.index(planned.memory_policy), planned.memory_nodes)
    except OSError as error:
        raise_if_from_program(error)
        return _without_memory_policy(planned, error, required)
    if (reported := memory_policy()) != planned.memory:
        libnuma.set_policy(*before)
        cause = f"the rank asked for memory {planned.memory}, and the kernel reports {reported}"
        raise NumaError("not-confirmed", cause, "check the job's cpuset.mems, or use memory=none")
    return replace(planned, status="bound")


def _without_memory_policy(planned: RankPlacement, error: OSError, required: bool) -> RankPlacement:
    """Containers often forbid set_mempolicy. Linux then puts each page on the node of the CPU that touches it first."""
    cause = f"the memory policy {planned.memory} cannot be set ({error.strerror})"
    if error.errno not in _FORBIDDEN:
        raise NumaError("memory-refused", cause, "check the job's cpuset.mems, or use memory=none") from None
    remedy = "add the SYS_NICE capability to the container"
    if required:
        raise NumaError("memory-forbidden", cause, f"{remedy}, or use memory=auto") from None
    notice = Notice("memory-forbidden", f"{cause}, so pages go to the node that first touches them", remedy)
    partial = replace(planned, memory_policy="first-touch", memory_nodes=frozenset(), room=None, status="partial")
    return partial.with_notices(notice)
