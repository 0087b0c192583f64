"""The masks that a GPU process has had, which tell the agent's own work from the program's.

A thread inherits its mask from its creator. So a thread that nobody has pinned has a mask that the whole process once
had. Say that a process starts on CPUs 0-95, and the agent narrows it to 48-95. A thread on 0-95 is then the agent's to
move: perhaps NCCL saved that mask earlier, and has restored it. A thread on 0-3 is the program's.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nemo_numa._commands.audit.processes import ProcessKey
from nemo_numa._commands.monitor.agent.decision import Mask

_MOST_APPLIED = 8  # Each rewrite of a pod's cpuset can add a mask. A thread is moved long before its mask is dropped.


def within(cpuset: Mask, mask: Mask) -> Mask:
    """What the kernel makes of a mask in a cpuset."""
    return mask if mask <= cpuset else mask & cpuset or cpuset


@dataclass
class MaskHistory:
    # The mask without the agent. For a process that had its whole cpuset, this is every CPU of the host. Since Linux
    # 6.2 the kernel remembers a mask, so giving back only the cpuset would keep the process from CPUs that it gains.
    original: Mask
    current: Mask | None = None  # The mask that the agent wants. None means the original one.
    applied: list[Mask] = field(default_factory=list)
    pinned: dict[int, Mask] = field(default_factory=dict)  # Threads whose own mask happens to be an applied one.
    helpers: set[ProcessKey] = field(default_factory=set)  # Descendants, remembered in case they are orphaned.
    was_released: bool = False

    def movable(self, masks: Mapping[int, Mask], cpuset: Mask) -> list[int]:
        """Of the threads with these masks, those that the program has not pinned."""
        usual = {within(cpuset, mask) for mask in (self.original, *self.applied)}
        return [tid for tid, mask in masks.items() if mask in usual and self.pinned.get(tid) != mask]

    def change_to(self, cpus: Mask | None, masks: Mapping[int, Mask], cpuset: Mask) -> None:
        """Call this before a move, while a thread that is pinned to the move's target can still be told apart."""
        self.current = cpus
        if cpus:
            movable = set(self.movable(masks, cpuset))
            self.applied = [*(mask for mask in self.applied if mask != cpus), cpus][-_MOST_APPLIED:]
            self.pinned = {tid: mask for tid, mask in masks.items() if tid not in movable and mask in self.applied}
