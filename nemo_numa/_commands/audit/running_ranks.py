"""Which of the running processes are ranks, and which are those ranks' workers.

A rank holds a GPU, has bound itself, or was given a local rank by a launcher. The launcher's variables are the weakest
sign, because they are inherited. Under `srun bash job.sh`, bash, its Python and that Python's data loaders all have
SLURM_LOCALID=3. Only the Python is the rank.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from nemo_numa._commands.audit.gpu_holders import GpuHolders
from nemo_numa._commands.audit.processes import ProcessTable, Snapshot
from nemo_numa._rank import slurm
from nemo_numa._rank.errors import InputError, NumaError
from nemo_numa._rank.handoff import Handoff
from nemo_numa._rank.identity import Identity, identify
from nemo_numa._rank.launchers import LAUNCHERS, WRAPPERS, launcher_in


@dataclass(frozen=True)
class RunningRank:
    process: Snapshot
    workers: list[Snapshot]
    identity: Identity | None  # None if the rank has no rank numbers of its own, or we may not read them.
    held_gpus: tuple[str, ...]  # The addresses of the GPUs on which it has a context.
    own_gpus: tuple[str, ...]  # The held GPUs that it seems to work on.
    gpu_work: Mapping[str, int]  # Its bytes on each GPU, less what a context needs.
    unshared_gpus: tuple[str, ...]  # If it fills several GPUs: those on which no other process works.


def find_ranks(table: ProcessTable, holders: GpuHolders, pids: Sequence[int]) -> list[RunningRank]:
    """Every rank on the host, or those at or below `pids`. A PID with no rank below it counts as a rank itself."""
    finder = _Finder(table, holders)
    found = []
    for pid in pids:
        if pid not in table.processes:
            raise InputError("no-process", f"no program is running as PID {pid}", "check the PID, or give none")
        found += finder.ranks_from(table.processes[pid]) or finder.as_rank(table.processes[pid])
    if not pids:
        for process in table.processes.values():
            if process.stat.parent not in table.processes:
                found += finder.ranks_from(process)
    distinct = {rank.process.pid: rank for rank in found}.values()
    return sorted(distinct, key=lambda rank: (rank.identity.local_rank if rank.identity else 0, rank.process.pid))


class _Finder:
    """Walks down the tree of processes, and stops at each rank."""

    def __init__(self, table: ProcessTable, holders: GpuHolders) -> None:
        self._table, self._holders = table, holders
        self._identities = {pid: _identity(process) for pid, process in table.processes.items()}

    def ranks_from(self, process: Snapshot, starter: Snapshot | None = None) -> list[RunningRank]:
        """The ranks at or below `process`. `starter` is an ancestor that has rank numbers, but only starts ranks."""
        identity = self._identities[process.pid]
        if process.bound_itself or self._works_on_a_gpu(process):
            return self.as_rank(process)
        if identity and not self._has_same_launcher_ids(starter, process) and not self._starts_ranks(process):
            return self.as_rank(self._past_wrappers(process))
        ranks = []
        for child in self._table.children(process):
            ranks += self.ranks_from(child, process if identity else starter)
        if sum(rank.identity == identity for rank in ranks) > 1:
            return _without_inherited(identity, ranks)
        return ranks

    def as_rank(self, process: Snapshot) -> list[RunningRank]:
        """The process with its workers, and then any ranks that it has started, as Lightning's rank 0 does."""
        identity = self._identities[process.pid]
        workers, others = [], []
        waiting = list(self._table.children(process))
        for member in waiting:
            if self._is_another_rank(member, process):
                others += self.ranks_from(member)
            else:
                workers.append(member)
                waiting += self._table.children(member)
        holders = self._holders
        held, own, work = holders.held_by(process.pid), holders.own_gpus(process.pid), holders.work_of(process.pid)
        unshared: tuple[str, ...] = ()
        if len(work) > 1:
            taken = holders.taken_by_others([process.pid])
            unshared = tuple(gpu for gpu in own if gpu not in taken)
        rank = RunningRank(process, workers, identity, held, own, work, unshared)
        return [rank, *_without_inherited(identity, others)]

    def _has_same_launcher_ids(self, ancestor: Snapshot | None, process: Snapshot) -> bool:
        if ancestor is None or self._identities[ancestor.pid] != self._identities[process.pid]:
            return False
        outer, inner = ancestor.environ or {}, process.environ or {}
        return all(outer.get(launcher.local_rank) == inner.get(launcher.local_rank) for launcher in LAUNCHERS)

    def _works_on_a_gpu(self, process: Snapshot) -> bool:
        """False for a parent that has only touched GPU 0, and whose spawned workers use GPUs 0 to 3."""
        own = set(self._holders.own_gpus(process.pid))
        if not own:
            return False
        descendants = self._table.family(process)[1:]
        descendants_gpus = {gpu for member in descendants for gpu in self._holders.own_gpus(member.pid)}
        if not own <= descendants_gpus:
            return True
        are_spread = bool(descendants_gpus - own - self._taken_outside(process))
        return not (are_spread or any(member.bound_itself for member in descendants))

    def _taken_outside(self, process: Snapshot) -> set[str]:
        return self._holders.taken_by_others({member.pid for member in self._table.family(process)})

    def _is_another_rank(self, process: Snapshot, rank: Snapshot) -> bool:
        """Whether `process`, which descends from `rank`, is a rank of its own rather than a worker."""
        identity, ranks_identity = self._identities[process.pid], self._identities[rank.pid] or Identity()
        has_other_local_rank = identity and identity.launcher and identity.local_rank != ranks_identity.local_rank
        if process.bound_itself or has_other_local_rank:
            return True
        own, ranks_gpus = set(self._holders.own_gpus(process.pid)), set(self._holders.held_by(rank.pid))
        if not own or not ranks_gpus:
            return bool(own)
        # A worker may have a context too, on its rank's GPU or a stray one on another rank's GPU.
        return bool(own - ranks_gpus - self._taken_outside(process))

    def _starts_ranks(self, process: Snapshot) -> bool:
        """Whether the process has a rank's variables but only starts ranks, as torchrun under srun does."""
        identity = self._identities[process.pid]
        for member in self._table.family(process):
            if member.bound_itself or self._holders.held_by(member.pid) or _is_followed_from(member, identity):
                return True
            if self._identities[member.pid] not in (None, identity):
                return True
        return launcher_in(self._past_wrappers(process).command) is not None

    def _past_wrappers(self, process: Snapshot) -> Snapshot:
        """The program that a shell or the like runs. Of `train.py | tee`, that is the bound or the larger child."""
        while _is_wrapper(process) and (children := self._table.children(process)):
            process = max(children, key=self._weight)
        return process

    def _weight(self, process: Snapshot) -> tuple[bool, int]:
        family = self._table.family(process)
        return process.record is not None, sum(member.stat.resident_pages for member in family)


def _without_inherited(identity: Identity | None, ranks: list[RunningRank]) -> list[RunningRank]:
    """Drop the identity of each rank that has only inherited it. Four workers of task 0 are not four ranks 0."""
    numbered = []
    for rank in ranks:
        has_inherited = rank.identity == identity and not rank.process.bound_itself
        numbered.append(replace(rank, identity=None) if has_inherited else rank)
    return numbered


def _is_wrapper(process: Snapshot) -> bool:
    return bool(process.command) and process.command[0].rpartition("/")[2].lstrip("-") in WRAPPERS


def _is_followed_from(process: Snapshot, identity: Identity | None) -> bool:
    """Whether `identity` is that of a host's only task, which was left unbound so that its workers can bind."""
    if not (identity and identity.launcher and identity.launcher.starts_tasks and identity.local_size == 1):
        return False
    handoff = Handoff.read(process.environ or {})
    return handoff is not None and handoff.no_rank == identity.signature and process.record is None


def _identity(process: Snapshot) -> Identity | None:
    """The process's rank numbers. None if it has none, or is only the shell of a Slurm job."""
    if not (process.environ or process.record):
        return None
    environ = process.environ or {}
    try:
        given = identify(environ, process.pid)
    except NumaError:
        return None
    record = process.record
    if record is None:
        is_shell = given.launcher and given.launcher.starts_tasks and slurm.is_shell(environ, process.pid)
        return None if given.launcher is None or is_shell else given
    is_its_record = process.posted or given.launcher is None or record.has_same_launcher_ids(given)
    if is_its_record and not record.is_numbered_as(given):
        # The program has set its own variables, or has none. Its record says what it took itself for.
        return Identity(local_rank=record.placement.local_rank, rank=record.rank)
    return given
