"""What the agent does with one GPU process. This reads nothing and changes nothing."""

from collections.abc import Callable
from dataclasses import dataclass

from nemo_numa._commands.audit.owners import Owner

DECISIONS = ("bound", "released", "opted_out", "out_of_scope", "self_placed", "no_local_cpus")

Mask = frozenset[int]


@dataclass(frozen=True)
class ProcessFacts:
    """What an inspection has found out about a GPU process."""

    gpus: tuple[str, ...]
    owner: Owner
    is_in_scope: bool = True
    has_opted_out: bool = False
    has_record: bool = False  # Whether nemo_numa has bound it from inside.
    record_sets_cpus: bool = False
    cpuset_file: str | None = None
    cpus_by_its_memory: Mask = frozenset()  # Those of the nodes that its memory policy names, if it has one.
    slurms_mask: Mask | None = None  # The mask that srun says it gave the task.
    job_cpus: Mask | None = None  # The CPUs of its Slurm job on this host, by its cpuset or by Slurm's own word.


@dataclass(frozen=True)
class Ruling:
    decision: str  # One of DECISIONS.
    reason: str
    cpus: Mask | None = None  # None means the mask that the process would have without the agent.


def decide(
    facts: ProcessFacts,
    *,
    mask: Mask,
    cpuset: Mask,
    near: Mask | None,
    plan: Callable[[Mask], Mask | None],
    was_released: bool = False,
) -> Ruling:
    """The first rule that applies wins.

    `mask` is what the process would have without the agent, and `near` are the CPUs beside its GPUs. `plan` gives the
    planner's choice among some CPUs.
    """
    if not facts.is_in_scope:
        return Ruling("out_of_scope", "it is outside the chosen partitions and namespaces")
    if facts.has_opted_out:
        return Ruling("opted_out", "its environment switches binding off")
    if facts.has_record:
        return Ruling("self_placed", "nemo_numa has bound it from inside")
    if was_released:
        return Ruling("released", "its threads waited for a CPU while the CPUs that it had lost were idle")
    if near is None:
        return Ruling("no_local_cpus", "the host does not say which NUMA node its GPU is on")

    job_chose_mask = mask not in (cpuset, facts.slurms_mask, facts.job_cpus)
    if job_chose_mask and (mask <= near or mask.isdisjoint(near)):
        return Ruling("self_placed", "the job has chosen its CPUs")
    if facts.cpus_by_its_memory and facts.cpus_by_its_memory.isdisjoint(near):
        return Ruling(
            "self_placed", "the job keeps its memory on other nodes, and a binding would make all of it remote"
        )
    if mask <= near:
        return Ruling("bound", "all its CPUs are beside its GPUs already")

    # Slurm deals out a job's CPUs with no regard to GPUs. So a task may leave that mask, for other CPUs of its job.
    if mask == facts.slurms_mask and facts.job_cpus and mask <= facts.job_cpus:
        cpus = plan(facts.job_cpus & cpuset)
        if cpus and cpus <= near and len(cpus) >= len(mask):
            return Ruling("bound", "moved to its job's CPUs beside its GPUs", cpus)
    cpus = plan(mask)
    if cpus and cpus < mask:
        return Ruling("bound", "narrowed to its CPUs beside its GPUs", cpus)
    return Ruling("no_local_cpus", "its job holds too few CPUs beside its GPUs")
