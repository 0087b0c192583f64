"""Phrases that the table and the picture share."""

from nemo_numa._rank.errors import counted
from nemo_numa._rank.idsets import format_list
from nemo_numa._rank.machine import Machine, PriorityCores


def priority_label(priority: PriorityCores) -> str:
    return f"priority cores (CPUs {format_list(priority.cpus)}, from {priority.source})"


def summary(machine: Machine) -> str:
    parts = []
    if machine.sockets:
        parts.append(counted(len(machine.sockets), "socket"))
    nodes = counted(len(machine.cpu_nodes), "NUMA node")
    parts.append(nodes if machine.all_nodes else f"{nodes} with devices")
    parts.append(counted(len(machine.gpus), "GPU"))
    parts.append(counted(len(machine.ports), "RDMA port"))
    return ", ".join(parts)
