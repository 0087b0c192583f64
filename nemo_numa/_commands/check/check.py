"""`nemo-numa check`: will binding work here? Each rank is really bound, in a child process called a trial."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from nemo_numa._captures.device_details import with_device_details
from nemo_numa._commands.check import trials
from nemo_numa._commands.check.host_findings import before_the_job
from nemo_numa._commands.plan.plan import default_ranks, forbidden_gpu_memory, job_advice, rejected_json, unplaced
from nemo_numa._rank import options, slurm
from nemo_numa._rank.bind.record import parse_record
from nemo_numa._rank.discovery import discover
from nemo_numa._rank.errors import Notice, NumaError
from nemo_numa._rank.hazards import hazards
from nemo_numa._rank.host.priority import read_priority_cores
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.placement import RankPlacement
from nemo_numa._rank.plan.peers import Siblings
from nemo_numa._rank.plan.planner import Planner

_START_UP_SECONDS = 60
_LONGEST_SECONDS = 3600
_FLAG_OFF = Notice("flag-off", f"{options.FLAG} is off here, so real ranks would not bind", f"set {options.FLAG}=1")
_ONE_CPU = ("few-cpus", "the rank and its data loaders have one CPU", "request or list more CPUs")


@dataclass
class Finding:
    level: str  # error or warning.
    code: str
    cause: str
    remedy: str
    local_ranks: list[int] = field(default_factory=list)  # Empty if the finding is about the whole host.


@dataclass
class CheckResult:
    ranks: list[RankPlacement] = field(default_factory=list)  # A rank that would not start has the status refused.
    findings: list[Finding] = field(default_factory=list)
    rejected_ports: dict[str, str] = field(default_factory=dict)
    launcher: str = "torchrun"  # Or srun. The trials were started as this launcher starts ranks.

    @property
    def ok(self) -> bool:
        return all(finding.level != "error" for finding in self.findings)

    def add(self, level: str, parts: tuple[str, ...], local_rank: int | None = None) -> None:
        """Ranks with the same trouble share one finding."""
        code, cause, remedy = parts
        finding = next((each for each in self.findings if (each.code, each.cause) == (code, cause)), None)
        if finding is None:
            self.findings.append(finding := Finding(level, code, cause, remedy))
        if local_rank is not None:
            finding.local_ranks.append(local_rank)

    def as_json(self) -> dict[str, Any]:
        warnings = [
            str(Notice(each.code, each.cause, each.remedy)) for each in self.findings if each.level == "warning"
        ]
        return {
            "ok": self.ok,
            "launcher": self.launcher,
            "ranks": [rank.public_fields() for rank in self.ranks],
            "warnings": warnings,
            "findings": [asdict(finding) for finding in self.findings],
            "rejected_nics": rejected_json(self.rejected_ports),
        }


def check_host(arguments: dict[str, str], ranks: int | None) -> CheckResult:
    """Try `ranks` ranks as torchrun would start them: by default one for each GPU, or a Slurm job's own tasks."""
    settings = options.resolve(options.merge(arguments, os.environ, {}), os.environ)
    result = CheckResult()
    flag_is_off = options.read_flag(os.environ) is False
    try:
        machine = with_device_details(discover(settings, os.environ, Tree()), Tree())
        machine.priority = read_priority_cores(Tree(), machine.online_cpus)
        planner = Planner(machine, settings, Siblings(ranks, share_one_mask=True))
    except NumaError as error:
        result.add("error", error.args)
        return result
    if problem := forbidden_gpu_memory(machine):
        result.add("error", problem.args)
    outcomes = _run_trials(result, arguments, ranks, planner)

    for rank, outcome in enumerate(outcomes):
        if "error" in outcome:
            guess = RankPlacement(rank) if result.launcher == "srun" else unplaced(planner, rank)
            result.ranks.append(replace(guess, status="refused"))
            result.add("error", tuple(outcome["error"]), rank)
            continue
        placement = _reported(outcome, planner)
        result.ranks.append(placement)
        for notice in outcome["notices"]:
            result.add("warning", tuple(notice), rank)
        has_one_cpu = len(placement.cpus or ()) == 1
        if has_one_cpu and all(code != "few-cpus" for code, *_ in outcome["notices"]):
            result.add("warning", _ONE_CPU, rank)
    placed = [rank for rank in result.ranks if rank.status != "refused"]
    advice, result.rejected_ports = job_advice(planner, placed)
    if flag_is_off:
        advice.append(_FLAG_OFF)
    for notice in [*advice, *hazards(os.environ), *before_the_job(result.ranks, Tree())]:
        result.add("warning", notice.args)
    return result


def _reported(outcome: dict[str, Any], planner: Planner) -> RankPlacement:
    """What a trial has reported. A task of srun may number its GPUs otherwise than we do."""
    record = parse_record(outcome["record"])
    assert record
    addresses = record.placement.gpu_addresses
    indices = tuple(index for index, gpu in enumerate(planner.gpus) if gpu.location.address in addresses)
    return replace(record.placement, gpu_indices=indices)


def _run_trials(
    result: CheckResult, arguments: dict[str, str], ranks: int | None, planner: Planner
) -> list[dict[str, Any]]:
    # A trial may wait for pynvml, and then twice for nvidia-smi.
    seconds = int(min(3 * planner.settings.driver_timeout + _START_UP_SECONDS, _LONGEST_SECONDS))
    tasks = _sruns_tasks(os.environ)
    if tasks > 1 and ranks is None:  # A node's only task mostly starts torchrun.
        try:
            outcomes = trials.through_srun(arguments, tasks, seconds)
            result.launcher = "srun"
            return outcomes
        except NumaError as error:
            cause = (
                f"{error.cause}, so the ranks were tried as torchrun would start them, "
                "and srun may give them other CPUs and GPUs"
            )
            result.add("warning", ("no-step", cause, "run check where srun works, or pass --ranks"))
    return trials.as_torchrun_would(arguments, ranks or default_ranks(planner), seconds)


def _sruns_tasks(environ: Mapping[str, str]) -> int:
    """In a Slurm job's shell, how many tasks a plain srun would start on this node."""
    if not slurm.is_shell(environ):
        return 0
    # A job that names no number gets a task for each node, though Slurm lists one for each CPU.
    names_a_number = "SLURM_NTASKS" in environ or "SLURM_NTASKS_PER_NODE" in environ
    return slurm.tasks_on_this_node(environ) if names_a_number else 1
