"""Reads which NUMA node is each GPU's own memory, for `plan` and `check`. A rank needs only to know that some are."""

from dataclasses import replace

from nemo_numa._rank.host.nodes import gpu_memory_nodes
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.machine import Machine


def with_gpu_memory(machine: Machine, tree: Tree) -> Machine:
    nodes = gpu_memory_nodes(tree)
    gpus = tuple(replace(gpu, memory_node=nodes.get(gpu.location.address or "")) for gpu in machine.gpus)
    return replace(machine, gpus=gpus)
