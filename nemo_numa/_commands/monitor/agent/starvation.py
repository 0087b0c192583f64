"""Tells whether a binding starves a process: its threads wait for a CPU, while the CPUs that it lost are idle.

The usual cause is a thread pool that was sized for the whole host. The agent can't shrink such a pool.
"""

import os
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from nemo_numa._commands.monitor.agent.decision import Mask
from nemo_numa._rank.host.process import Process

WINDOW = 5  # The least seconds between two samples.
_BAD_WINDOWS, _OF_THE_LAST = 3, 5  # One burst, as when a job compiles its kernels, is not starvation.
# On average this many threads must be waiting. It is small, because one late thread holds up a whole OpenMP team.
_WAITING_THREADS = 0.25
# The lost CPUs must be idle for this share of the time, and by this much more than the kept ones. If both sides are
# equally busy, the threads would wait just as long without the binding.
_IDLE_SHARE, _IDLE_LEAD = 0.25, 0.1


@dataclass(frozen=True)
class LoadSample:
    time: float
    waited: Mapping[int, float]  # The seconds that each thread has spent waiting for a CPU.
    idle: Mapping[int, float]  # The seconds that each CPU has been idle.


def is_starved_between(before: LoadSample, after: LoadSample, kept: Mask, lost: Mask) -> bool:
    seconds = after.time - before.time

    def idle_share(cpus: Mask) -> float:
        return sum(after.idle.get(cpu, 0) - before.idle.get(cpu, 0) for cpu in cpus) / len(cpus) / seconds

    # A thread that the earlier sample lacks has started since then.
    waiting = sum(max(waited - before.waited.get(tid, 0), 0) for tid, waited in after.waited.items()) / seconds
    return waiting >= _WAITING_THREADS and idle_share(lost) >= max(_IDLE_SHARE, idle_share(kept) + _IDLE_LEAD)


class StarvationWatch:
    """For one bound process and its helpers."""

    def __init__(self) -> None:
        self._last: LoadSample | None = None
        self._windows: deque[bool] = deque(maxlen=_OF_THE_LAST)

    def add(self, sample: LoadSample, kept: Mask, lost: Mask) -> bool:
        """Whether the process is starved."""
        if self._last and lost:
            self._windows.append(is_starved_between(self._last, sample, kept, lost))
        self._last = sample
        return sum(self._windows) >= _BAD_WINDOWS


def take_sample(pids_by_thread: Mapping[int, int], idle: Mapping[int, float]) -> LoadSample:
    waited = {}
    for tid, pid in pids_by_thread.items():
        if counters := Process(pid).read(f"task/{tid}/schedstat"):  # Nanoseconds run, nanoseconds waited, and turns.
            waited[tid] = int(counters.split()[1]) / 1e9
    return LoadSample(time.monotonic(), waited, idle)


def read_idle_times() -> dict[int, float]:
    """A CPU that waits for I/O is idle too."""
    ticks = os.sysconf("SC_CLK_TCK")
    with open("/proc/stat") as file:
        rows = [line.split() for line in file if line.startswith("cpu") and line[3].isdecimal()]
    return {int(row[0][3:]): (int(row[4]) + int(row[5])) / ticks for row in rows}


def kernel_counts_waits() -> bool:
    """A kernel without CONFIG_SCHED_INFO has no such file, or only zeros in it."""
    return any(map(int, (Process().read("schedstat") or "").split()))
