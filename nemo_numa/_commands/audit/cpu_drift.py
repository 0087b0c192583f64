"""Findings about CPUs: threads and workers that may run outside their rank's home, and what would cure that."""

from collections.abc import Iterator

from nemo_numa._commands.audit.observed import Observed, Thread, cpus_of
from nemo_numa._commands.audit.rank_home import Home
from nemo_numa._commands.audit.results import RankAudit
from nemo_numa._notices import some
from nemo_numa._rank.errors import Notice, counted
from nemo_numa._rank.hazards import CPUSET_CURES
from nemo_numa._rank.host.cgroup import kubelet_can_erase_masks_of
from nemo_numa._rank.host.containers import find_cpuset_file, read_cpuset_file
from nemo_numa._rank.host.process import Process
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.idsets import format_list

_CURE_FOR_PYTHON = (
    "start the program with nemo-numa run or wrap_task, which follows torch and JAX to their GPUs. A program with "
    "another runtime, or a lone one that uses only GPU 0, must also call bind(device=N) or see only its own GPUs"
)
_CURE_FOR_COMPILED = (
    "a compiled program can't be followed to its GPU, so list only its own GPUs in its device list (such as "
    "CUDA_VISIBLE_DEVICES) and then start it with nemo-numa run, or give run each rank's node with --numa-nodes"
)


def cpu_drift(audit: RankAudit, home: Home) -> Iterator[Notice]:
    strays = audit.main.threads_outside(home.cpus)
    workers_remedy = "check the data loader's worker_init_fn, and bind the rank before its workers start"
    if strays and len(strays) == len(audit.main.threads):
        why, remedy = _why_outside(audit, home)
        workers_remedy = remedy  # The workers have inherited the rank's mask.
        yield Notice("rank-outside", f"{audit.label} {_outside(strays, home)}{why}", remedy)
    elif strays:
        names = some(f"{thread.stat.name} ({thread.tid})" for thread in strays)
        cause = f"{counted(len(strays), 'thread')} of {audit.label} {_outside(strays, home)}: {names}"
        remedy = "look for NCCL_IGNORE_CPU_AFFINITY, OMP_PLACES or a call of sched_setaffinity, or bind earlier"
        yield Notice("thread-outside", cause, remedy)
    elif far_gpus := gpus_out_of_reach(audit.main, home):
        cpus = format_list(cpus_of(audit.main.threads))
        cause = f"{audit.label} also works on GPU {some(far_gpus)}, but is confined to CPUs {cpus}, far from that GPU"
        remedy = f"allow the process the CPUs of {home.label}, as gpus_per_rank does, or run one process for each GPU"
        yield Notice("rank-confined", cause, remedy)

    pids, strays = [], []
    for worker in audit.workers:
        if threads := worker.threads_outside(home.cpus):
            pids.append(str(worker.pid))
            strays += threads
    if pids:
        cause = f"{counted(len(pids), 'child process')} of {audit.label} {_outside(strays, home)}: PID {some(pids)}"
        yield Notice("worker-outside", cause, workers_remedy)


def gpus_out_of_reach(process: Observed, home: Home) -> list[str]:
    """The GPUs that only this process feeds, and beside which none of its threads may run.

    A model spread over GPUs 0 to 7 and confined to node 0 has half the CPUs that it would have unbound.
    """
    return [gpu for gpu, cpus in home.cpus_by_own_gpu.items() if cpus.isdisjoint(cpus_of(process.threads))]


def _outside(threads: list[Thread], home: Home) -> str:
    return f"may run outside {home.label}, on CPUs {format_list(cpus_of(threads) - home.cpus)}"


def _why_outside(audit: RankAudit, home: Home) -> tuple[str, str]:
    """The end of the finding's cause, and its remedy."""
    holding = f"; it holds GPU {some(home.gpus)}" if audit.rank.own_gpus and home.gpus else ""
    cure = _CURE_FOR_PYTHON if _runs_python(audit) else _CURE_FOR_COMPILED
    if home.overrules:
        if home.overrules.gpu_from == "stated":
            cure = "correct the device or the numa_nodes that the binding was given"
        remedy = f"{cure}. If the host misstates that GPU's node, give audit --numa-nodes"
        return f"{holding}, and was placed on {home.overrules.label}", remedy
    if _was_erased_by_kubelet(audit, home):
        return "; this kernel erases a pod's CPU binding whenever the kubelet rewrites its cpuset", CPUSET_CURES
    if home.basis == "marker":
        return "", "find what resets the rank's affinity after the binding"
    return holding, cure


def _runs_python(audit: RankAudit) -> bool:
    """The executable decides, since vLLM and Ray retitle their processes. Another user's is hidden from us."""
    executable = Tree().link(Process(audit.main.pid).path("exe")) or audit.rank.process.stat.name
    return executable.rpartition("/")[2].startswith("python")


def _was_erased_by_kubelet(audit: RankAudit, home: Home) -> bool:
    """A rewrite gives every thread the whole cpuset, and leaves the memory policy as a sign of the binding."""
    main = audit.main
    was_bound = home.basis == "marker" or (main.policy is not None and main.policy.nodes == home.memory_nodes)
    if not (was_bound and kubelet_can_erase_masks_of(Process(main.pid))):
        return False
    cpuset = read_cpuset_file(find_cpuset_file(main.pid)) or cpus_of(main.threads)
    return all(thread.cpus == cpuset for thread in main.threads)
