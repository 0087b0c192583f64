"""Keeps the facts about the GPU processes current. A family whose inspection blocks or fails holds up no other."""

import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field

from nemo_numa._commands.audit.gpu_holders import GpuHolders
from nemo_numa._commands.audit.processes import ProcessKey
from nemo_numa._commands.monitor.agent.decision import ProcessFacts
from nemo_numa._commands.monitor.agent.inspection import FamilyFacts, Scope, inspect_family
from nemo_numa._commands.monitor.agent.process_index import ProcessIndex
from nemo_numa._commands.monitor.query_child import internal_error
from nemo_numa._rank.errors import NumaError
from nemo_numa._rank.machine import Machine

# A process may bind itself some time after it took its GPU, and Slurm may answer at the next try. So an inspection is
# repeated, after a pause that grows from the first of these seconds to the second.
_FIRST_PAUSE, _LONGEST_PAUSE = 5, 300
_HEAD_START = 0.05  # Seconds that an inspection gets before the next one starts, so that few threads run at once.
_PATIENCE = 0.5  # Seconds for which one round waits. A later round takes the facts that come after that.

# For each GPU process of a family: the GPUs that it holds, and those that it works on.
_GpuUse = dict[ProcessKey, tuple[tuple[str, ...], tuple[str, ...]]]


@dataclass
class _Family:
    use: _GpuUse = field(default_factory=dict)  # As of the last inspection.
    facts: FamilyFacts | None = None  # None until the first inspection has ended.
    thread: threading.Thread | None = None
    pause: float = _FIRST_PAUSE
    due: float = 0

    @property
    def is_being_inspected(self) -> bool:
        return self.thread is not None and self.thread.is_alive()


class Inspector:
    def __init__(self, scope: Scope, machine: Machine) -> None:
        self._scope, self._machine = scope, machine
        self._families: dict[ProcessKey, _Family] = {}  # By the GPU process from which the others descend.

    def update(self, holders: GpuHolders, index: ProcessIndex) -> None:
        """Inspect the families that are new, have changed their GPUs, or are due."""
        uses = _gpu_use_by_family(holders, index)
        for head, family in list(self._families.items()):
            # A list with gaps doesn't show that a process has let go of its GPU.
            has_left = head not in uses and not holders.gaps and not family.is_being_inspected
            if has_left or head not in index:
                del self._families[head]

        started = []
        for head, use in uses.items():
            family = self._families.setdefault(head, _Family())
            if (use != family.use or time.monotonic() > family.due) and not family.is_being_inspected:
                pids = {pid for key in use for pid, _ in index.lineage(key)}
                family.thread = threading.Thread(target=self._inspect, args=(family, pids, head, holders), daemon=True)
                family.thread.start()
                family.pause = _FIRST_PAUSE if use != family.use else min(8 * family.pause, _LONGEST_PAUSE)
                family.use, family.due = use, time.monotonic() + family.pause
                family.thread.join(_HEAD_START)
                started.append(family.thread)
        deadline = time.monotonic() + _PATIENCE
        for thread in started:
            thread.join(max(deadline - time.monotonic(), 0))

    def _inspect(self, family: _Family, pids: set[int], head: ProcessKey, holders: GpuHolders) -> None:
        try:
            family.facts = inspect_family(pids, head[0], holders, self._scope, self._machine)
        except Exception as error:
            family.facts = FamilyFacts(errors=[internal_error(f"the inspection of PID {head[0]}", error)])

    def results(self) -> tuple[dict[ProcessKey, ProcessFacts], set[ProcessKey], list[NumaError]]:
        """The facts about each rank, the GPU processes that have not been inspected yet, and the errors."""
        ranks: dict[ProcessKey, ProcessFacts] = {}
        waiting: set[ProcessKey] = set()
        errors: list[NumaError] = []
        for family in self._families.values():
            if facts := family.facts:
                ranks.update(facts.ranks)
                errors += facts.errors
            else:
                waiting.update(family.use)
        return ranks, waiting, errors


def _gpu_use_by_family(holders: GpuHolders, index: ProcessIndex) -> dict[ProcessKey, _GpuUse]:
    families: defaultdict[ProcessKey, _GpuUse] = defaultdict(dict)
    for key in filter(None, map(index.key_of, holders.pids)):
        *_, head = (member for member in index.lineage(key) if member[0] in holders.pids)
        families[head][key] = holders.held_by(key[0]), holders.own_gpus(key[0])
    return families
