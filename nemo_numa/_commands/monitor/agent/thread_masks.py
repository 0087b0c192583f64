"""Reads and sets the CPU masks of other processes' threads. Nothing else in the agent changes a process."""

import os
from collections.abc import Mapping

from nemo_numa._commands.audit.processes import ProcessKey, read_stat
from nemo_numa._commands.monitor.agent.decision import Mask


class ThreadMasks:
    """The threads of some processes, as they were at one moment."""

    def __init__(self, processes: Mapping[int, ProcessKey]) -> None:
        self.processes = processes  # This and `masks` are by thread id.
        self.masks: dict[int, Mask] = {}
        mask: Mask = frozenset()
        for tid in processes:
            try:
                cpus = os.sched_getaffinity(tid)
            except OSError:
                continue  # The thread has ended.
            if cpus != mask:  # Most threads can share one set.
                mask = frozenset(cpus)
            self.masks[tid] = mask

    def set(self, tid: int, cpus: Mask) -> None:
        """Raises PermissionError. A thread is skipped if it has ended, or has changed its mask since it was read.

        Linux has no way to name a thread but its id, which it reuses. So the process's start time and the thread's
        place in it are checked at the last moment.
        """
        pid, start_time = self.processes[tid]
        stat = read_stat(pid, f"task/{pid}/stat")  # The process's own file would add up all its threads each time.
        try:
            is_same_thread = stat and stat.start_time == start_time and os.path.exists(f"/proc/{pid}/task/{tid}")
            if is_same_thread and os.sched_getaffinity(tid) == self.masks[tid]:
                os.sched_setaffinity(tid, cpus)
        except PermissionError:
            raise
        except OSError:
            return  # The thread has ended, or its cpuset has just changed.
