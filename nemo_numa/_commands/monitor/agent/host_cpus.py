"""The CPUs that the planner gives a process for its GPUs."""

import functools
from dataclasses import replace

from nemo_numa._rank import options
from nemo_numa._rank.errors import NumaError
from nemo_numa._rank.gpus import host_gpus
from nemo_numa._rank.host.cpus import read_isolated_cpus, with_cpu_groups
from nemo_numa._rank.host.devices import read_location
from nemo_numa._rank.host.nodes import read_nodes
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.machine import Gpu, Limits, Machine
from nemo_numa._rank.plan.locality import Locality
from nemo_numa._rank.plan.peers import Siblings
from nemo_numa._rank.plan.planner import Planner

_ONLY_CPUS = {"cpus": "node", "memory": "none", "nic": "none"}


class HostCpus:
    """GPUs are named by their PCI addresses. No job's options apply here."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.machine = with_cpu_groups(Machine(read_nodes(tree), isolated=read_isolated_cpus(tree)), tree)
        self.online = self.machine.online_cpus
        # Every round asks the same questions again.
        self.beside = functools.lru_cache(maxsize=256)(self._beside)
        self.plan = functools.lru_cache(maxsize=256)(self._plan)
        self._gpu = functools.cache(self._find_gpu)

    def _beside(self, gpus: tuple[str, ...]) -> frozenset[int] | None:
        """The CPUs of the GPUs' nodes. None if the host doesn't tell a GPU's node."""
        locality = Locality(self.machine, options.resolve(_ONLY_CPUS, {}))
        try:
            nodes = [locality.node_of(self._gpu(gpu).location) for gpu in gpus]
        except NumaError:
            return None
        return frozenset().union(*(self.machine.nodes[node].cpus or () for node in nodes))

    def _plan(
        self, gpus: tuple[str, ...], siblings_gpus: tuple[str, ...], allowed: frozenset[int]
    ) -> frozenset[int] | None:
        """The part of `allowed` that a rank on `gpus` would bind itself to. None if the planner refuses.

        `siblings_gpus` has a GPU for each other rank that shares the allowed CPUs.
        """
        if len(gpus) > 1:
            siblings_gpus = ()  # The planner knows only jobs whose ranks all have the same number of GPUs.
        all_gpus = tuple(map(self._gpu, (*gpus, *siblings_gpus)))
        machine = replace(self.machine, gpus=all_gpus, limits=Limits(affinity=allowed, cpuset=allowed))
        settings = options.resolve({**_ONLY_CPUS, "gpus_per_rank": str(len(gpus))}, {})
        siblings = Siblings(1 + len(siblings_gpus), share_one_mask=True)
        try:
            return Planner(machine, settings, siblings).place(0, *range(len(gpus))).cpus
        except NumaError:
            return None

    def _find_gpu(self, address: str) -> Gpu:
        """A partition of an AMD GPU is no PCI device, so the vendor's list comes first."""
        listed = (gpu for gpu in host_gpus(self._tree) if gpu.location.address == address)
        return next(listed, None) or Gpu(read_location(self._tree, address))
