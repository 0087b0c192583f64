"""The options, the launcher's numbers (such as RANK and LOCAL_RANK) and the machine, as one process sees them.

A view reads the environment once. A program may later change its variables, for its children or in a test, and that
must not change where the program itself runs.
"""

import sys
from collections.abc import Mapping
from dataclasses import replace

from .. import options
from ..discovery import discover, read_nodes_and_limits
from ..errors import NoRankError, NumaError
from ..gpus import device_list
from ..handoff import Handoff
from ..host.devices import read_location
from ..host.tree import Tree
from ..identity import Identity, has_own_device_list, identify, launcher_process, without_launcher
from ..idsets import parse_id
from ..machine import Gpu, Limits, Machine
from ..placement import RankPlacement
from ..plan.peers import Siblings
from ..plan.planner import Planner, guess_gpus
from .decision import Asker, Event, Kind, Move, Placed, Role
from .record import Record, devices_word


class View:
    """`runtime_addresses` has the visible GPUs in the order of the process's GPU runtime, once that has started."""

    def __init__(
        self, handoff: Handoff, environ: dict[str, str], asker: Asker, runtime_addresses: tuple[str, ...] = ()
    ) -> None:
        self.handoff = handoff
        self.environ = environ
        self.asker = asker
        self.runtime_addresses = runtime_addresses
        self.values = options.merge(handoff.arguments, environ, handoff.submitted)
        self.follows = not options.says(self.values, "follow", "off")
        self.bad_numbers: NumaError | None = None
        try:
            self.given = identify(environ)
        except NumaError as error:
            self.given, self.bad_numbers = without_launcher(environ), error
        self._machine: Machine | None = None

    def own_numbers(self, record: Record | None, event: Event) -> Identity:
        """The launcher's numbers, or no numbers if the process has only inherited them.

        Children inherit RANK and LOCAL_RANK, so the four workers that `mp.spawn` starts under srun all seem to be task
        0. That shows once such a worker turns to a GPU by itself.
        """
        given = self.given
        are_inherited = False
        if record and record.has_same_launcher_ids(given):
            are_inherited = not record.is_own or (record.rank is None and given.rank is not None)
        if event.kind is not Kind.START and not are_inherited:
            may_start_workers = given.launcher is not None and (given.launcher.starts_tasks or given.local_size == 1)
            is_worker = may_start_workers and is_multiprocessing_worker()
            are_inherited = is_worker or self.handoff.no_rank == given.signature
        return Identity(restart=given.restart) if are_inherited and self.follows else given

    def planner(self, identity: Identity, mask: frozenset[int]) -> Planner:
        """A planner for a process that had the CPUs `mask` before any binding of ours. Raises NumaError."""
        settings = options.resolve(self.values, self.environ)
        if self._machine is None:
            per_rank = settings.gpus_per_rank or identity.own_gpus
            machine = discover(replace(settings, gpus_per_rank=per_rank), self.environ, Tree())
            self._machine = _with_runtime_order(machine, self.runtime_addresses)
            limits = machine.limits or Limits()
        else:  # A job's cpuset can change while the job runs.
            limits = read_nodes_and_limits(self.environ, Tree()).limits or Limits()
        # Under the site's switch nobody has asked for a binding, so the process never leaves the mask that it has.
        cpuset = mask if self.asker is Asker.SITE else mask | (limits.cpuset or frozenset())
        machine = replace(self._machine, limits=replace(limits, affinity=mask, cpuset=cpuset))

        launcher = launcher_process() if identity.shares_view and settings.cpus != "node" else None
        launchers_mask = launcher.cpus() if launcher else frozenset()
        siblings = Siblings(identity.local_size, identity.shares_view, identity.same_mask, launchers_mask)
        return Planner(machine, identity.with_own_gpus(settings, machine), siblings)

    def role(self, planner: Planner, identity: Identity, event: Event) -> Role:
        """Raises NumaError for a process that must be bound as it starts, and has no GPU to go by."""
        given, settings, gpu_nodes = self.given, planner.settings, planner.gpu_nodes
        by_local_rank = self._gpus_of_local_rank(planner, identity, event)
        by_jax = jax_gpus(self.environ, planner) if identity.launcher and self.follows and not event.is_silent else ()
        has_own_gpus = bool(identity.launcher and by_local_rank) and has_rank_for_each_gpu(identity, planner)
        is_ratio_stated = "gpus_per_rank" in self.values or bool(settings.nodes_by_rank)
        has_spare_gpus = identity.own_gpus_guessed or 0 < (identity.local_size or 0) < planner.usual_ranks
        has_no_choice = len(set(gpu_nodes)) < 2 or len(gpu_nodes) <= planner.gpus_per_rank
        may_be_lone = (given.launcher is None or given.local_size == 1) and not is_multiprocessing_worker()
        return Role(
            is_rank=identity.launcher is not None,
            follows=self.follows,
            gpu_nodes=gpu_nodes,
            gpus_per_rank=planner.gpus_per_rank,
            guess=by_jax or by_local_rank,
            own_gpus=by_local_rank if has_own_gpus else (),
            is_guess_safe=has_own_gpus or has_no_choice or is_ratio_stated or bool(by_jax),
            has_spare_gpus=(has_spare_gpus or _is_only_rank(identity)) and not (is_ratio_stated or by_jax),
            lone_group_size=((given.launcher and given.world) or 1) if may_be_lone and not is_ratio_stated else 0,
        )

    def _gpus_of_local_rank(self, planner: Planner, identity: Identity, event: Event) -> tuple[int, ...]:
        """The GPUs that the process's local rank suggests. A process without one can only take its only GPU."""
        is_asking = event.asker in (Asker.WRAPPER, Asker.BIND) or not self.follows
        is_child_starting = event.asker is Asker.HOOK and event.kind is Kind.START
        if identity.launcher is None and not (event.kind is Kind.START and (is_asking or is_child_starting)):
            return ()
        if _is_only_rank(identity) and len(planner.gpus) > 1 and "gpus_per_rank" not in self.values:
            # Such a rank may shard a model over all its GPUs. If it is a task of srun, it mostly starts the real ranks.
            starts_ranks = identity.launcher and identity.launcher.starts_tasks
            is_node_stated = len(set(planner.settings.nodes_by_rank)) == 1
            if (starts_ranks or len(set(planner.gpu_nodes)) > 1) and not is_node_stated:
                return ()
        try:
            gpus = guess_gpus(planner, identity, self._has_own_gpu_list(planner))
        except NoRankError:
            if self.follows:
                return ()
            raise
        is_asking |= event.asker is Asker.FOLLOW
        return gpus if is_asking or _fits_its_gpus(planner, identity, gpus) else ()

    def _has_own_gpu_list(self, planner: Planner) -> bool:
        """torchrun's workers all see the same GPUs, unless torchrun or a script has given each worker its own list."""
        given = self.given
        has_siblings = given.shares_view and given.local_rank > 0 and (given.local_size or 0) > 1
        if not has_siblings or given.virtual or len(planner.gpus) != planner.gpus_per_rank:
            return True
        return device_list(self.environ) is not None and has_own_device_list(self.environ)

    def placed(self, record: Record, planner: Planner) -> Placed:
        """A binding's GPUs, as this process numbers them now."""
        placement = record.placement
        has_same_list = record.devices == devices_word(self.environ)
        addresses = dict(enumerate(gpu.location.address for gpu in planner.gpus))
        gpus: tuple[int, ...] | None = placement.gpu_indices
        if not gpus:  # The user has named the rank's node, or the host has only one.
            gpus = None if record.is_own or has_same_list else ()
        elif tuple(map(addresses.get, gpus)) != placement.gpu_addresses:
            gpus = tuple(index for index, address in addresses.items() if address in placement.gpu_addresses)
        source = placement.gpu_from or "environment"
        return Placed(gpus, frozenset(placement.nodes), source, record.is_own, has_same_list)


def plan_move(planner: Planner, local_rank: int, move: Move) -> RankPlacement:
    """Raises NumaError."""
    if move.is_tentative and planner.settings.memory == "auto":
        planner = Planner(planner.machine, replace(planner.settings, memory="host"), planner.peers.siblings)
    planned = planner.place(local_rank, *move.gpus)
    if planner.settings.nodes_by_rank:
        return replace(planned, gpu_from="stated")
    return replace(planned, gpu_from=move.source if planned.gpu_indices else None)


def jax_gpus(environ: Mapping[str, str], planner: Planner) -> tuple[int, ...]:
    """The GPUs that `jax.distributed.initialize` will take, if its variable names visible ones."""
    try:
        listed = sorted(set(map(parse_id, environ.get("JAX_LOCAL_DEVICE_IDS", "").split(","))))
    except ValueError:
        return ()
    return tuple(listed) if listed[-1] < len(planner.gpus) and not planner.settings.nodes_by_rank else ()


def has_rank_for_each_gpu(identity: Identity, planner: Planner) -> bool:
    """Lightning sets no LOCAL_WORLD_SIZE, so the job's size must sometimes stand in for the host's."""
    return (identity.local_size or identity.world or 0) >= planner.usual_ranks


def is_multiprocessing_worker() -> bool:
    multiprocessing = sys.modules.get("multiprocessing.process")
    return multiprocessing is not None and multiprocessing.current_process().name != "MainProcess"


def _is_only_rank(identity: Identity) -> bool:
    return identity.launcher is not None and identity.local_size == 1


def _fits_its_gpus(planner: Planner, identity: Identity, gpus: tuple[int, ...]) -> bool:
    """Eight ranks on four GPUs may share the GPUs in any way, or use none, so none of the eight has its own."""
    no_driver = planner.machine.no_driver
    if planner.settings.nodes_by_rank or (no_driver and no_driver.code == "driver-timeout"):
        return True
    sees_only_its_own = len(planner.gpus) == planner.gpus_per_rank
    has_enough = sees_only_its_own or (identity.local_size or 0) <= planner.usual_ranks
    return max(gpus) < len(planner.gpus) and has_enough


def _with_runtime_order(machine: Machine, addresses: tuple[str, ...]) -> Machine:
    """Once the GPU runtime has started, its own numbering of the GPUs replaces our reading of its variables."""
    if addresses and machine.no_driver:  # A container may have CUDA and lack NVML. The addresses are all that we need.
        gpus = tuple(Gpu(read_location(Tree(), address)) for address in dict.fromkeys(addresses))
        machine = replace(machine, gpus=gpus, no_driver=None)
    index_of = {gpu.location.address: index for index, gpu in enumerate(machine.gpus)}
    if not addresses or not index_of.keys() >= set(addresses):
        return machine
    doubts = tuple(doubt for doubt in machine.doubts if doubt.code != "mig-order")
    visible = tuple(index_of[address] for address in addresses)
    return replace(machine, visible=visible, order_known=True, by_id=True, doubts=doubts)
