"""Asks Slurm for a job's partition and CPUs. The job's own variables could say anything."""

import functools
import re
import subprocess
import threading
from collections.abc import Sequence

from nemo_numa._rank.errors import NumaError
from nemo_numa._rank.idsets import parse_list
from nemo_numa._rank.machine import Machine

_TIMEOUT = 20
_REMEDY = "put squeue and scontrol on the agent's PATH, and check that they work as root on this node"
_ONE_AT_A_TIME = threading.Lock()  # A job's other tasks then find the answer in the cache, and spare the controller.


def partition_of(job: str, uid: int | None) -> str | None:
    """None unless the job is that user's. Raises NumaError."""
    # Slurm also lists the other tasks of an array whose id this is.
    for line in _output_of("squeue", "--noheader", f"--jobs={job}", "--format=%A %U %P").splitlines():
        if line.startswith(f"{job} {uid} "):
            return line.split()[2]
    return None


def cpus_of(job: str, uid: int | None, machine: Machine) -> frozenset[int] | None:
    """The CPUs that the job holds here. None unless the job is that user's. Raises NumaError."""
    if partition_of(job, uid) is None:
        return None
    return held_cpus(_output_of("scontrol", "--details", "show", "job", job), slurms_cpu_order(machine))


def held_cpus(description: str, order: Sequence[int]) -> frozenset[int] | None:
    """The CPUs that a job holds on every one of its nodes, by what `scontrol --details show job` prints.

    Whichever node this is, those CPUs are the job's here. And if the job's name or comment holds a forged line, that
    line can only take CPUs away.
    """
    try:
        lists = [parse_list(text) for text in re.findall(r" CPU_IDs=(\S*)", description)]
    except ValueError:
        return None
    ids = frozenset.intersection(*lists) if lists else frozenset()
    return frozenset(order[number] for number in ids) if ids and max(ids) < len(order) else None


def slurms_cpu_order(machine: Machine) -> list[int]:
    """Linux's number for each of Slurm's CPU ids. Slurm counts as hwloc does: socket by socket, core by core.

    Where core 0 has Linux's CPUs 0 and 64, the list begins 0, 64, 1, 65. It is empty if sysfs lacks the cores.
    """
    if not (machine.sockets and machine.cores):
        return []
    nodes = [node.cpus for node in machine.nodes.values() if node.cpus]
    # A cache can be larger than a node, or smaller. The larger group comes first.
    levels = sorted([machine.sockets, nodes, machine.caches or machine.cores, machine.cores], key=len)
    firsts = [{cpu: min(group) for group in groups for cpu in group} for groups in levels]
    return sorted(machine.online_cpus, key=lambda cpu: [*(first[cpu] for first in firsts), cpu])


def _output_of(*command: str) -> str:
    with _ONE_AT_A_TIME:
        return _run(command)


@functools.lru_cache(maxsize=64)  # A running job keeps its partition and its CPUs. A failure is not cached.
def _run(command: tuple[str, ...]) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=_TIMEOUT, stdin=subprocess.DEVNULL
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NumaError("slurm-unreachable", f"{command[0]} gave no answer: {error}", _REMEDY) from None
    if done.returncode:
        raise NumaError("slurm-unreachable", f"{command[0]} failed: {done.stderr.strip()[-200:]}", _REMEDY)
    return done.stdout
