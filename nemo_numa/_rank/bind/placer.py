"""Carrying out a plan, and reporting what the kernel then says, in the log and in the process's record."""

import json
import os
import threading
from dataclasses import replace

from .. import helper_cpus
from ..errors import Notice, NumaError, counted
from ..gpus import thread_variables
from ..hazards import hazards
from ..host.cgroup import kubelet_can_erase_masks_of
from ..host.process import Process
from ..host.rdma import active_interfaces, read_ports
from ..host.tree import Tree
from ..identity import Identity
from ..idsets import format_list
from ..placement import MemoryPolicy, RankPlacement
from ..plan.memory import host_nodes, room_on
from ..plan.nics import with_tcp_interfaces
from ..plan.planner import Planner
from ..variables import PLACEMENT_VARIABLE, RECORD_VARIABLE
from . import kernel, log, restorer
from .decision import ENVIRONMENT, USED, Asker
from .kernel import mask_of, whole_cpuset
from .pools import ThreadPools
from .record import Record, devices_word, post
from .threads import Threads
from .view import View

_TENSORRT_VARIABLE = "TLLM_NUMA_AWARE_WORKER_AFFINITY"  # Unless this is 0, TensorRT-LLM clears its workers' masks.


class Placer:
    """The part of a `Binding` that talks to the kernel. Only `Binding` decides where the process belongs."""

    def __init__(self, record: Record | None, start_mask: frozenset[int]) -> None:
        self.record = record
        self.start_mask = start_mask
        self.runs_in_this_process = True  # False if the process goes on by exec.
        self.threads = Threads()
        self.threads.usual_masks.add(start_mask)
        self._pools = ThreadPools()
        self._our_policies: set[MemoryPolicy] = set()  # Any other policy is the program's, or another binder's.
        if record:
            self.inherit(record)
        self.forget_parent()

    def forget_parent(self) -> None:
        """A forked child has logged nothing, and has no restorer of its own."""
        self.warnings: list[Notice] = []
        self._has_restorer = False
        self._logged_a_guess = bool(self.record and self.record.placement.gpu_from == ENVIRONMENT)

    def inherit(self, record: Record) -> None:
        self.record = record
        self.threads.usual_masks.add(record.placement.cpus or frozenset())
        self.threads.usual_masks.add(record.placement.helper_cpus)
        if record.placement.sets_memory:
            self._our_policies.add(record.placement.memory)

    def place(self, planned: RankPlacement, planner: Planner, identity: Identity, view: View, asker: Asker) -> None:
        """Apply a plan, and report the result. If this raises NumaError, nothing has changed."""
        is_explicit = asker in (Asker.WRAPPER, Asker.BIND)  # Then even the threads that the program has pinned move.
        cpus_before, policy_before = len(mask_of(0)), kernel.memory_policy()
        self.threads.note_pinned(whole_cpuset())
        moves_caller = is_explicit or self.threads.may_move(threading.get_native_id())
        applied = self._apply(planned if moves_caller else replace(planned, cpus=None), planner)
        if planned.cpus:
            applied = self._move_other_threads(replace(applied, cpus=planned.cpus), is_explicit)
            self._pools.fit(cpus_before, len(mask_of(0)))

        os.environ.update(_exports(applied, view, sets_cpus=bool(planned.cpus)))
        record = Record(
            replace(applied, notices=()),
            identity.rank,
            host=log.as_word(os.uname().nodename),
            devices=devices_word(view.environ),
            original_mask=(planner.machine.limits and planner.machine.limits.affinity) or self.start_mask,
            given=view.given.signature,
            pid=None,
            by_hook=not is_explicit,
            options=view.values,
            can_be_erased=kubelet_can_erase_masks_of(Process()),
        )
        replaced = str(policy_before) if applied.sets_memory and self._is_foreign(policy_before) else None
        for notice in (*applied.notices, *hazards(view.environ, planned.cpus, replaced)):
            self.warn(identity, notice, again=asker is Asker.BIND or notice.code == "gpu-changed")
        self._publish(record, identity)
        self._log_placement(identity)

    def _apply(self, planned: RankPlacement, planner: Planner) -> RankPlacement:
        """Place the calling thread. memory=auto yields to a policy that the job has chosen, and to an old kernel."""
        is_auto, current = planner.settings.memory == "auto", kernel.memory_policy()
        has_its_nodes = not current.nodes or current.nodes.issuperset(planned.nodes)
        if is_auto and self._is_foreign(current) and has_its_nodes:
            is_strict = current.name == "bind" and current.nodes < host_nodes(planner.machine)
            room = room_on(planner.machine, planner.peers, planned.nodes, current.nodes) if is_strict else None
            planned = replace(planned, keeps_policy=True, room=room)
        elif planner.locality.one_node and not kernel.has_memory_policies():
            planned = replace(planned, keeps_policy=True, room=None)  # On this kernel no page can be misplaced.
        try:
            applied = kernel.apply(planned, memory_required=not is_auto)
        except NumaError as error:
            if error.code != "memory-refused" or planned.memory_policy != "preferred-many":
                raise
            as_host = replace(planned, memory_policy="bind", memory_nodes=host_nodes(planner.machine))
            applied = kernel.apply(as_host, memory_required=False)
        if applied.sets_memory:
            self._our_policies.add(applied.memory)
        return applied

    def _is_foreign(self, policy: MemoryPolicy) -> bool:
        return policy != MemoryPolicy() and policy not in self._our_policies

    def _move_other_threads(self, applied: RankPlacement, pinned_too: bool) -> RankPlacement:
        cpus = applied.cpus or frozenset()
        if refused := self.threads.move(cpus, applied.helper_cpus, pinned_too=pinned_too):
            cause = f"the kernel refused to move {counted(refused, 'thread')} to CPUs {format_list(cpus)}"
            notice = Notice("late-bind", cause, "call bind() before other imports, or use wrap_task or `nemo-numa run`")
        elif not (mask := mask_of(os.getpid())) <= cpus:
            cause = (
                f"the program has pinned its main thread to CPUs {format_list(mask)}, so that thread stays there, "
                f"although the CPUs beside the GPU are {format_list(cpus)}"
            )
            remedy = "remove the program's own pinning, or OMP_PROC_BIND and OMP_PLACES"
            notice = Notice("self-pinned", cause, remedy)
        else:
            return applied if applied.status == "partial" else replace(applied, status="bound")
        return replace(applied, status="partial").with_notices(notice)

    def confirm(self, planned: RankPlacement, planner: Planner, identity: Identity, asker: Asker) -> None:
        """Read the present binding back from the kernel, and bind again if something else has changed it.

        `planned` is the record's placement, perhaps with a stronger `gpu_from` and the memory policy that goes with it.
        """
        assert self.record
        before = self.record.placement
        placement = self._confirm_cpus(planned, planner, identity, asker)
        placement = self._confirm_memory(placement, planner, identity, asker)
        if not self.record.is_own:
            return
        self._publish(replace(self.record, placement=placement), identity)
        if placement.cpus != before.cpus or (placement.keeps_policy and placement.memory != before.memory):
            self._log_placement(identity)  # The earlier line is no longer true.
        elif placement.gpu_from == USED and self._logged_a_guess and self._main_thread_is_within(placement):
            self._logged_a_guess = False
            log.write_confirmation(identity, placement)

    def _confirm_cpus(
        self, placement: RankPlacement, planner: Planner, identity: Identity, asker: Asker
    ) -> RankPlacement:
        assert self.record
        cpuset = whole_cpuset()
        cpus = (placement.cpus or frozenset()) & cpuset
        if not (self.record.sets_cpus and cpus):
            return placement
        thread = threading.get_native_id() if asker is Asker.BIND else os.getpid()
        mask, callers_cpus = mask_of(thread), len(mask_of(0))
        is_outside = not mask <= cpus and (asker is Asker.BIND or not self.threads.was_pinned_before(thread))
        if is_outside:
            self.threads.usual_masks.add(mask)
            local = cpus.union(*(planner.machine.nodes[node].cpus or () for node in placement.nodes))
            if mask <= local and asker is not Asker.BIND:
                # The rank is still beside its GPU, and the program may need the CPUs that it has taken.
                self.warn(identity, _two_binders(f"has moved the rank to CPUs {format_list(mask)}, where it stays"))
                return replace(placement, cpus=mask)
            self.threads.note_pinned(cpuset)
            self.threads.move(cpus, placement.helper_cpus & cpuset)
            if self.record.can_be_erased and mask == cpuset:
                self.warn(identity, restorer.erasure_notice(cpus, cpuset))
            else:
                self._warn_of_rebinding(f"CPUs {format_list(mask)}", identity, asker)
        self._pools.fit(callers_cpus, len(mask_of(0)))
        return placement

    def _confirm_memory(
        self, placement: RankPlacement, planner: Planner, identity: Identity, asker: Asker
    ) -> RankPlacement:
        """The calling thread may also be one that a move could not reach, and then gets its policy now."""
        current = kernel.memory_policy()
        if not placement.sets_memory or current == placement.memory:
            return placement
        applied = self._apply(replace(placement, cpus=None), planner)
        was_reset = asker is Asker.BIND and current == MemoryPolicy()
        if applied.sets_memory and (self._is_foreign(current) or was_reset):
            self._warn_of_rebinding(f"the memory policy {current}", identity, asker)
        return replace(applied, cpus=placement.cpus, status=placement.status, notices=())

    def _warn_of_rebinding(self, foreign: str, identity: Identity, asker: Asker) -> None:
        if asker is Asker.BIND:
            cause = f"the calling thread had {foreign}, and is bound again"
            self.warn(identity, Notice("binding-restored", cause, "find what changed it, with nemo-numa audit"))
        else:
            self.warn(identity, _two_binders(f"had given the rank {foreign}, so the rank is bound again"))

    def _main_thread_is_within(self, placement: RankPlacement) -> bool:
        return not (self.record and self.record.sets_cpus) or mask_of(os.getpid()) <= (placement.cpus or frozenset())

    def _publish(self, record: Record, identity: Identity) -> None:
        self.record = record = replace(record, pid=os.getpid() if self.runs_in_this_process else None)
        if record.placement.status == "unbound":
            return
        os.environ[RECORD_VARIABLE] = str(record)
        os.environ[PLACEMENT_VARIABLE] = json.dumps(record.placement.public_fields())
        if self.runs_in_this_process:
            post(str(record))
            if record.placement.helper_cpus:
                helper_cpus.move_helpers_as_they_fork()
        if record.can_be_erased and record.sets_cpus and not self._has_restorer:
            self._has_restorer = True
            if problem := restorer.start(record):
                self.warn(identity, problem)

    def _log_placement(self, identity: Identity) -> None:
        assert self.record
        self._logged_a_guess = self.record.placement.gpu_from == ENVIRONMENT
        log.write_placement(identity, replace(self.record.placement, cpus=mask_of(os.getpid())))

    def warn(self, identity: Identity, notice: Notice, *, again: bool = False) -> bool:
        """Log a warning, unless the process has logged the same one before. Returns whether it was logged."""
        is_new = again or all(earlier.args != notice.args for earlier in self.warnings)
        if is_new:
            self.warnings.append(notice)
            log.write_line(log.problem_line("warning", identity, notice))
        return is_new


def _two_binders(what: str) -> Notice:
    cause = f"two binders are at work: something else, such as numactl, taskset or the program itself, {what}"
    return Notice("two-binders", cause, "remove the other binder, or leave the choice to it with cpus=none memory=none")


def _exports(applied: RankPlacement, view: View, *, sets_cpus: bool) -> dict[str, str]:
    """The variables that go with a placement."""
    exports = dict(applied.exports)
    if sets_cpus:
        exports.update(thread_variables(os.environ))
        exports[_TENSORRT_VARIABLE] = os.environ.get(_TENSORRT_VARIABLE, "0")
    if ports := exports.get("UCX_NET_DEVICES"):
        rdma_names = {port.name for port in read_ports(Tree())}
        current = view.environ.get("UCX_NET_DEVICES", "")
        exports["UCX_NET_DEVICES"] = with_tcp_interfaces(ports, current, rdma_names, lambda: active_interfaces(Tree()))
    return exports
