"""One round of the agent: decide for each GPU process, save what is about to be done, and do it."""

import contextlib
import functools
import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field

from nemo_numa._commands.audit.gpu_holders import GpuHolders
from nemo_numa._commands.audit.owners import Owner
from nemo_numa._commands.audit.processes import ProcessKey
from nemo_numa._commands.monitor.agent import starvation
from nemo_numa._commands.monitor.agent.decision import Mask, ProcessFacts, Ruling, decide
from nemo_numa._commands.monitor.agent.driver_poller import DriverPoller
from nemo_numa._commands.monitor.agent.host_cpus import HostCpus
from nemo_numa._commands.monitor.agent.inspection import Scope
from nemo_numa._commands.monitor.agent.inspector import Inspector
from nemo_numa._commands.monitor.agent.mask_history import MaskHistory, within
from nemo_numa._commands.monitor.agent.process_index import ProcessIndex
from nemo_numa._commands.monitor.agent.state_file import StateFile
from nemo_numa._commands.monitor.agent.thread_masks import ThreadMasks
from nemo_numa._rank.errors import InputError, NumaError
from nemo_numa._rank.host.containers import find_cpuset_file, read_cpuset_file
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.idsets import format_list

_ROUNDS_BETWEEN_REFRESHES = 6  # A new thread is unseen for that long, so more would delay a release.


@dataclass(frozen=True)
class RoundReport:
    counts: Mapping[tuple[Owner, str], int] = field(default_factory=dict)  # Processes, by owner and decision.
    errors: tuple[NumaError, ...] = ()
    time: float = field(default_factory=time.monotonic)


@dataclass
class _RankThreads:
    """A GPU process and its helpers, such as data loaders, as this round sees them."""

    key: ProcessKey
    history: MaskHistory
    threads: ThreadMasks
    cpuset: Mask
    has_new_mask: bool = False


class Binder:
    def __init__(self, scope: Scope, state: StateFile, driver: DriverPoller, log: Callable[[str], None]) -> None:
        self._state, self._driver, self._log = state, driver, log
        self._host = HostCpus(Tree())
        self._index = ProcessIndex()
        self._inspector = Inspector(scope, self._host.machine)
        self._histories = state.load()
        self._has_unsaved_changes = False
        self._ranks: dict[ProcessKey, ProcessFacts] = {}
        self._rulings: dict[ProcessKey, Ruling] = {}
        self._watches: dict[ProcessKey, starvation.StarvationWatch] = {}
        self._last_sampled = 0.0
        self._contexts: set[tuple[str, int]] = set()  # The GPUs and PIDs in the driver's last list.
        self._rounds_until_refresh = 0

    def run_round(self) -> RoundReport:
        holders = self._driver.poll()
        self._refresh_index(holders)
        if holders:
            self._inspector.update(holders, self._index)
        ranks, waiting, errors = self._inspector.results()
        self._ranks = {key: facts for key, facts in ranks.items() if key in self._index}
        errors += self._driver.errors

        # A parent comes before its children, which may have inherited the mask that the agent gave it.
        groups = [self._group_of(key) for key in sorted(self._ranks, key=lambda key: (key[1], key[0]))]
        self._check_for_harm(groups)
        rulings = self._rule_on(groups)
        errors += self._carry_out(groups, rulings)

        for key in self._histories.keys() - self._ranks.keys():
            is_known = holders and key not in waiting and (holders.held_by(key[0]) or not holders.gaps)
            if is_known or key not in self._index:  # While the driver can't tell, a process stays where it is.
                self._retire(key)

        self._log_changes(rulings)
        counts = Counter((self._ranks[key].owner, ruling.decision) for key, ruling in rulings.items())
        return RoundReport(counts, tuple({str(error): error for error in errors}.values()))

    def undo_all(self) -> None:
        self._driver.close()
        bound = [key for key, history in self._histories.items() if history.current]
        for _ in range(2):  # A thread that has not moved yet may start another thread or process meanwhile.
            self._index.refresh()
            for key in self._histories:
                self._restore(key)
        for history in self._histories.values():
            history.applied = []
        self._has_unsaved_changes = True
        self._save()  # A release outlasts the agent.
        for pid, _ in filter(self._index.__contains__, bound):
            self._log(f"pid={pid} decision=none cpus=original: the agent is stopping, and has undone the binding")

    def _refresh_index(self, holders: GpuHolders | None) -> None:
        """Listing the processes and their threads is most of a round's cost, and a quiet round can do without it.

        A new thread or child of a bound process needs nothing from us, because it inherits its mask.
        """
        contexts = self._contexts
        if holders:
            contexts = {(address, pid) for address, gpu in holders.gpus.items() for pid in gpu.processes}
        self._rounds_until_refresh -= 1
        if self._rounds_until_refresh <= 0 or contexts != self._contexts:
            self._index.refresh(pid for _, pid in contexts)
            self._contexts, self._rounds_until_refresh = contexts, _ROUNDS_BETWEEN_REFRESHES

    def _group_of(self, key: ProcessKey) -> _RankThreads:
        """Read a rank's threads, and bring its history up to date."""
        facts, online = self._ranks[key], self._host.online
        cpuset = read_cpuset_file(facts.cpuset_file) or online
        members = self._members_of(key)
        threads = ThreadMasks(self._index.threads_of(members))
        own_masks = {mask for tid, mask in threads.masks.items() if threads.processes[tid] == key}
        # A pinned thread has fewer CPUs than the others, so the widest mask is the process's own.
        usual = facts.slurms_mask if facts.slurms_mask in own_masks else max(own_masks, key=len, default=cpuset)
        assert usual

        if key not in self._histories:
            self._histories[key] = self._inherited_history(key, usual, cpuset) or MaskHistory(usual)
        history = self._histories[key]
        if facts.record_sets_cpus:
            history.current, history.applied = None, []  # Whatever masks it has now are its own.
        if not history.applied:
            history.original = online if usual == cpuset else usual
            return _RankThreads(key, history, threads, cpuset)

        # Before Linux 6.2, a rewrite of the cpuset gives every thread the whole cpuset, with or without the agent.
        if threads.masks.get(key[0]) == cpuset != within(cpuset, history.original):
            history.original = online
            self._has_unsaved_changes = True
        if history.helpers != members:
            history.helpers = members
            self._has_unsaved_changes = True
        return _RankThreads(key, history, threads, cpuset)

    def _inherited_history(self, key: ProcessKey, mask: Mask, cpuset: Mask) -> MaskHistory | None:
        """For a process that has its mask from a bound ancestor, as Lightning's ranks have from rank 0."""
        by_descent = filter(None, map(self._histories.get, self._index.lineage(key)))
        as_orphan = (history for history in self._histories.values() if key in history.helpers)
        for history in (*by_descent, *as_orphan):
            if any(mask == within(cpuset, applied) for applied in history.applied):
                return MaskHistory(history.original, history.current, list(history.applied))
        return None

    def _members_of(self, key: ProcessKey) -> set[ProcessKey]:
        """The process and its descendants, without those that belong to a rank of their own."""
        members = self._index.with_descendants([key], without=self._ranks)
        strays = self._histories[key].helpers - members if key in self._histories else set()
        orphans = [stray for stray in strays if self._ranks.keys().isdisjoint(self._index.lineage(stray))]
        return members | self._index.with_descendants(orphans, without=self._ranks)

    def _check_for_harm(self, groups: list[_RankThreads]) -> None:
        if time.monotonic() - self._last_sampled < starvation.WINDOW:
            return
        self._last_sampled = time.monotonic()
        idle = starvation.read_idle_times()
        earlier, self._watches = self._watches, {}
        for group in groups:
            history, threads = group.history, group.threads
            if not history.current:
                continue
            kept = within(group.cpuset, history.current)
            moved = {tid: threads.processes[tid][0] for tid, mask in threads.masks.items() if mask == kept}
            watch = self._watches[group.key] = earlier.get(group.key) or starvation.StarvationWatch()
            lost = within(group.cpuset, history.original) - kept
            history.was_released |= watch.add(starvation.take_sample(moved, idle), kept, lost)

    def _rule_on(self, groups: list[_RankThreads]) -> dict[ProcessKey, Ruling]:
        gpus_by_job: defaultdict[tuple[Owner, str | None], set[str]] = defaultdict(set)
        for facts in self._ranks.values():
            gpus_by_job[facts.owner, facts.cpuset_file].update(facts.gpus)

        rulings = {}
        for group in groups:
            facts, history, masks = self._ranks[group.key], group.history, group.threads.masks
            siblings_gpus = tuple(sorted(gpus_by_job[facts.owner, facts.cpuset_file] - set(facts.gpus)))
            ruling = decide(
                facts,
                mask=within(group.cpuset, history.original),
                cpuset=group.cpuset,
                near=self._host.beside(facts.gpus),
                plan=functools.partial(self._host.plan, facts.gpus, siblings_gpus),
                was_released=history.was_released,
            )
            if ruling.cpus != history.current:
                history.change_to(ruling.cpus, masks, group.cpuset)
                history.helpers = set(group.threads.processes.values())
                group.has_new_mask = self._has_unsaved_changes = True
            main = group.key[0]
            if ruling.cpus and main in masks and not history.movable({main: masks[main]}, group.cpuset):
                ruling = Ruling("self_placed", "the program has pinned its main thread", ruling.cpus)
            rulings[group.key] = ruling
        return rulings

    def _carry_out(self, groups: list[_RankThreads], rulings: dict[ProcessKey, Ruling]) -> list[NumaError]:
        """A ruling that can't be carried out is taken out of `rulings`, so that it is neither logged nor counted."""
        errors = self._save()
        for group in groups:
            try:
                if self._has_unsaved_changes and group.history.current:
                    del rulings[group.key]  # A mask that is not on file could not be undone after a crash.
                elif _move_threads(group):
                    self._rounds_until_refresh = 0  # A thread or child that we don't know yet may have stayed behind.
                elif not group.history.current:
                    group.history.applied = []  # Every thread is back. From now on, any mask is the program's.
            except PermissionError:
                del rulings[group.key]
                cause = "the kernel does not let the agent set other users' CPU masks"
                errors.append(NumaError("not-permitted", cause, "run the agent as root, with SYS_NICE"))
        return errors

    def _save(self) -> list[NumaError]:
        if self._has_unsaved_changes:
            worth_keeping = {key: each for key, each in self._histories.items() if each.applied or each.was_released}
            try:
                self._state.save(worth_keeping)
            except InputError as error:
                return [error]
            self._has_unsaved_changes = False
        return []

    def _retire(self, key: ProcessKey) -> None:
        """For a process that has ended or is no rank any more. Helpers that outlive it get their CPUs back too."""
        history = self._histories[key]
        if history.current and key in self._index:
            self._log(f"pid={key[0]} decision=none cpus=original: it is no longer a GPU's rank")
        self._restore(key)
        self._has_unsaved_changes |= bool(history.applied)
        history.applied = []
        if not (history.was_released and key in self._index):
            del self._histories[key]

    def _restore(self, key: ProcessKey) -> None:
        history = self._histories[key]
        history.current = None
        if history.applied and (members := self._members_of(key)):
            cpuset = read_cpuset_file(find_cpuset_file(min(members)[0])) or self._host.online
            threads = ThreadMasks(self._index.threads_of(members))
            with contextlib.suppress(PermissionError):  # Then the agent has never moved it either.
                _move_threads(_RankThreads(key, history, threads, cpuset, has_new_mask=True))

    def _log_changes(self, rulings: dict[ProcessKey, Ruling]) -> None:
        for key, ruling in rulings.items():
            if ruling != self._rulings.get(key):
                self._log(_log_line(key[0], self._ranks[key], ruling))
        self._rulings = rulings


def _move_threads(group: _RankThreads) -> bool:
    """Give the unpinned threads the mask that the history wants. Returns whether any thread needed that."""
    history, masks = group.history, group.threads.masks
    if not history.applied:
        return False
    target = history.current or history.original
    expected = within(group.cpuset, target)
    # A new mask is set even where the cpuset hides the difference, because the kernel remembers the old one.
    strays = masks if group.has_new_mask else {tid: mask for tid, mask in masks.items() if mask != expected}
    movable = history.movable(strays, group.cpuset) if strays else []
    for tid in movable:
        group.threads.set(tid, target)
    return bool(movable)


def _log_line(pid: int, facts: ProcessFacts, ruling: Ruling) -> str:
    cpus = format_list(ruling.cpus) if ruling.cpus else "original"
    owner = [f"{name}={shlex.quote(value)}" for name, value in asdict(facts.owner).items() if value]
    fields = [f"pid={pid}", f"decision={ruling.decision}", f"cpus={cpus}", f"gpus={','.join(facts.gpus)}", *owner]
    return f"{' '.join(fields)}: {ruling.reason}"
