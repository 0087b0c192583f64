"""A rank's memory policy, and its room: the memory that a strict policy leaves for each rank."""

from ..errors import Notice, NumaError
from ..idsets import format_list
from ..machine import Limits, Machine
from ..placement import size_label
from .peers import Peers


def why_auto_means_host(machine: Machine) -> str | None:
    """memory=auto prefers the GPU's node, and spills to any other. Where that can't be done safely, it means host."""
    if machine.has_gpu_memory_nodes:
        return "this host's GPU memory is a NUMA node, which a rank's pages must never fill"
    if not machine.has_preferred_many:
        return "this kernel lacks the memory policy preferred-many, which came with Linux 5.15"
    return None


def place_memory(
    machine: Machine, memory: str, rank_nodes: tuple[int, ...], notices: list[Notice]
) -> tuple[str, frozenset[int]]:
    """The policy and its nodes, for a rank that runs on `rank_nodes`. `memory` is the value of that option."""
    usable = _usable_nodes(machine)
    if memory == "host" or (memory == "auto" and why_auto_means_host(machine)):
        return "bind", host_nodes(machine)
    chosen = []
    for node in rank_nodes:
        nearest = _nearest(machine, usable, node)
        chosen.append(nearest)
        if nearest == node:
            continue
        problem, remedy = "is outside cpuset.mems", "widen the job's cpuset.mems"
        if machine.nodes[node].memory == 0:
            problem, remedy = "has no memory", "install memory for that node, or configure fewer nodes per socket"
        notices.append(Notice("memory-moved", f"node {node} {problem}, so memory is on node {nearest}", remedy))
    if memory == "preferred":
        return "preferred", frozenset(chosen[:1])  # That policy takes one node.
    return "preferred-many" if memory == "auto" else "bind", frozenset(chosen)


def host_nodes(machine: Machine) -> frozenset[int]:
    """The nodes of memory=host: all that the job may use, except GPU memory. The kernel takes the nearest first."""
    if machine.has_gpu_memory_nodes:
        return frozenset(_usable_nodes(machine))
    allowed = (machine.limits or Limits()).memory_nodes or machine.nodes
    return frozenset(number for number, node in machine.nodes.items() if node.memory != 0 and number in allowed)


def room_on(machine: Machine, peers: Peers, rank_nodes: tuple[int, ...], nodes: frozenset[int]) -> int | None:
    """The bytes that a strict bind to `nodes` leaves for a rank that runs on `rank_nodes`.

    The ranks that share those nodes divide them. Four ranks on a node of 512 GiB have 128 GiB each.
    """
    held = _memory_of(machine, nodes)
    if not held:
        return None
    usable = _usable_nodes(machine)
    job_nodes = _job_nodes(peers, rank_nodes)
    gpus = sum(job_nodes.count(node) for node in set(job_nodes) if _nearest(machine, usable, node) in nodes)
    ranks = min(gpus // peers.gpus_per_rank, peers.siblings.count or gpus)
    return held // max(ranks, 1)


def room_warnings(machine: Machine, peers: Peers, rank_nodes: tuple[int, ...]) -> list[Notice]:
    """Warn if a strict bind can kill a job that would fit without it.

    A job whose GPUs are all on node 0 of a host with two nodes of 512 GiB could use 1,024 GiB unbound, but only 512
    bound.
    """
    usable = _usable_nodes(machine)
    bound = frozenset(_nearest(machine, usable, node) for node in {*_job_nodes(peers, rank_nodes), *rank_nodes})
    held = _memory_of(machine, bound)
    limit = (machine.limits or Limits()).memory
    unbound_limit = limit or _memory_of(machine, frozenset(usable))
    if not held or held >= unbound_limit:
        return []
    code, allowance = "memory-room", "unbound, the job could use"
    if limit:
        code, allowance = "memory-limit", "the job's memory limit is"
    cause = (
        f"{allowance} {size_label(unbound_limit)}, and its nodes ({format_list(bound)}) hold {size_label(held)}, "
        "so the kernel can kill a rank for lack of memory before that is reached"
    )
    return [Notice(code, cause, "if the job needs more, use memory=auto, which is the default")]


def _job_nodes(peers: Peers, rank_nodes: tuple[int, ...]) -> list[int]:
    """The node of each GPU of each rank. Ranks without any GPU are all on this rank's node."""
    known = [node for node in peers.job_nodes if node is not None]
    return known or [rank_nodes[0]] * (peers.siblings.count or 1)


def _usable_nodes(machine: Machine) -> list[int]:
    """The nodes that a rank may take its memory from first. Nodes without CPUs are GPU memory, or slow CXL memory."""
    allowed = (machine.limits or Limits()).memory_nodes or machine.nodes
    usable = [node for node in machine.cpu_nodes if machine.nodes[node].memory != 0 and node in allowed]
    if not usable:
        cause = f"cpuset.mems ({format_list(allowed)}) allows no node that has CPUs and memory"
        raise NumaError("no-memory-node", cause, "widen the job's cpuset.mems, or use memory=none")
    return usable


def _nearest(machine: Machine, usable: list[int], node: int) -> int:
    if node in usable:
        return node
    return min(usable, key=lambda other: machine.distance(node, other))


def _memory_of(machine: Machine, nodes: frozenset[int]) -> int:
    """The bytes that `nodes` hold together. 0 unless the source gives the size of every one."""
    sizes = [machine.nodes[node].memory or 0 for node in nodes]
    return sum(sizes) if all(sizes) else 0
