"""An audit, step by step: find the ranks, work out where each belongs, and compare that with where it is."""

from collections.abc import Mapping, Sequence

from nemo_numa._commands.audit.cpu_drift import cpu_drift
from nemo_numa._commands.audit.driver import Listing
from nemo_numa._commands.audit.gpu_holders import GpuHolders, ask_driver
from nemo_numa._commands.audit.memory_drift import filling_nodes, page_drift, policy_drift
from nemo_numa._commands.audit.observed import observe
from nemo_numa._commands.audit.owners import owner_of
from nemo_numa._commands.audit.processes import ProcessTable
from nemo_numa._commands.audit.rank_home import HomeFinder
from nemo_numa._commands.audit.results import Audit, RankAudit
from nemo_numa._commands.audit.running_ranks import RunningRank, find_ranks
from nemo_numa._commands.check.host_findings import host_findings
from nemo_numa._rank.errors import InputError, Notice, NumaError, counted
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.machine import Machine


def audit_host(pids: Sequence[int], stated: Mapping[str, str], min_local: float) -> Audit:
    """Audit the ranks at or below `pids`, or all ranks.

    `stated` holds the options given to audit. `min_local` is the least share of a process's own memory that must be on
    its node.
    """
    homes = HomeFinder(stated, Tree())
    try:
        holders = ask_driver(homes.tree)
        warnings = list(holders.gaps)
    except InputError:
        raise
    except NumaError as error:
        holders = GpuHolders(Listing())
        cause = f"ranks are found and judged by their records and local ranks alone, because {error.cause}"
        warnings = [Notice("gpu-holders-unknown", cause, error.remedy)]

    table = ProcessTable(pids)
    ranks = []
    for rank in find_ranks(table, holders, pids):
        if audited := locate_rank(rank, homes):
            _add_findings(audited, homes, min_local)
            ranks.append(audited)
        else:
            cause = f"PID {rank.process.pid} ended during the audit"
            warnings.append(Notice("rank-exited", cause, "run audit again"))

    findings = [notice for rank in ranks for notice in (*rank.drift, *rank.doubts)]
    if ranks:
        warnings += host_warnings(ranks, homes)
    else:
        remedy = "run audit on the job's host or in its container while the job trains, or give a rank's PID"
        findings.append(Notice("no-ranks", "no running rank was found", remedy))
    if ranks and homes.one_node:
        cause = "this host has one NUMA node, so nothing can be remote"
        warnings.append(Notice("one-node", cause, "audit a host with several nodes to test the binding"))
    unreadable = sum(process.environ is None for process in table.processes.values())
    if unreadable and not pids:
        cause = f"this user may not read {counted(unreadable, 'process')}, so ranks that hold no GPU may be left out"
        warnings.append(Notice("not-permitted", cause, "run audit as the job's user, or as root with SYS_PTRACE"))
    return Audit(ranks, findings, warnings)


def locate_rank(rank: RunningRank, homes: HomeFinder, *, lightly: bool = False) -> RankAudit | None:
    """Where a rank is, where it belongs and whose it is. None for a rank that has ended.

    `lightly` leaves out the rank's pages and its workers, for a caller that looks often.
    """
    home, failure = None, None
    try:
        home = homes.home_of(rank)
    except NumaError as error:
        failure = error
    owner = owner_of(rank.process.pid, homes.tree)
    workers = [] if lightly else [worker for worker in map(observe, rank.workers) if worker]
    # The rank itself is read last. If it is still running now, all that was read above was read from a live process.
    if not (main := observe(rank.process, with_memory=not lightly)):
        return None
    audit = RankAudit(rank, owner, main, workers, home)
    if failure:
        cause = f"cannot tell where {audit.label} belongs: {failure.cause}"
        audit.doubts.append(Notice(failure.code, cause, failure.remedy))
    return audit


def host_warnings(ranks: Sequence[RankAudit], homes: HomeFinder, idle_gpus: Sequence[str] = ()) -> list[Notice]:
    """What slows the ranks, or would slow a rank on `idle_gpus`, however well they are placed."""
    gpus = [gpu for rank in ranks for gpu in rank.gpus]
    without_policy = sum(rank.main.policy is not None and rank.main.policy.name == "none" for rank in ranks)
    warnings = host_findings(homes.tree, [*gpus, *idle_gpus], [rank.main.pid for rank in ranks], without_policy)
    return [*warnings, *filling_nodes(ranks, Machine(homes.nodes).cpu_nodes, homes.tree)]


def _add_findings(audit: RankAudit, homes: HomeFinder, min_local: float) -> None:
    if not (home := audit.home):
        return
    audit.drift = [*cpu_drift(audit, home), *policy_drift(audit, home), *page_drift(audit, home, min_local)]
    if audit.main.pages is None and not homes.one_node:
        cause = f"the memory of {audit.label} cannot be read from /proc/{audit.main.pid}/numa_maps"
        audit.doubts.append(Notice("memory-unknown", cause, "run audit as the rank's user, on a kernel with NUMA"))
