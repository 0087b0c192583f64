"""The one owner of a process's binding. It holds the lock and the state, and carries out what `decide` answers."""

from __future__ import annotations

import copy
import os
import threading
from _thread import RLock, _local  # gevent replaces these in `threading`, and we need those of real threads.
from dataclasses import replace

from .. import options
from ..errors import Notice, NumaError, raise_if_from_program
from ..gpus import VIEW_VARIABLES, vendor
from ..handoff import Handoff
from ..host.process import Process
from ..identity import Identity
from ..placement import MemoryPolicy, RankPlacement
from ..plan.planner import Planner
from ..variables import PLACEMENT_VARIABLE
from . import decision, ending, kernel, log
from .decision import Asker, Confirm, Event, Evidence, Fail, Kind, Move, Role, State
from .kernel import mask_of, whole_cpuset
from .placer import Placer
from .record import Record, inherited_record, own_record_of, post_claim
from .view import View, is_multiprocessing_worker, plan_move

_CALLS = (Asker.BIND, Asker.FOLLOW)


class Binding:
    """Where this process belongs, and the evidence for that. `hook` is who asks when the program names a GPU."""

    def __init__(self, handoff: Handoff, hook: Asker, environ: dict[str, str], start_mask: frozenset[int]) -> None:
        self.handoff = handoff
        self.hook = hook
        self.placer = Placer(inherited_record(environ), start_mask)
        if self.record is None:
            os.environ.pop(PLACEMENT_VARIABLE, None)  # srun or ssh may have brought it from another host.
        self._environ = environ  # As it was at the start, or when the process was bound.
        self._begin()

    def _begin(self) -> None:
        self.state = State()
        self.has_failed = False  # Whether the last event ended in a failure.
        self._lock = RLock()
        self._is_busy = False
        self._view: View | None = None
        self._runtime_view: View | None = None  # The view from when the GPU runtime started, which no variable changes.
        self._selections: dict[int, int] = {}  # CUDA selects a GPU for one thread, so this has each thread's last.
        self._this_thread = _local()

    def for_forked_child(self) -> Binding:
        """A forked child starts with no evidence, and treats its parent's placement as inherited."""
        child = copy.copy(self)
        child.placer = copy.copy(self.placer)
        child.placer.forget_parent()
        child._begin()
        return child

    @property
    def record(self) -> Record | None:
        """The binding that the process has: its own, or one that it has inherited."""
        return self.placer.record

    @property
    def view(self) -> View:
        """The view behind the last decision."""
        self._view = self._view or View(self.handoff, self._environ, self.hook)
        return self._view

    def handle(self, event: Event, handoff: Handoff | None = None) -> None:
        """Decide what follows from an event, and do it. `handoff` has the options of a call of `bind()` or `follow()`.

        Raises NumaError for those two calls only, and then has changed nothing. May end the process with status 78.
        """
        # Libraries select a GPU in every step, so an event that can't change the answer must cost next to nothing.
        handled: dict[Event, Evidence] = vars(self._this_thread).setdefault("handled", {})
        if event.asker not in _CALLS and handled.get(event) is self.state.evidence:
            return
        with self._lock:
            if self._is_busy:
                return  # A signal handler or a finalizer has interrupted this very thread in the middle of a move.
            try:
                self._is_busy = True
                self._handle_unless_seen(self._with_other_selections(event), handoff)
            finally:
                self._is_busy = False
        handled[event] = self.state.evidence

    def _handle_unless_seen(self, event: Event, handoff: Handoff | None) -> None:
        """A program may turn from one GPU to another and back in every step, with the same answer each time."""
        seen: set[object] = vars(self._this_thread).setdefault("seen", set())
        situation = (event, self.state.evidence, self.state.moves, self.record and self.record.placement.gpu_addresses)
        if event.kind is Kind.SELECT and event.asker not in _CALLS and situation in seen:
            self.state = replace(self.state, evidence=self.state.evidence.after(event))
        else:
            self._handle(event, handoff)
            seen.add(situation)

    def _with_other_selections(self, event: Event) -> Event:
        if event.kind is not Kind.SELECT or event.asker in _CALLS:
            return event
        self._selections = {thread: gpu for thread, gpu in self._selections.items() if mask_of(thread)}
        self._selections[threading.get_native_id()] = event.gpus[0]
        return replace(event, gpus=tuple(sorted(set(self._selections.values()))))

    def _handle(self, event: Event, handoff: Handoff | None) -> None:
        view = self._view = self._view_for(event, handoff)
        identity = view.own_numbers(self.record, event)
        self.state = replace(self.state, role=Role(is_rank=identity.launcher is not None))
        self.has_failed = False
        try:
            is_hook = event.asker in (Asker.HOOK, Asker.SITE)
            if options.read_flag(view.environ) is False or (is_hook and not view.follows):
                return
            if view.bad_numbers and not is_hook:
                raise view.bad_numbers
            self._decide_and_apply(event, identity)
        except Exception as error:
            raise_if_from_program(error)
            self.fail(event, error)
        if event.asker in _CALLS:  # The program's own options now hold, and no longer the site's.
            self.handoff, self.hook, self._runtime_view = view.handoff, Asker.HOOK, None
        if (evidence := self.state.evidence.after(event)) != self.state.evidence:
            self.state = replace(self.state, evidence=evidence)

    def _view_for(self, event: Event, handoff: Handoff | None) -> View:
        """A process that is not bound reads its environment late, since Ray assigns an actor's GPU after its start."""
        if event.asker in _CALLS:
            return View(handoff or self.handoff, dict(os.environ), event.asker, vendor().runtime_addresses())
        if self._runtime_view:
            return self._runtime_view
        environ = {name: value for name, value in self._environ.items() if name not in VIEW_VARIABLES}
        is_bound = self.record is not None and self.record.is_own
        environ.update((name, value) for name, value in os.environ.items() if name in VIEW_VARIABLES or not is_bound)
        if event.kind is Kind.START or event.is_silent:
            return View(self.handoff, environ, event.asker)
        if not is_bound:
            self._inherit_from_ancestor()
        self._runtime_view = View(self.handoff, environ, event.asker, vendor().runtime_addresses())
        return self._runtime_view

    def _inherit_from_ancestor(self) -> None:
        """A helper that its parent has moved still has the parent's old record, or none. It takes the new one."""
        record = next(filter(None, map(own_record_of, Process().ancestors())), None)
        if record and mask_of(os.getpid()) in (record.placement.cpus, record.placement.helper_cpus):
            self.placer.inherit(record)

    def _decide_and_apply(self, event: Event, identity: Identity) -> None:
        view, record = self.view, self._record_that_counts(event)
        planner = view.planner(identity, self._original_mask(event))
        placed = view.placed(record, planner) if record else None
        self.state = replace(self.state, role=view.role(planner, identity, event), placed=placed)
        match decision.decide(self.state, event):
            case Move() as move:
                self._move(move, event, planner, identity)
            case Confirm(source) if record:
                self._confirm(record, source, event, planner, identity)
            case _ if event.asker in (Asker.WRAPPER, *_CALLS):
                self.say_following()
        if self.record is None and event.gpus:
            post_claim()
        self._warn_if_stated_gpu_is_idle(event)

    def _move(self, move: Move, event: Event, planner: Planner, identity: Identity) -> None:
        if event.asker is Asker.SITE and self.record is None and self._job_has_placed_itself(planner, move.gpus):
            return
        if identity.launcher is None:  # The process takes a local rank from its GPU.
            identity = replace(identity, local_rank=move.gpus[0] // len(move.gpus))
            if event.asker is Asker.WRAPPER or not self.view.follows:  # Nothing suggests that it has siblings.
                identity = replace(identity, rank=identity.rank or 0, world=identity.world or 1)
        planned = plan_move(planner, identity.local_rank, move)
        if move.warning:
            notices = [notice for notice in planned.notices if notice.code != "gpus-span-nodes"]
            planned = replace(planned, notices=(*notices, self._move_warning(move.warning, planned)))
        self.placer.place(planned, planner, identity, self.view, event.asker)
        self._environ = self.view.environ
        if event.kind is Kind.SELECT and self.state.placed:
            self.state = replace(self.state, moves=self.state.moves + 1)

    def _move_warning(self, code: str, planned: RankPlacement) -> Notice:
        if code == "gpu-changed":
            cause = (
                f"the process was bound beside the GPU at {self.record and self.record.placement.gpu_pci}, and now "
                f"uses {planned.gpu_pci}. The memory that it has already filled stays where it is, as does its other "
                "threads' memory policy"
            )
            variables = vendor().LIST_VARIABLES
            remedy = f"make the first guess right with {variables} or gpus_per_rank, or call bind(device=N)"
        elif code == "gpu-guessed":
            cause = "nothing tells which of its GPUs the process uses, so it gets the nodes of them all"
            remedy = (
                "set gpus_per_rank (2, if the ranks take GPUs 0, 2, 4 and so on), or show each rank only its own GPU. "
                "If a script does that, put the script first, as in `mpirun ./script.sh nemo-numa run -- ./program`"
            )
        else:
            cause = "the process keeps changing between GPUs on several nodes, so it gets all those nodes"
            remedy = "use a process for each GPU, or name them all in bind(device=[...])"
        return Notice(code, cause, remedy)

    def _confirm(self, record: Record, source: str, event: Event, planner: Planner, identity: Identity) -> None:
        placement, placed = record.placement, self.state.placed
        identity = replace(identity, rank=record.rank, local_rank=placement.local_rank)
        is_explicit = event.asker in (Asker.WRAPPER, Asker.BIND)
        if is_explicit and (ignored := record.unapplied(self.view.handoff.arguments)):
            cause = f"the rank is already bound, so these options are not applied: {', '.join(ignored)}"
            remedy = "give the options to the first binding: wrap_task, run or bind()"
            self.placer.warn(identity, Notice("already-bound", cause, remedy))
        if record.is_own and placed and placed.gpus and source != placed.source:
            placement = replace(placement, gpu_from=source)
            if placed.source == decision.ENVIRONMENT and placement.sets_memory and planner.settings.memory == "auto":
                final = plan_move(planner, placement.local_rank, Move(placed.gpus, source))
                placement = replace(placement, memory_policy=final.memory_policy, memory_nodes=final.memory_nodes)
        if record.is_own or event.asker is Asker.BIND:  # A helper's place is its parent's business.
            self.placer.confirm(placement, planner, identity, event.asker)

    def _record_that_counts(self, event: Event) -> Record | None:
        """The present binding, unless it was made for another rank or the process must be bound afresh."""
        record, given = self.record, self.view.given
        if record is None:
            return None
        if event.kind is Kind.START or event.asker in _CALLS:
            # The hook comes before the program's first line, so the program's own options outrank the hook's.
            is_outranked = record.by_hook and record.unapplied(self.view.handoff.arguments)
            return record if record.has_same_launcher_ids(given) and not is_outranked else None
        if record.is_own:
            return record
        # A child that has numbers of its own and turns to a GPU is a rank, and gets its own binding and log line.
        is_rank = given.launcher and not record.has_same_launcher_ids(given) and not is_multiprocessing_worker()
        has_left = record.sets_cpus and not mask_of(os.getpid()) <= (record.placement.cpus or frozenset())
        return None if is_rank or has_left else record

    def _original_mask(self, event: Event) -> frozenset[int]:
        """The CPUs from before any binding of ours. Otherwise a second binding would divide the rank's share again."""
        record, given, cpuset = self.record, self.view.given, whole_cpuset()
        is_deliberate = event.kind is Kind.START or event.asker is Asker.BIND
        now = mask_of(0 if is_deliberate else os.getpid())
        if record and given.same_mask and not record.has_same_launcher_ids(given) and event.kind is Kind.START:
            return now  # srun has cut this mask for a new task.
        if record and (now <= (record.placement.cpus or now) | record.placement.helper_cpus or record.is_own):
            mask = record.original_mask
        else:
            mask = now if is_deliberate or now == cpuset else self.placer.start_mask
        return mask & cpuset or cpuset

    def _job_has_placed_itself(self, planner: Planner, gpus: tuple[int, ...]) -> bool:
        """Whether the job has set its own memory policy, pinned its main thread, or chosen a narrow mask.

        A narrow mask counts if all of its CPUs are beside the GPUs, or none are. If the CPUs beside the GPU are 0-47,
        then 0-7 and 48-55 both count. The mask 40-55 doesn't, because a binding can still narrow it to 40-47.
        """
        mask, cpuset = mask_of(os.getpid()), whole_cpuset()
        if kernel.memory_policy() != MemoryPolicy() or mask not in (cpuset, self.placer.start_mask):
            return True
        nodes = self.state.role.nodes_of(gpus)
        near = {cpu for node in nodes if node is not None for cpu in planner.machine.nodes[node].cpus or ()}
        return bool(near) and mask < cpuset and (mask <= near or mask.isdisjoint(near))

    def _warn_if_stated_gpu_is_idle(self, event: Event) -> None:
        evidence = self.state.evidence.after(event)
        if evidence.stated and evidence.used and evidence.used.isdisjoint(evidence.stated):
            cause = f"bind() was given GPU {evidence.stated[0]}, and the program works on GPU {min(evidence.used)}"
            self.placer.warn(self.view.given, Notice("gpu-mismatch", cause, "pass that GPU to bind(), or no device"))

    def say_following(self) -> None:
        """Log that the process is left alone for now, unless it or an ancestor has said so."""
        view = self.view
        if view.handoff.no_rank != view.given.signature:
            log.write_placement(Identity(restart=view.given.restart), as_kernel_reports("following"))
        # A host's only task mostly starts the real ranks, and then its numbers mean nothing.
        if view.given.launcher is None or view.given.launcher.starts_tasks:
            view.handoff = self.handoff = replace(view.handoff, no_rank=view.given.signature)

    def fail(self, event: Event, error: Exception) -> None:
        """This is the one place that applies `on_error`."""
        view, problem = self.view, _as_numa_error(error)
        identity, self.has_failed = view.given, True
        if identity.launcher is None and (event.asker is Asker.WRAPPER or not view.follows):
            identity = replace(identity, rank=identity.rank or 0, world=identity.world or 1)
        stops_on_error = not options.says(view.values, "on_error", "warn")
        state = replace(self.state, role=replace(self.state.role, stops_on_error=stops_on_error))
        outcome = decision.decide(state, replace(event, has_failed=True))
        if outcome is Fail.EXIT and event.kind is not Kind.START and problem.code == "internal":
            outcome = Fail.WARN  # A fault of ours is no reason to end a program that is under way.

        if outcome in (Fail.EXIT, Fail.RAISE):
            line = log.problem_line("error", identity, problem)
            log.write_line(line)
            if outcome is Fail.RAISE:
                raise problem from None
            end = ending.end_before_program if event.kind is Kind.START else ending.end_program
            end(line)
        if (move := decision.wanted_move(state, event)) and move.source != decision.STATED:
            self.state = replace(self.state, refused=self.state.refused | {move.gpus})
        if outcome is Fail.WARN:
            cause = f"the process stays where it is, because {problem.cause}"
            self.placer.warn(identity, Notice(problem.code, cause, problem.remedy))
        elif outcome is Fail.RUN_UNBOUND:
            notice = Notice(problem.code, f"running unbound, because {problem.cause}", problem.remedy)
            if self.placer.warn(identity, notice):
                log.write_placement(identity, as_kernel_reports("unbound"))


def as_kernel_reports(status: str) -> RankPlacement:
    """The CPUs and the memory policy of a process that is not bound."""
    policy = kernel.memory_policy()
    return RankPlacement(0, cpus=mask_of(0), memory_policy=policy.name, memory_nodes=policy.nodes, status=status)


def _as_numa_error(error: Exception) -> NumaError:
    if isinstance(error, NumaError):
        return error
    remedy = "report it with the output of `nemo-numa capture`; NEMO_NUMA_ON_ERROR=warn runs unbound meanwhile"
    return NumaError("internal", f"binding failed with {error!r}", remedy)
