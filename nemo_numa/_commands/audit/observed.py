"""What the kernel reports of one process: where its threads may run, and where its memory is."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from nemo_numa._commands.audit.processes import Snapshot, Stat, read_stat
from nemo_numa._rank.host.numa_maps import Pages, read_pages, read_policy
from nemo_numa._rank.host.process import Process
from nemo_numa._rank.placement import MemoryPolicy


@dataclass(frozen=True)
class Thread:
    tid: int
    stat: Stat
    cpus: frozenset[int]  # Where it may run.


@dataclass(frozen=True)
class Observed:
    """`pages` is None, and `policies` is empty, where numa_maps is absent or may not be read."""

    pid: int
    threads: list[Thread]
    policies: dict[int, MemoryPolicy]  # By thread id.
    pages: Pages | None

    @property
    def main_thread(self) -> Thread:
        return next(thread for thread in self.threads if thread.tid == self.pid)

    @property
    def policy(self) -> MemoryPolicy | None:
        """The main thread's memory policy."""
        return self.policies.get(self.pid)

    def threads_outside(self, cpus: frozenset[int]) -> list[Thread]:
        """The threads that may run on some CPU other than `cpus`."""
        return [thread for thread in self.threads if not thread.cpus <= cpus]


def cpus_of(threads: list[Thread]) -> frozenset[int]:
    return frozenset().union(*(thread.cpus for thread in threads))


def observe(snapshot: Snapshot, *, with_memory: bool = True) -> Observed | None:
    """None for a process that has ended.

    Reading numa_maps can stall the process. Without `with_memory`, only the start of one such file is read, for the
    main thread's policy.
    """
    process = Process(snapshot.pid)
    threads = list(_read_threads(process))
    policies, pages = {}, None
    for tid in [thread.tid for thread in threads] if with_memory else [process.pid]:
        with contextlib.suppress(OSError):
            if policy := read_policy(process, tid):
                policies[tid] = policy
    if with_memory:
        with contextlib.suppress(OSError):
            pages = read_pages(process)
    if not (any(thread.tid == process.pid for thread in threads) and process.command()):  # A zombie has no command.
        return None
    return Observed(process.pid, threads, policies, pages)


def _read_threads(process: Process) -> Iterator[Thread]:
    masks: dict[frozenset[int], frozenset[int]] = {}  # A hundred threads can share one set of 200 CPUs.
    for tid in process.threads():
        if (stat := read_stat(process.pid, f"task/{tid}/stat")) and (cpus := Process(tid).cpus()):
            yield Thread(tid, stat, masks.setdefault(cpus, cpus))
