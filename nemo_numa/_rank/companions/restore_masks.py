"""A small process beside a rank, which restores the rank's CPUs after the kernel has erased them.

Before Linux 6.2, rewriting a cpuset gives every thread in it the whole cpuset. The kubelet rewrites the cpuset of each
pod that has no exclusive CPUs. This process is in the same cpuset, so its own mask shows when that has happened.
"""

import contextlib
import os
import time

from ..bind import log
from ..bind.kernel import mask_of, whole_cpuset
from ..bind.record import Record, own_record_of, parse_record
from ..bind.restorer import erasure_notice
from ..errors import Notice
from ..host.process import Process
from ..identity import Identity

_PAUSE = 0.5  # Seconds between two looks.


def main(pid: str, first_record: str) -> None:
    rank, record = Process(pid), parse_record(first_record)
    assert record
    _let_go_of_the_ranks_files()
    stat = os.open(rank.path("stat"), os.O_RDONLY)  # Unlike a PID, this can never come to mean another process.
    ranks_log = _file_id(rank.path("fd/2"))
    own_mask = _take_one_cpu(whole_cpuset())
    if os.fork():  # From here on we are not the rank's child, so the rank's `wait` doesn't see us.
        os._exit(0)
    os.setsid()

    has_warned = False
    while _is_running(stat):
        if mask_of(0) != own_mask:
            cpuset = whole_cpuset()
            own_mask = _take_one_cpu(cpuset)
            record = own_record_of(rank) or record  # The rank may have moved.
            cpus = (record.placement.cpus or cpuset) & cpuset
            # Below a shell, the rank's program is itself a descendant, and must not be taken for a helper.
            helper_cpus = record.placement.helper_cpus & cpuset if record.pid else frozenset()
            if cpus:
                _restore(rank, cpus, helper_cpus or cpus, cpuset)
            if cpus != cpuset and not has_warned and _file_id(rank.path("fd/2")) == ranks_log:
                has_warned = True
                _warn(rank, record, erasure_notice(cpus, cpuset))
        time.sleep(_PAUSE)


def _let_go_of_the_ranks_files() -> None:
    """Otherwise a pipe that the rank has inherited would stay open, and its working folder would stay busy."""
    os.chdir("/")
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor in (1, 2):
            os.dup2(0, descriptor)  # That is /dev/null.
        elif descriptor > 2:
            os.closerange(descriptor, descriptor + 1)  # Unlike close, this passes over the listing's own descriptor.


def _take_one_cpu(cpuset: frozenset[int]) -> frozenset[int]:
    with contextlib.suppress(OSError):  # If the cpuset has changed again, the next look sees that.
        os.sched_setaffinity(0, {max(cpuset)})
    return frozenset({max(cpuset)})


def _is_running(stat: int) -> bool:
    try:
        state = os.pread(stat, 4096, 0).rpartition(b") ")[2][:1]
    except OSError:
        return False
    return state not in (b"Z", b"X", b"")


def _restore(rank: Process, cpus: frozenset[int], helper_cpus: frozenset[int], cpuset: frozenset[int]) -> None:
    """A descendant that has bound itself has its own restorer."""
    for _pass in range(2):  # A thread that isn't restored yet may start another thread meanwhile.
        for process in (rank, *rank.descendants(leave_out=own_record_of)):
            for thread in process.threads():
                if mask_of(thread) == cpuset:
                    with contextlib.suppress(OSError):
                        os.sched_setaffinity(thread, cpus if process is rank else helper_cpus)


def _file_id(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _warn(rank: Process, record: Record, notice: Notice) -> None:
    """We open the rank's stderr only for this one line, so that we never keep its pipe from closing."""
    line = log.problem_line("warning", Identity(local_rank=record.placement.local_rank, rank=record.rank), notice)
    log.write_to(rank.path("fd/2"), os.O_APPEND, f"{line}\n")
