"""Moving a running program's threads and helper processes, and leaving alone those that the program has pinned.

Linux lets us set another thread's CPUs, but not its memory policy.
"""

import os
from collections.abc import Mapping

from ..errors import raise_if_from_program
from ..gpus import device_list
from ..host.process import Process
from ..launchers import LAUNCHERS, launcher_in
from . import libnuma
from .kernel import mask_of
from .record import has_posted_itself


class Threads:
    """Tells the threads that we may move from the threads that the program has pinned.

    A thread inherits its mask from its creator. So a thread that nobody has pinned has a mask that the whole process
    once had. Say that a process starts on CPUs 0-95, and we move it to 48-95. A thread on 0-95 is then ours to move:
    perhaps NCCL saved that mask before our move, and restored it afterwards. A thread on 0-3 is the program's.
    """

    def __init__(self) -> None:
        self.usual_masks: set[frozenset[int]] = set()
        self._pinned: dict[int, frozenset[int]] = {}  # A pinned thread's mask may later become a usual one by chance.

    def may_move(self, thread: int) -> bool:
        return mask_of(thread) in self.usual_masks and not self.was_pinned_before(thread)

    def was_pinned_before(self, thread: int) -> bool:
        """Whether the thread has the pin that it had at the last move, which therefore left the thread alone."""
        return self._pinned.get(thread) == mask_of(thread)

    def note_pinned(self, cpuset: frozenset[int]) -> None:
        """Call this before a move, while a thread that is pinned to the move's target can still be told apart."""
        # When a cpuset shrinks, Linux cuts every mask down to it. Before 6.2, every thread gets the whole cpuset.
        self.usual_masks |= {cpuset, *(mask & cpuset for mask in self.usual_masks)}
        processes = [Process(), *Process().descendants(leave_out=_has_own_place)]
        threads = [thread for process in processes for thread in process.threads()]
        self._pinned = {thread: mask_of(thread) for thread in threads if not self.may_move(thread)}

    def move(self, cpus: frozenset[int], helper_cpus: frozenset[int], *, pinned_too: bool = False) -> int:
        """Move the process to `cpus`. Returns how many of its own threads the kernel would not move.

        The process's helpers go to `helper_cpus`, or along with it if that is empty.
        With `pinned_too`, the process's pinned threads move as well, unless they are within `cpus` already.
        """
        self.usual_masks |= {cpus, helper_cpus}
        refused = self._move_process(Process(), cpus, pinned_too)
        for helper in Process().descendants(leave_out=_has_own_place):
            self._move_process(helper, helper_cpus or cpus, pinned_too=False)
        return refused

    def _move_process(self, process: Process, cpus: frozenset[int], pinned_too: bool) -> int:
        refused = 0
        seen: set[int] = set()
        for _pass in range(3):  # A thread that hasn't moved yet may start another thread meanwhile.
            threads = set(process.threads()) - seen
            seen |= threads
            for thread in threads:
                mask = mask_of(thread)
                if mask != cpus and (self.may_move(thread) or (pinned_too and not mask <= cpus)):
                    self._pinned.pop(thread, None)
                    refused += not set_mask(thread, cpus)
        return refused


def set_mask(thread: int, cpus: frozenset[int]) -> bool:
    try:
        libnuma.set_affinity(thread, cpus)
    except OSError as error:
        raise_if_from_program(error)
        return isinstance(error, ProcessLookupError)  # A thread that has ended is no failure.
    return True


def _has_own_place(child: Process) -> bool:
    """Whether a child has named a GPU, starts ranks, or was given a local rank or GPUs that differ from ours.

    Any other child is a helper: it works for this process, as a data loader does.
    """
    command = child.command()
    if has_posted_itself(child) or launcher_in(command) or launcher_in(command[1:]):
        return True
    theirs = child.environment() or {}
    if device_list(theirs) == "":
        return False  # A child that sees no GPU can only be a helper.
    # A forked child shows the environment that we started with, and any other child shows the one that we have now.
    return _place_in(theirs) not in (_place_in(Process().environment() or {}), _place_in(os.environ))


def _place_in(environ: Mapping[str, str]) -> list[str | None]:
    return [device_list(environ), *(environ.get(launcher.local_rank) for launcher in LAUNCHERS)]
