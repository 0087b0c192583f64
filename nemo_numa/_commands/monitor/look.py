"""One look at the host. Audit's code finds the ranks and their homes, and each rank is reduced to a few numbers."""

import contextlib
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nemo_numa._commands.audit.audit import host_warnings, locate_rank
from nemo_numa._commands.audit.cpu_drift import gpus_out_of_reach
from nemo_numa._commands.audit.driver import ListedGpu
from nemo_numa._commands.audit.gpu_holders import GpuHolders, ask_driver
from nemo_numa._commands.audit.memory_drift import leads_away
from nemo_numa._commands.audit.owners import Owner
from nemo_numa._commands.audit.processes import ProcessKey, ProcessTable
from nemo_numa._commands.audit.rank_home import HomeFinder
from nemo_numa._commands.audit.results import RankAudit
from nemo_numa._commands.audit.running_ranks import find_ranks
from nemo_numa._commands.monitor.query_child import CHECK_THE_DRIVER, QueryChild
from nemo_numa._rank.errors import NumaError
from nemo_numa._rank.host.numa_maps import read_pages
from nemo_numa._rank.host.process import Process
from nemo_numa._rank.host.tree import Tree

STATES = ("local", "unbound", "misplaced", "unknown")


@dataclass(frozen=True)
class Amount:
    """Of memory or of threads."""

    remote: int
    total: int


@dataclass(frozen=True)
class MemoryReading:
    time: float
    bytes_by_node: Counter[int]


@dataclass(frozen=True)
class GpuProcess:
    gpus: tuple[ListedGpu, ...]
    holds_gpu: bool  # False for a process that a launcher numbered, and that has not used a GPU so far.
    owner: Owner
    state: str
    running_threads: Amount | None  # None in the state `unknown`.
    memory: Amount | None  # None also until the memory has been read.
    memory_time: float


@dataclass(frozen=True)
class Look:
    time: float = field(default_factory=time.time)
    errors: Sequence[NumaError] = ()  # Why some or all of the processes may be missing.
    processes: Sequence[GpuProcess] = ()
    finding_codes: Sequence[str] = ()
    readings: Mapping[ProcessKey, MemoryReading] = field(default_factory=dict)  # For the next look.


class LookCollector:
    """Takes each look in a new child process. So a monitor that only watches holds no GPU open between its looks."""

    def __init__(self, timeout: float, memory_interval: float, memory_budget: float) -> None:
        self._timeout = timeout
        # Reading a process's memory can stall it, so a reading is kept for this many seconds. With 0, none is taken.
        self._memory_interval = memory_interval
        self._memory_budget = memory_budget  # After this many seconds of reading, the others wait for the next look.
        self._readings: Mapping[ProcessKey, MemoryReading] = {}
        self._child = QueryChild(self._take_look)

    def collect(self) -> Look:
        """A look that fails has its error, and no processes."""
        try:
            look = self._child.ask(self._timeout)
        except NumaError as error:
            return Look(errors=[error])
        finally:
            self._child.end()
        if look is None:
            cause = f"a look at the host took more than {self._timeout:g} s"
            return Look(errors=[NumaError("look-timeout", cause, f"{CHECK_THE_DRIVER}; or raise --timeout")])
        self._readings = look.readings
        return look

    def _take_look(self) -> Look:
        """This runs in the child. Raises NumaError if the driver or sysfs gives no answer."""
        began = time.time()
        homes = HomeFinder({}, Tree())
        holders = ask_driver(homes.tree)
        located = (locate_rank(rank, homes, lightly=True) for rank in find_ranks(ProcessTable(), holders, []))
        ranks = [rank for rank in located if rank]
        readings = self._read_memory([rank.rank.process.key for rank in ranks if rank.home])
        processes = [_summarize(rank, holders, readings.get(rank.rank.process.key)) for rank in ranks]
        findings = host_warnings(ranks, homes, idle_gpus=list(holders.gpus))
        return Look(began, holders.gaps, processes, [finding.code for finding in findings], readings)

    def _read_memory(self, keys: Sequence[ProcessKey]) -> dict[ProcessKey, MemoryReading]:
        """The readings of these processes, after renewing those that are due, oldest first."""
        if not self._memory_interval:
            return {}
        readings = {key: self._readings[key] for key in keys if key in self._readings}
        last_read = {key: readings[key].time if key in readings else 0 for key in keys}
        deadline = time.monotonic() + self._memory_budget
        for key in sorted(last_read, key=last_read.__getitem__):
            if time.time() - last_read[key] < self._memory_interval or time.monotonic() > deadline:
                break
            readings.pop(key, None)
            with contextlib.suppress(OSError):  # The process has ended, or is another user's.
                pages = read_pages(Process(key[0]))
                readings[key] = MemoryReading(time.time(), pages.private + pages.shared_alone)
        return readings


def _summarize(rank: RankAudit, holders: GpuHolders, reading: MemoryReading | None) -> GpuProcess:
    threads = memory = None
    if home := rank.home:
        # A process that is waiting for its GPU has no running thread. Its main thread's last CPU then stands in.
        running = [thread for thread in rank.main.threads if thread.stat.is_running] or [rank.main.main_thread]
        threads = Amount(sum(thread.stat.last_cpu not in home.cpus for thread in running), len(running))
        if reading:
            remote = sum(size for node, size in reading.bytes_by_node.items() if node not in home.nearest_memory)
            memory = Amount(remote, reading.bytes_by_node.total())
    gpus = tuple(holders.gpus[gpu] for gpu in rank.gpus or rank.rank.own_gpus if gpu in holders.gpus)
    memory_time = reading.time if reading else 0
    return GpuProcess(gpus, bool(rank.rank.held_gpus), rank.owner, _state(rank), threads, memory, memory_time)


def _state(rank: RankAudit) -> str:
    """For a GPU beside CPUs 0-3: the mask 0-3 is local, the mask 0-7 is unbound, and the mask 4-7 is misplaced."""
    home, process = rank.home, rank.main
    if home is None:
        return "unknown"
    policy = process.policy
    takes_only_far_memory = policy and policy.nodes and policy.nodes.isdisjoint(home.memory_nodes)
    if process.main_thread.cpus.isdisjoint(home.cpus) or takes_only_far_memory or gpus_out_of_reach(process, home):
        return "misplaced"
    if process.threads_outside(home.cpus) or (policy and leads_away(policy, home)):
        return "unbound"
    return "local"
