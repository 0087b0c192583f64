"""Reading this machine, as this process sees it, into the `Machine` that the planner works from."""

import os
from collections.abc import Mapping

from . import slurm
from .errors import NumaError
from .gpus import host_gpus, vendor
from .host import cgroup
from .host.cpus import read_isolated_cpus, sockets_of_nodes, with_cpu_groups
from .host.nodes import gpu_memory_nodes, read_nodes
from .host.priority import read_priority_cores
from .host.rdma import read_nccl_filter, read_ports
from .host.tree import Tree
from .machine import Machine
from .options import Settings

# The groups of CPUs that each policy goes by. Reading a kind of group opens a file for most CPUs.
_CPU_GROUPS_FOR = {"exclusive": "cores", "core-complex": "caches", "socket": "sockets", "priority": "cores"}
_PREFERRED_MANY_SINCE = (5, 15)
_GVISORS_BUILD = "#1 SMP Sun Jan 10 15:06:54 PST 2016"  # gVisor gives this made-up date in every release.


def discover(settings: Settings, environ: Mapping[str, str], tree: Tree, *, whole: bool = False) -> Machine:
    """Read only what `settings` need, or else the `whole` machine."""
    machine = read_nodes_and_limits(environ, tree)
    groups = [kind for policy, kind in _CPU_GROUPS_FOR.items() if whole or policy == settings.cpus]
    machine = with_cpu_groups(machine, tree, groups)
    if whole or settings.cpus == "priority":
        machine.priority = read_priority_cores(tree, machine.online_cpus)
    if "sockets" not in groups and len(machine.cpu_nodes) > 1:
        machine.sockets = sockets_of_nodes(machine, tree)
    if whole or settings.nic != "none":
        machine.ports = read_ports(tree, with_product_data=whole or bool(settings.nic_export))
        machine.nccl_filter = read_nccl_filter(tree, environ) if machine.ports else ""
    if whole or not settings.nodes_by_rank:
        machine = vendor(tree).with_gpus(machine, tree, environ, settings.driver_timeout)

    # A rank to which the driver shows only its own GPUs must still leave cores and NICs for the other GPUs.
    sees_only_its_own = 0 < len(machine.gpus) <= (settings.gpus_per_rank or 1)
    if whole or (sees_only_its_own and (machine.ports or groups)):
        shown = {gpu.location.address for gpu in machine.gpus}
        machine.hidden_gpus = tuple(gpu for gpu in host_gpus(tree) if gpu.location.address not in shown)
    return machine


def read_nodes_and_limits(environ: Mapping[str, str], tree: Tree) -> Machine:
    machine = Machine(read_nodes(tree), isolated=read_isolated_cpus(tree))
    machine.reports_gpu_memory = not machine.nodes.keys().isdisjoint(gpu_memory_nodes(tree).values())
    machine.has_preferred_many = has_preferred_many(os.uname().release)
    machine.is_gvisor = _GVISORS_BUILD in (tree.optional("/proc/version", str) or "")
    limits = machine.limits = cgroup.read_limits(tree, machine.online_cpus)
    nodes = machine.nodes.values()
    if not nodes or any(node.cpus is None for node in nodes) or len(limits.memory_nodes or ()) > len(nodes):
        cause = "/sys/devices/system/node does not describe this host's nodes"
        raise NumaError("bad-sysfs", cause, "mount /sys in the container, and leave that folder unmasked")
    if "SLURM_JOB_ID" in environ and limits.cpuset and limits.cpuset != limits.affinity:
        confined = limits.cpuset < machine.online_cpus and "slurm" in cgroup.read_groups(tree)
        limits.cpuset = slurm.allocation(limits.cpuset, confined, environ)
    return machine


def has_preferred_many(kernel_release: str) -> bool:
    return not cgroup.is_linux_before(_PREFERRED_MANY_SINCE, kernel_release)
