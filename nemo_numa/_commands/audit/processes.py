"""The running processes, as they were at one moment."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from nemo_numa._rank.bind.record import Record, parse_record, posted_by
from nemo_numa._rank.gpus import VIEW_VARIABLES
from nemo_numa._rank.host.containers import inner_pid
from nemo_numa._rank.host.process import LONGEST_LIST, Process
from nemo_numa._rank.launchers import LAUNCHERS
from nemo_numa._rank.variables import RECORD_VARIABLE

# An environment with none of these words says nothing about a rank. Most of a host's thousands of processes have such
# an environment, and parsing and keeping those would take most of an audit's time and memory.
_RANK_VARIABLES = [*VIEW_VARIABLES, *(launcher.local_rank for launcher in LAUNCHERS)]
_RANK_WORDS = ["NEMO_NUMA_", "RANK", *(name for name in _RANK_VARIABLES if "RANK" not in name)]
# Only Python posts a record, and no Python with our code in it has a smaller address space. That spares us from reading
# the mappings of every shell.
_SMALLEST_PYTHON = 10 * 2**20

ProcessKey = tuple[int, int]  # The PID and the start time, since PIDs are reused.


@dataclass(frozen=True)
class Stat:
    """The fields that we need from the `stat` file of a process or a thread. proc(5) numbers them.

    psutil takes six times as long for them, and the monitor and its agent read them of thousands of processes.
    """

    name: str
    is_running: bool
    parent: int
    start_time: int  # It tells a process from an earlier one that had the same PID.
    virtual_bytes: int
    resident_pages: int
    last_cpu: int


@dataclass(frozen=True)
class Snapshot:
    pid: int
    stat: Stat
    # As it was at the start. It is empty if it says nothing about a rank, and None if we may not read it.
    environ: dict[str, str] | None = field(repr=False)
    record: Record | None = field(repr=False)  # The record that the process posted, or else inherited.
    posted: bool = False  # A forked worker shows its parent's record as posted too.
    bound_itself: bool = False

    @property
    def key(self) -> ProcessKey:
        return self.pid, self.stat.start_time

    @cached_property
    def command(self) -> list[str]:
        """Read on first use, since few processes need it. Empty if the process has ended by then."""
        return Process(self.pid).command()


class ProcessTable:
    """The processes `pids` and their descendants, or all processes. It omits ourselves, zombies and kernel threads.

    With `among`, no other process of the host is read.
    """

    def __init__(self, pids: Sequence[int] = (), among: Collection[int] = ()) -> None:
        candidates = among or sorted(int(name) for name in os.listdir("/proc") if name.isdecimal())
        stats = {pid: stat for pid in candidates if (stat := read_stat(pid))}
        self._child_pids: defaultdict[int, list[int]] = defaultdict(list)
        for pid, stat in stats.items():
            self._child_pids[stat.parent].append(pid)

        self.processes: dict[int, Snapshot] = {}
        for pid in self._with_descendants(pids) if pids else stats:
            if pid in stats and pid != os.getpid() and (snapshot := _snapshot(pid, stats[pid])):
                self.processes[pid] = snapshot

    def children(self, process: Snapshot) -> list[Snapshot]:
        return [self.processes[pid] for pid in self._child_pids[process.pid] if pid in self.processes]

    def family(self, process: Snapshot) -> list[Snapshot]:
        """The process, then its descendants, nearest first."""
        return [self.processes[pid] for pid in self._with_descendants([process.pid]) if pid in self.processes]

    def _with_descendants(self, pids: Sequence[int]) -> list[int]:
        family, seen = list(pids), set(pids)
        for member in family:
            new = [child for child in self._child_pids[member] if child not in seen]
            seen.update(new)
            family += new
        return family


def read_stat(pid: int, file: str = "stat") -> Stat | None:
    """None if the process or the thread has ended."""
    before, _, after = (Process(pid).read(file) or "").rpartition(") ")  # The name may hold spaces and brackets.
    if not after:
        return None
    fields = ["", "pid", "name", *after.split()]  # Numbered from 1, as in proc(5).
    return Stat(
        name=before.partition("(")[2],
        is_running=fields[3] == "R",
        parent=int(fields[4]),
        start_time=int(fields[22]),
        virtual_bytes=int(fields[23]),
        resident_pages=int(fields[24]),
        last_cpu=int(fields[39]),
    )


def _snapshot(pid: int, stat: Stat) -> Snapshot | None:
    if not stat.virtual_bytes:  # It is a zombie or a kernel thread.
        return None
    process = Process(pid)
    text = process.read("environ", LONGEST_LIST)
    environ = process.environment() if text is None or any(word in text for word in _RANK_WORDS) else {}
    if environ is None and not process.command():  # It has just ended.
        return None
    posted = parse_record(posted_by(process)) if stat.virtual_bytes >= _SMALLEST_PYTHON else None
    inherited = parse_record(environ[RECORD_VARIABLE]) if environ and RECORD_VARIABLE in environ else None
    bound_itself = posted is not None and posted.pid == inner_pid(process)
    return Snapshot(pid, stat, environ, posted or inherited, posted is not None, bound_itself)
