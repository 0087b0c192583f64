"""Makes a machine from the table of `nvidia-smi topo -m`, which has no addresses, rates, cores or GPU-less nodes."""

import re
from collections.abc import Iterator

from nemo_numa._captures import bounds
from nemo_numa._captures.smi_matrix import CPUS, GPU_NODE, NODES, Row, read_matrix
from nemo_numa._captures.smi_nics import NicLinks
from nemo_numa._captures.topology import USE_A_CAPTURE, Topology, lacks, refuse_shared_cpus
from nemo_numa._notices import some
from nemo_numa._rank.errors import Notice
from nemo_numa._rank.machine import Gpu, Location, Machine, Node

_NODES_PER_GRACE_GPU = 8
# nvidia-smi cuts the list to its column's width, which shows where nodes take CPUs in turn: 0,2,4,6,8,10.
_CUT_LIST = re.compile(r"(?=.{11,15}$)\d+(,\d+){2,},?")


def read_smi_topo(text: str) -> Topology:
    rows = read_matrix(text)
    sets = bounds.CpuSets()
    gpu_cpus = [_numbers(row, CPUS, sets) for row in rows]
    near_nodes = [_cpu_nodes(_numbers(row, NODES, sets), _numbers(row, GPU_NODE, sets)) for row in rows]
    numbered = any(near_nodes)
    if not numbered:
        near_nodes = _nodes_by_cpus(gpu_cpus)

    listed = frozenset().union(*near_nodes)
    bounds.check_count(len(listed), bounds.NODES, "NUMA nodes")
    gpu_nodes = [min(near) if len(near) == 1 else None for near in near_nodes]
    nodes = {}
    for number in sorted(listed):  # A node has the CPUs of the GPUs that are on that node alone.
        cpus_here = [cpus for cpus, node in zip(gpu_cpus, gpu_nodes, strict=True) if node == number]
        nodes[number] = Node(frozenset().union(*cpus_here) or None)
    refuse_shared_cpus(nodes, f"check that the {CPUS} column was pasted unchanged, or {USE_A_CAPTURE}")

    nics = NicLinks(rows, gpu_nodes)
    gpus = tuple(
        Gpu(Location(node=node), nic_distances=nics.distances(row, node))
        for row, node in zip(rows, gpu_nodes, strict=True)
    )
    machine = Machine(nodes, gpus, nics.ports(), all_nodes=False, nodes_numbered=numbered)
    machine.reports_gpu_memory = any(_numbers(row, GPU_NODE, sets) - listed for row in rows)
    return Topology(machine, "nvidia-smi", (*_cpu_warnings(rows), *nics.warnings()))


def _nodes_by_cpus(gpu_cpus: list[frozenset[int]]) -> list[frozenset[int]]:
    """Older drivers name no nodes, so GPUs with the same CPUs are taken to share a node."""
    if not all(gpu_cpus):
        raise lacks(f"the GPUs' locality: its {CPUS} and {NODES} are blank")
    groups = sorted(set(gpu_cpus), key=min)
    if sum(map(len, groups)) > len(frozenset().union(*groups)):
        raise ValueError(f"the GPUs' {CPUS} lists overlap: each has probably run together with its {NODES}")
    return [frozenset({groups.index(cpus)}) for cpus in gpu_cpus]


def _cpu_warnings(rows: list[Row]) -> Iterator[Notice]:
    if blank := some(row.name for row in rows if NODES in row.affinities and CPUS not in row.affinities):
        cause = f"the {CPUS} of {blank} is blank, as where nvidia-smi ran on only some CPUs"
        yield Notice("cpus-blank", f"{cause}: only {NODES} tells the node, and CPUs may be missing", USE_A_CAPTURE)
    if any(_CUT_LIST.fullmatch(row.affinities.get(CPUS, "")) for row in rows):
        cause = f"nvidia-smi may have cut its {CPUS} lists short, so a rank can get more CPUs than are shown"
        yield Notice("cpus-cut-short", cause, USE_A_CAPTURE)


def _numbers(row: Row, column: str, sets: bounds.CpuSets) -> frozenset[int]:
    try:
        return sets.from_list(row.affinities.get(column, "").removesuffix(","))
    except ValueError as error:
        raise ValueError(f"the {column} of {row.name} is garbled ({error})") from None


def _cpu_nodes(affinity: frozenset[int], gpu_memory: frozenset[int]) -> frozenset[int]:
    """On Grace, GPU memory appears as nodes too. Of the affinity 0,3-9,11-17, only node 0 has CPUs."""
    others = affinity - gpu_memory
    with_gaps = len(others) > _NODES_PER_GRACE_GPU and max(others) - min(others) >= len(others)
    return frozenset({min(others)}) if others and (gpu_memory or with_gaps) else others
