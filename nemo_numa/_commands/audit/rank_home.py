"""Where a running rank belongs, which this package calls its home.

Three sources can tell: the record that a bound rank posts, the GPU driver, and the variables of the rank's launcher.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from nemo_numa._commands.audit.processes import Snapshot
from nemo_numa._commands.audit.running_ranks import RunningRank
from nemo_numa._rank import options
from nemo_numa._rank.bind.decision import Asker, Event, Evidence, Kind, Role, State, wanted_move
from nemo_numa._rank.bind.record import devices_word
from nemo_numa._rank.bind.view import has_rank_for_each_gpu, jax_gpus
from nemo_numa._rank.discovery import discover
from nemo_numa._rank.errors import InputError, NumaError
from nemo_numa._rank.gpus import VIEW_VARIABLES, device_list, gpu_files
from nemo_numa._rank.host.cgroup import read_memory_nodes
from nemo_numa._rank.host.devices import read_location
from nemo_numa._rank.host.nodes import gpu_memory_nodes, read_nodes
from nemo_numa._rank.host.process import Process
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.identity import Identity
from nemo_numa._rank.idsets import format_list
from nemo_numa._rank.machine import Gpu, Limits, Machine
from nemo_numa._rank.options import Settings
from nemo_numa._rank.placement import MemoryPolicy, RankPlacement
from nemo_numa._rank.plan.memory import place_memory
from nemo_numa._rank.plan.peers import Siblings
from nemo_numa._rank.plan.planner import Planner, guess_gpus

_PLACING_OPTIONS = ("cpus", "numa_nodes", "gpus_per_rank", "ranks_per_gpu")
_RUN_IT_THERE = "run audit in the rank's container or job step, or give --numa-nodes with one node per local rank"


@dataclass(frozen=True)
class Home:
    basis: str  # Where audit found the nodes: marker (the record), gpu or numa_nodes.
    gpu_from: str  # Which of following's rules names the GPUs: stated, used, selected or environment.
    gpus: tuple[str, ...]
    nodes: tuple[int, ...]
    cpus: frozenset[int]  # The CPUs of its nodes, and any more that the rank's options gave it.
    memory_nodes: frozenset[int]  # The nodes of host memory that the rank should take its pages from.
    nearest_memory: frozenset[int]  # `local_nodes`, unless the rank's cpuset keeps it from the nearest memory.
    had_policy: bool  # Whether a memory policy is known to have been set.
    kept_policy: MemoryPolicy | None = None  # The job's own policy, which the binding has kept.
    overrules: Home | None = None  # What the rank's record or options say instead, against the driver.
    # For a rank that fills several GPUs: the CPUs beside each GPU that no other process works on.
    cpus_by_own_gpu: Mapping[str, frozenset[int]] = field(default_factory=dict)
    # Where its pages count as local: `memory_nodes`, and its GPUs' own nodes on GB200, to which managed memory moves.
    local_nodes: frozenset[int] = frozenset()

    @property
    def label(self) -> str:
        return f"node {format_list(self.nodes)}"


class HomeFinder:
    """`stated` holds the options given to audit, which outrank the ranks' own. `tree` holds this host's /sys."""

    def __init__(self, stated: Mapping[str, str], tree: Tree) -> None:
        self._states_each_node = bool(options.resolve(stated, {}).nodes_by_rank)
        self._stated, self.tree = stated, tree
        self.nodes = read_nodes(tree)
        self.one_node = len(self.nodes) == 1
        self._gpu_memory = gpu_memory_nodes(tree)
        self._machines: dict[object, Machine] = {}

    def home_of(self, rank: RunningRank) -> Home:
        """Raises NumaError if no source can tell."""
        if rank.process.environ is None and not rank.own_gpus:
            remedy = "run audit as the rank's user, or as root with SYS_PTRACE"
            raise NumaError("not-permitted", "its environment may not be read", remedy)
        try:
            claimed = self._claimed_home(rank)
            if rank.own_gpus and not self._states_each_node:
                home = self._checked_against_driver(claimed, rank)
            else:
                home = claimed or self._from_environment(rank)
        except InputError as error:  # The cause would quote the rank's environment, which may hold secrets.
            raise NumaError(error.code, "its binding options are not valid", error.remedy) from None
        on_gpus = frozenset(node for gpu, node in self._gpu_memory.items() if gpu in (*home.gpus, *rank.own_gpus))
        return replace(home, local_nodes=home.memory_nodes | on_gpus, nearest_memory=home.nearest_memory | on_gpus)

    def _claimed_home(self, rank: RunningRank) -> Home | None:
        """The home in the rank's record, or in a list of each rank's node."""
        if "numa_nodes" not in self._stated and (home := self._from_record(rank)):
            return home
        if rank.identity and self._settings(rank).nodes_by_rank:
            return self._from_environment(rank)
        return None

    def _checked_against_driver(self, claimed: Home | None, rank: RunningRank) -> Home:
        """A guess yields to the driver. A record of stated or used GPUs yields only if the rank holds none of them.

        From inside, a process sees more than the driver shows: which GPUs have its models, even those it has freed.
        """
        holds_claimed_gpu = claimed is not None and not set(claimed.gpus).isdisjoint(rank.held_gpus)
        if claimed and holds_claimed_gpu and claimed.gpu_from in ("stated", "used"):
            return claimed
        try:
            actual = self._beside(*self._wanted_gpus(rank, claimed), rank)
        except InputError:
            raise
        except NumaError:
            if claimed and (holds_claimed_gpu or not claimed.gpus):
                return claimed  # The rank's node was stated, because the host doesn't know the GPU's node.
            raise
        if not (claimed and set(claimed.nodes) >= set(actual.nodes)):
            return replace(actual, overrules=claimed)
        keeps_source = claimed.gpu_from == "stated" or actual.gpu_from == "environment"
        return replace(claimed, gpus=actual.gpus, gpu_from=claimed.gpu_from if keeps_source else actual.gpu_from)

    def _wanted_gpus(self, rank: RunningRank, claimed: Home | None) -> tuple[tuple[str, ...], str]:
        """The GPUs that a process belongs beside, by what the driver shows, and the `gpu_from` for that."""
        guess = claimed.gpus if claimed else ()
        numbered, role = self._launchers_role(rank)
        if not {*guess, *rank.held_gpus} <= set(numbered):
            numbered = list(dict.fromkeys([*guess, *rank.held_gpus]))
            role = Role(gpu_nodes=(None,) * len(numbered))

        held = frozenset(map(numbered.index, rank.held_gpus))
        guessed = tuple(map(numbered.index, guess)) or role.own_gpus
        if held.isdisjoint(guessed):
            guessed = ()  # The guess is disproved.
        role = replace(role, guess=guessed, own_gpus=guessed if role.own_gpus else ())
        # Memory shows work. A process's only context is no stray one either. Other contexts yield to a guess.
        used = frozenset(map(numbered.index, rank.own_gpus))
        if not rank.gpu_work and len(held) > 1 and guessed:
            used = frozenset()
        # A rank with a small model on its own GPU may once load a large checkpoint onto another.
        used |= {gpu for gpu in role.own_gpus if numbered[gpu] in rank.gpu_work}
        move = wanted_move(State(role, Evidence(used=used)), Event(Asker.HOOK, Kind.START))
        assert move, "a rank that holds a GPU has a context"
        return tuple(numbered[index] for index in move.gpus if index < len(numbered)), move.source

    def _launchers_role(self, rank: RunningRank) -> tuple[list[str], Role]:
        """The addresses of the GPUs in the rank's own order, and what its launcher says. Empty if they are unknown."""
        identity, settings = rank.identity, self._settings(rank)
        if identity and identity.launcher and not settings.nodes_by_rank:
            with contextlib.suppress(NumaError):
                planner = self._planner(rank, identity, settings)
                own_gpus = guess_gpus(planner, identity) if has_rank_for_each_gpu(identity, planner) else ()
                role = Role(gpu_nodes=planner.gpu_nodes, gpus_per_rank=planner.gpus_per_rank, own_gpus=own_gpus)
                if planner.machine.order_known:
                    return [gpu.location.address or "" for gpu in planner.gpus], role
        return [], Role()

    def _from_record(self, rank: RunningRank) -> Home | None:
        for process in (rank.process, *rank.workers):
            record = process.record
            if not (record and rank.identity and record.is_numbered_as(rank.identity)):
                continue
            # An inherited record is stale if a script has since given the program other GPUs.
            is_current = process.posted or record.devices == devices_word(process.environ or {})
            placement = record.placement
            if is_current and placement.nodes and self.nodes.keys() >= set(placement.nodes):
                if not record.sets_cpus:
                    placement = replace(placement, cpus=None)
                return self._home("marker", placement.gpu_from or "stated", placement, placement.sets_memory)
        return None

    def _beside(self, addresses: tuple[str, ...], gpu_from: str, rank: RunningRank) -> Home:
        """The home beside these GPUs. Addresses mean the same in every container, so no numbering matters here."""
        settings = replace(self._settings(rank), gpus_per_rank=len(addresses), ranks_per_gpu=None)
        if settings.nodes_by_rank:
            settings = replace(settings, numa_nodes=None)
        machine = self._machine(settings, {}, rank.process)
        known = {gpu.location.address: gpu for gpu in machine.gpus}
        gpus = {address: known.get(address) or Gpu(read_location(self.tree, address)) for address in addresses}
        machine = replace(machine, gpus=tuple(gpus.values()), visible=None, order_known=True, doubts=())
        planner = Planner(machine, settings)
        local_rank = rank.identity.local_rank if rank.identity else 0
        home = self._home("gpu", gpu_from, planner.place(local_rank, *range(len(gpus))))
        nodes = {gpu: planner.locality.node_of(gpus[gpu].location) for gpu in rank.unshared_gpus if gpu in gpus}
        return replace(home, cpus_by_own_gpu={gpu: self._cpus_of(node) for gpu, node in nodes.items()})

    def _from_environment(self, rank: RunningRank) -> Home:
        """The home that a binding would give the rank at its start."""
        identity, settings = rank.identity or Identity(), self._settings(rank)
        planner = self._planner(rank, identity, settings)
        gpus = jax_gpus(rank.process.environ or {}, planner) or guess_gpus(planner, identity)
        basis = "numa_nodes" if settings.numa_nodes else "gpu"
        gpu_from = "stated" if settings.nodes_by_rank else "environment"
        return self._home(basis, gpu_from, planner.place(identity.local_rank, *gpus))

    def _planner(self, rank: RunningRank, identity: Identity, settings: Settings) -> Planner:
        """A planner that numbers the GPUs as the rank does. Raises NumaError if audit can't."""
        view = {name: value for name, value in (rank.process.environ or {}).items() if name in VIEW_VARIABLES}
        machine = self._machine(settings, view, rank.process)
        numbers_matter = not settings.nodes_by_rank and len(machine.cpu_nodes) > 1
        if numbers_matter and not _numbers_gpus_as_we_do(rank.process, machine):
            cause = "it sees other GPUs than audit does, so the two number the GPUs differently"
            raise NumaError("other-gpu-view", cause, _RUN_IT_THERE)
        return Planner(machine, identity.with_own_gpus(settings, machine), Siblings(identity.local_size))

    def _settings(self, rank: RunningRank) -> Settings:
        """Those of the rank's options that decide its nodes."""
        values = options.from_environment(rank.process.environ or {})
        if rank.process.posted and rank.process.record:
            values.update(rank.process.record.options)
        if "ranks_per_gpu" in self._stated:
            values.pop("gpus_per_rank", None)  # The two options exclude each other.
        values.update(self._stated)
        asked = options.resolve({name: values[name] for name in _PLACING_OPTIONS if name in values}, {})
        # Only these CPU policies can reach past the node. The others take a part of the node.
        reaches_further = asked.cpus == "socket" or isinstance(asked.cpus, tuple)
        return replace(asked, cpus=asked.cpus if reaches_further else "node", nic="none")

    def _machine(self, settings: Settings, view: dict[str, str], process: Snapshot) -> Machine:
        """The host as a process sees it whose device lists are the variables in `view`."""
        key = (bool(settings.nodes_by_rank), settings.cpus == "socket", *sorted(view.items()))
        if key not in self._machines:
            self._machines[key] = discover(settings, view, self.tree)
        # Audit's own mask and cpuset say nothing about the rank's.
        return replace(self._machines[key], limits=Limits(memory_nodes=read_memory_nodes(Tree(), process.pid)))

    def _home(self, basis: str, gpu_from: str, placement: RankPlacement, had_policy: bool = False) -> Home:
        # Under memory=host a rank may take any node's memory. Still, only the nearest that it may take is local.
        allowed = Limits(memory_nodes=placement.memory_nodes if had_policy or basis != "marker" else None)
        _, memory_nodes = place_memory(Machine(self.nodes, limits=allowed), "bind", placement.nodes, [])
        _, nearest_memory = place_memory(Machine(self.nodes), "bind", placement.nodes, [])
        cpus = (placement.cpus or frozenset()).union(*map(self._cpus_of, placement.nodes))
        gpus, nodes = placement.gpu_addresses, placement.nodes
        # Under memory=none a rank keeps any policy, even one that leaves out its GPU's node.
        kept_policy = placement.memory if placement.keeps_policy and placement.memory_nodes >= memory_nodes else None
        return Home(basis, gpu_from, gpus, nodes, cpus, memory_nodes, nearest_memory, had_policy, kept_policy)

    def _cpus_of(self, node: int) -> frozenset[int]:
        return self.nodes[node].cpus or frozenset()


def _numbers_gpus_as_we_do(process: Snapshot, machine: Machine) -> bool:
    """A container or a Slurm step numbers only its own GPUs, so its GPU 0 may be our GPU 4. UUIDs never differ."""
    environ = process.environ or {}
    if machine.by_id or not machine.gpus:
        return True
    step_gpus = environ.get("SLURM_STEP_GPUS")
    if step_gpus and device_list(environ) != step_gpus and step_gpus.count(",") + 1 != len(machine.gpus):
        return False
    return gpu_files(Process()) == gpu_files(Process(process.pid))
