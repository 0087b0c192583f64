"""Which GPUs are this process's, and what follows from that? `decide` answers, and reads and changes nothing.

GPUs are named by their index among the GPUs that the process sees.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto

# The values of `gpu_from`, the weakest first.
SOURCES = ENVIRONMENT, SELECTED, USED, STATED = ("environment", "selected", "used", "stated")
_MOST_MOVES = 3  # A process whose selections move it more often than this is driving GPUs on several nodes.


class Asker(Enum):
    WRAPPER = auto()  # `nemo-numa run`, or a task's preamble.
    BIND = auto()  # The program has called `bind()`.
    FOLLOW = auto()  # The program has called `follow()`.
    HOOK = auto()  # Our hook, in a job that has asked for a binding.
    SITE = auto()  # Our hook, under NEMO_NUMA_SITE. The job itself has not asked.


class Kind(Enum):
    START = auto()  # The process starts, or asks to be bound and names no GPU.
    RUNTIME = auto()  # A GPU runtime starts.
    SELECT = auto()  # `gpus` has the last selection of each live thread.
    USE = auto()  # The program gives `gpus` a model.
    STATE = auto()  # The program passes `gpus` to `bind()`.


@dataclass(frozen=True)
class Event:
    asker: Asker
    kind: Kind
    gpus: tuple[int, ...] = ()
    group_size: int = 1  # The number of processes in the program's process group.
    is_silent: bool = False  # The program can't tell us its GPU: it is compiled, or uses a runtime such as CuPy.
    changes_gpu_list: bool = False  # A script will set a variable such as CUDA_VISIBLE_DEVICES before that program.
    has_failed: bool = False  # The event was handled before, and planning or the kernel refused.


@dataclass(frozen=True)
class Role:
    """What the options, the launcher and the host say about a process."""

    is_rank: bool = False  # A launcher has given it numbers of its own.
    stops_on_error: bool = True
    follows: bool = True
    gpu_nodes: tuple[int | None, ...] = ()  # The node of each visible GPU.
    gpus_per_rank: int = 1
    guess: tuple[int, ...] = ()  # The GPUs in JAX's variable, or else those of the local rank.
    own_gpus: tuple[int, ...] = ()  # The local rank's GPUs, if the launcher started one rank for each GPU.
    is_guess_safe: bool = False  # Whether the guess is all but sure to be on the right node.
    has_spare_gpus: bool = False  # Whether the launcher is known to have started fewer ranks than there are GPUs.
    # The process is lone, with no sibling on its host, unless its process group is larger than this. 0 if it has one.
    lone_group_size: int = 0

    def nodes_of(self, gpus: Iterable[int]) -> frozenset[int | None]:
        return frozenset(self.gpu_nodes[gpu] if gpu < len(self.gpu_nodes) else None for gpu in gpus)

    @property
    def all_gpus(self) -> tuple[int, ...]:
        return tuple(range(len(self.gpu_nodes)))

    @property
    def sees_several_nodes(self) -> bool:
        return len(set(self.gpu_nodes)) > 1


@dataclass(frozen=True)
class Evidence:
    """What the program's own calls have shown so far."""

    stated: tuple[int, ...] = ()
    used: frozenset[int] = frozenset()  # This only grows, so freeing a model moves nothing.
    selected: frozenset[int] = frozenset()
    ever_selected: frozenset[int] = frozenset()
    runtime_has_started: bool = False
    group_size: int = 1

    def after(self, event: Event) -> Evidence:
        evidence = replace(
            self,
            runtime_has_started=self.runtime_has_started or event.kind is Kind.RUNTIME or event.is_silent,
            group_size=max(self.group_size, event.group_size),
        )
        if event.kind is Kind.STATE:
            return replace(evidence, stated=event.gpus)
        if event.kind is Kind.USE:
            return replace(evidence, used=self.used.union(event.gpus))
        if event.kind is Kind.SELECT and not self.used:
            return replace(evidence, selected=frozenset(event.gpus), ever_selected=self.ever_selected.union(event.gpus))
        return evidence


@dataclass(frozen=True)
class Placed:
    """The binding that a process has."""

    gpus: tuple[int, ...] | None  # Empty if it can't see those GPUs now. None for a binding that holds for any GPU.
    nodes: frozenset[int]
    source: str
    is_own: bool = True  # Otherwise the process has inherited the binding.
    has_same_gpu_list: bool = True  # Whether a variable such as CUDA_VISIBLE_DEVICES is as it was at the binding.


@dataclass(frozen=True)
class State:
    role: Role = Role()
    evidence: Evidence = Evidence()
    placed: Placed | None = None
    moves: int = 0  # How often a selection has moved the process.
    refused: frozenset[tuple[int, ...]] = frozenset()  # The sets of GPUs beside which it could not be bound.


@dataclass(frozen=True)
class Stay:
    """Leave the process alone."""


@dataclass(frozen=True)
class Confirm:
    """The binding is still right. Read it back from the kernel, and record `source` as the reason for it."""

    source: str


@dataclass(frozen=True)
class Move:
    gpus: tuple[int, ...]
    source: str
    # Other threads and children can't be given a new memory policy later. So a guess that may be wrong gets
    # memory=host, which follows the CPUs wherever those go.
    is_tentative: bool = False
    warning: str = ""  # gpu-changed, gpu-guessed or several-gpus.


class Fail(Enum):
    EXIT = auto()  # End the process with status 78.
    RAISE = auto()  # Raise NumaError from the program's call.
    RUN_UNBOUND = auto()  # Warn, and log `status=unbound`.
    WARN = auto()  # Warn, and leave the process where it is.


def decide(state: State, event: Event) -> Stay | Confirm | Move | Fail:
    placed = state.placed
    move = wanted_move(state, event)
    if event.has_failed:
        return _after_failure(state, event, move)
    if placed is None:
        return move if move and move.gpus not in state.refused else Stay()
    if move is None or move.gpus in state.refused or placed.gpus is None:
        return Confirm(placed.source)
    if set(move.gpus) == set(placed.gpus):
        return Confirm(max(placed.source, move.source, key=SOURCES.index))
    if _is_too_weak(move, placed, state.role):
        return Confirm(placed.source)
    loses_a_node = not placed.nodes <= state.role.nodes_of(move.gpus)
    had_all_gpus = placed.source == ENVIRONMENT and placed.gpus == state.role.all_gpus
    if placed.is_own and event.kind is not Kind.START and loses_a_node and not had_all_gpus:
        return replace(move, warning=move.warning or "gpu-changed")
    return move


def wanted_move(state: State, event: Event) -> Move | None:
    """The first rule that has an answer wins. None means that there is no answer."""
    role, placed, evidence = state.role, state.placed, state.evidence.after(event)
    if evidence.stated:
        return Move(evidence.stated, STATED)

    named, source = (evidence.used, USED) if evidence.used else (evidence.selected, SELECTED)
    # Rank 3 of 4 may also load a checkpoint onto GPU 0. GPU 0 has its own rank, so rank 3 belongs beside GPU 3.
    if not (evidence.used or evidence.ever_selected).isdisjoint(role.own_gpus):
        return Move(role.own_gpus, source)
    if source == SELECTED and named and placed and state.moves >= _MOST_MOVES:
        return Move(_whole_groups(named.union(placed.gpus or ()), role), source, warning="several-gpus")
    # Every program touches GPU 0 first, and a lone one may go on to spread its model over all the GPUs.
    is_lone = evidence.group_size <= role.lone_group_size
    if named == {0} and is_lone and role.sees_several_nodes and not (placed and placed.gpus == (0,)):
        return _to_all_gpus(role) if placed else None
    if named:
        return Move(_whole_groups(named, role), source)

    cannot_tell = event.is_silent or not (role.follows or role.guess)
    if cannot_tell and role.sees_several_nodes and (role.has_spare_gpus or (event.changes_gpu_list and role.guess)):
        return _to_all_gpus(role)
    if role.guess:
        can_be_confirmed = role.follows and not event.is_silent
        return Move(role.guess, ENVIRONMENT, is_tentative=can_be_confirmed and not role.is_guess_safe)
    if (evidence.runtime_has_started or cannot_tell) and len(set(role.gpu_nodes)) == 1:
        return Move(role.all_gpus, ENVIRONMENT)
    return None


def _to_all_gpus(role: Role) -> Move:
    """When in doubt, a process gets every node that it might use."""
    return Move(role.all_gpus, ENVIRONMENT, warning="gpu-guessed")


def _whole_groups(gpus: frozenset[int], role: Role) -> tuple[int, ...]:
    """A rank with several GPUs turns to one at a time. With gpus_per_rank=2, GPU 3 stands for GPUs 2 and 3."""
    groups = {gpu // role.gpus_per_rank for gpu in gpus}
    return tuple(sorted(gpus.union(gpu for gpu in role.all_gpus if gpu // role.gpus_per_rank in groups)))


def _is_too_weak(move: Move, placed: Placed, role: Role) -> bool:
    """Whether the reason for a move is no better than the reason for the present binding."""
    stays_on_its_nodes = role.nodes_of(move.gpus) == placed.nodes
    if move.source == ENVIRONMENT and not move.warning:
        return stays_on_its_nodes or (placed.has_same_gpu_list and bool(placed.gpus))
    # The program is looking at one GPU after another, and they are all on its node.
    return placed.is_own and placed.source == move.source == SELECTED and stays_on_its_nodes


def _after_failure(state: State, event: Event, move: Move | None) -> Stay | Fail:
    role = state.role
    if event.asker in (Asker.BIND, Asker.FOLLOW):
        return Fail.RAISE if role.stops_on_error else Fail.RUN_UNBOUND
    if event.kind is not Kind.START:
        # Only the first binding beside a single GPU may stop a program. One with several GPUs loses little unbound.
        if state.placed or (move and len(move.gpus) > role.gpus_per_rank):
            return Fail.WARN
    elif event.asker is not Asker.WRAPPER and not role.is_rank:
        return Stay()  # A rank's child keeps the binding that it has inherited.
    return Fail.EXIT if role.stops_on_error else Fail.RUN_UNBOUND
