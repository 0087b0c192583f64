"""Finds out the facts about a family of GPU processes: one such process and those that descend from it.

This reads what a job controls, such as its environment. Such a read can block for as long as the job likes, so
`inspector.py` runs it in a thread that nobody has to wait for.
"""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from nemo_numa._commands.audit.gpu_holders import GpuHolders, has_driver_open
from nemo_numa._commands.audit.owners import namespace_of, owner_of, real_uid, slurm_job_of
from nemo_numa._commands.audit.processes import ProcessKey, ProcessTable
from nemo_numa._commands.audit.rank_home import HomeFinder
from nemo_numa._commands.audit.running_ranks import RunningRank, find_ranks
from nemo_numa._commands.monitor.agent import slurm_jobs
from nemo_numa._commands.monitor.agent.decision import Mask, ProcessFacts
from nemo_numa._rank.errors import NumaError
from nemo_numa._rank.host.containers import find_cpuset_file, is_confined_by_slurm, read_cpuset_file
from nemo_numa._rank.host.numa_maps import read_policy
from nemo_numa._rank.host.process import Process
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.idsets import parse_id, parse_mask
from nemo_numa._rank.machine import Machine
from nemo_numa._rank.variables import FLAG, OFF_WORDS


@dataclass(frozen=True)
class Scope:
    """The Slurm partitions and Kubernetes namespaces to bind. With none of either, everything is bound."""

    partitions: Collection[str] = ()
    namespaces: Collection[str] = ()


@dataclass
class FamilyFacts:
    ranks: dict[ProcessKey, ProcessFacts] = field(default_factory=dict)  # A worker is none, even if it holds a GPU.
    errors: list[NumaError] = field(default_factory=list)


def inspect_family(
    pids: Collection[int], head: int, holders: GpuHolders, scope: Scope, machine: Machine
) -> FamilyFacts:
    """`pids` are the family's GPU processes and their ancestors. Only those at or below `head` are inspected."""
    found = FamilyFacts()
    table = ProcessTable([head], among=pids)
    for rank in find_ranks(table, holders, [head]) if head in table.processes else ():
        try:
            # The driver may still list a PID whose process has ended. A new process with that PID must not be touched.
            if rank.own_gpus and has_driver_open(rank.process.pid):
                found.ranks[rank.process.key] = _facts_of(rank, scope, machine, found.errors)
        except PermissionError:
            cause = "the agent may not read some GPU processes, and leaves them alone"
            remedy = "run it as root, with SYS_PTRACE and DAC_READ_SEARCH"
            found.errors.append(NumaError("not-permitted", cause, remedy))
        except (FileNotFoundError, ProcessLookupError):
            continue  # It has ended.
    return found


def _facts_of(rank: RunningRank, scope: Scope, machine: Machine, errors: list[NumaError]) -> ProcessFacts:
    pid, record, tree = rank.process.pid, rank.process.record, Tree()
    environ = Process(pid).environment()
    if environ is None:
        raise PermissionError if Process(pid).command() else ProcessLookupError  # We can't tell if it has opted out.
    job, uid, cpuset_file = slurm_job_of(pid, tree), real_uid(Process(pid)), find_cpuset_file(pid)

    is_in_scope = not (scope.partitions or scope.namespaces) or namespace_of(pid, tree) in scope.namespaces
    job_cpus = None
    try:
        if job and scope.partitions and not is_in_scope:
            is_in_scope = slurm_jobs.partition_of(job, uid) in scope.partitions
        if job and is_in_scope and is_confined_by_slurm(pid):
            job_cpus = read_cpuset_file(cpuset_file)
        elif job and is_in_scope:
            job_cpus = slurm_jobs.cpus_of(job, uid, machine)
    except NumaError as error:
        errors.append(error)

    return ProcessFacts(
        _gpus_of(rank),
        owner_of(pid, tree),
        is_in_scope=is_in_scope,
        has_opted_out=environ.get(FLAG, "").strip().lower() in OFF_WORDS,
        has_record=record is not None,
        record_sets_cpus=record is not None and record.sets_cpus,
        cpuset_file=cpuset_file,
        cpus_by_its_memory=_cpus_by_its_memory(pid, machine),
        slurms_mask=_slurms_mask(environ) if job else None,
        job_cpus=job_cpus,
    )


def _gpus_of(rank: RunningRank) -> tuple[str, ...]:
    """Where the driver shows several GPUs in use, audit also asks the launcher. The answer is among the held GPUs."""
    if rank.identity and len({*rank.own_gpus, *rank.gpu_work}) > 1:
        with contextlib.suppress(NumaError):
            chosen = HomeFinder({}, Tree()).home_of(rank).gpus
            return tuple(gpu for gpu in rank.held_gpus if gpu in chosen) or rank.own_gpus
    return rank.own_gpus


def _cpus_by_its_memory(pid: int, machine: Machine) -> Mask:
    with contextlib.suppress(OSError):  # A kernel without NUMA has no such file.
        if policy := read_policy(Process(pid), pid):
            return frozenset().union(*(node.cpus or () for at, node in machine.nodes.items() if at in policy.nodes))
    return frozenset()


def _slurms_mask(environ: Mapping[str, str]) -> Mask | None:
    """A job that lies here gains nothing. This mask only tells whether the task may move, and never where to."""
    if "mask_cpu" not in environ.get("SLURM_CPU_BIND_TYPE", ""):
        return None
    masks = environ.get("SLURM_CPU_BIND_LIST", "").split(",")
    try:
        return parse_mask(masks[parse_id(environ.get("SLURM_LOCALID", "")) % len(masks)])
    except ValueError:
        return None
