"""What `bind()` and `follow()` do in a program that has already begun."""

import os
import sys
from dataclasses import replace
from typing import Any

from .. import options
from ..bind.binding import Binding, as_kernel_reports
from ..bind.decision import Asker, Event, Kind
from ..bind.view import is_multiprocessing_worker
from ..errors import Notice, counted, raise_if_from_program
from ..gpus import libcuda
from ..handoff import Handoff
from ..host import numa_maps
from ..host.process import Process
from ..placement import RankPlacement
from . import pythonpath, runtimes, watch
from .process import current_binding, hand_down
from .wrapping import group_size

_NOTABLE_BYTES = 64 << 20


def bind_or_follow(function: str, gpus: tuple[int, ...], arguments: dict[str, str]) -> dict[str, Any]:
    """`function` is "bind" or "follow". Raises NumaError, and then leaves the process as it was.

    The caller may be another copy of this package, so only plain data passes: the result has `Placement`'s fields.
    """
    binding = current_binding()
    earlier = Handoff() if binding.hook is Asker.SITE else binding.handoff  # The site's defaults no longer apply.
    handoff = replace(earlier, arguments={**earlier.arguments, **arguments})
    asker = Asker.BIND if function == "bind" else Asker.FOLLOW
    record_before, other_threads = binding.record, len(Process().threads()) - 1
    binding.handle(_event(binding, asker, gpus), handoff)

    view, record = binding.view, binding.record
    if options.read_flag(view.environ) is False:
        placement = RankPlacement(view.given.local_rank)
    else:
        status = "unbound" if binding.has_failed else "following"
        placement = replace(as_kernel_reports(status), local_rank=view.given.local_rank)
        if record and not binding.has_failed:
            placement = record.placement
            if asker is Asker.BIND and placement.cpus != (record_before and record_before.placement.cpus):
                _warn_if_late(binding, placement, other_threads)
        if view.follows or placement.helper_cpus:  # Spawned helpers need the hook too.
            hand_down(binding)
            pythonpath.add_hook()
        if view.follows:
            watch.watch_imports()
            runtimes.hook_earlier_imports()
    return placement.public_fields()


def _event(binding: Binding, asker: Asker, gpus: tuple[int, ...]) -> Event:
    """The hooks may have come too late to see the program choose its GPU, so then we look at what it has chosen."""
    if gpus:
        return Event(asker, Kind.STATE, gpus)
    evidence = binding.state.evidence
    if not (evidence.used or evidence.selected):
        cuda = getattr(sys.modules.get("torch"), "cuda", None)
        current = cuda.current_device() if cuda and cuda.is_initialized() else 0
        # GPU 0 is current, and often has a context, even if the program has never chosen it.
        if chosen := (current,) if current else tuple(gpu for gpu in libcuda.gpus_with_context() if gpu):
            return Event(asker, Kind.SELECT, chosen, group_size())
    return Event(asker, Kind.START, group_size=group_size())


def _warn_if_late(binding: Binding, placement: RankPlacement, other_threads: int) -> None:
    """Say what Linux can't move, where the program could have called `bind()` earlier."""
    # A framework's worker gets its GPU only after its imports, so a warning would leave its user nothing to do.
    is_frameworks_worker = "RAY_RAYLET_PID" in os.environ or is_multiprocessing_worker()
    if not placement.sets_memory or (is_frameworks_worker and binding.view.follows):
        return
    left = []
    if other_threads:
        left.append(f"the memory policy of {counted(other_threads, 'existing thread')}")
    if _remote_bytes(placement.memory_nodes) >= _NOTABLE_BYTES:
        left.append("pages already allocated on other nodes")
    if children := len(Process().children()):
        left.append(f"the memory policy of {counted(children, 'child process')}")
    if left:
        cause = f"the binding came late, and cannot move {' or '.join(left)}"
        remedy = "call bind() before other imports, or use wrap_task or `nemo-numa run`"
        binding.placer.warn(binding.view.given, Notice("late-bind", cause, remedy))


def _remote_bytes(nodes: frozenset[int]) -> int:
    try:
        private = numa_maps.read_pages(Process()).private
    except OSError as error:
        raise_if_from_program(error)
        return 0
    return sum(size for node, size in private.items() if node not in nodes)
