"""Judges one job: did every rank bind, on what evidence, and which host differs from the others?"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import pairwise
from typing import Any

from nemo_numa._commands.report.host_layouts import Layout, differences, group_hosts, host_label
from nemo_numa._commands.report.kills import Kills
from nemo_numa._commands.report.log_files import LogFile
from nemo_numa._logs.job_ranks import JobRanks
from nemo_numa._logs.rank_lines import ProblemLine, RankLine, Who
from nemo_numa._notices import notices_json, some
from nemo_numa._rank.errors import Notice, counted
from nemo_numa._rank.idsets import format_list

_WRAP_LAST = "put `nemo-numa run --` after its launcher and after any script that sets its device list"
_WHY_NEVER_BOUND = (
    "include the workers' stderr in the logs. A lone process that sees GPUs on several nodes is left alone if it uses"
    " only GPU 0, or another runtime than torch or JAX, such as CuPy: list only its GPUs in CUDA_VISIBLE_DEVICES, or"
    f" call nemo_numa.bind(device=N). For a compiled program, {_WRAP_LAST}. For Python that starts with a cleared"
    " environment, call nemo_numa.follow() first"
)
_SHOW_RAY_LINES = "set RAY_DEDUP_LOGS=0 for the driver, so that Ray shows every worker's line"


class JobReport:
    def __init__(self, logs: Sequence[LogFile], world: int | None, unexplained: Sequence[LogFile] = ()) -> None:
        """`unexplained` are those of `logs` that have no line of ours, and may belong to another job."""
        self._logs, self._unexplained = logs, unexplained
        self.log_names = [log.name for log in logs]
        self.name = some(self.log_names, most=3)
        self._job, self._kills = JobRanks(), Kills()
        for log in logs:
            self._job.extend(log.ranks)
            self._kills.extend(log.kills)

        ranks = self._job.ranks
        latest = max((line.restart for line in ranks), default=0)
        self._worlds = sorted({line.world for line in ranks if line.world and line.restart == latest})
        self.world = world or max(self._worlds, default=None)
        # An elastic job may have shrunk: if it restarted with 4 ranks of 8, then ranks 4-7 are no longer part of it.
        self.ranks = [
            line for line in ranks if line.restart == latest or not self.world or (line.who.rank or 0) < self.world
        ]
        self.statuses = Counter(line.status for line in self.ranks)
        self.restarted = sum(line.restart > 0 for line in self.ranks)
        self.gpu_from = Counter(line.gpu_from for line in self.ranks if line.gpu_from and line.is_bound)
        self.by_guess = self.gpu_from["environment"]
        self.by_evidence = self.gpu_from.total() - self.by_guess

        self.layouts = group_hosts(self.ranks)
        self._odd_layouts: list[tuple[Layout, list[str]]] = []
        for layout in self.layouts[1:]:
            if found := differences(layout, usual=self.layouts[0]):
                self._odd_layouts.append((layout, found))
        self._gaps, self._missing_count = self._find_missing()

        self.findings = [
            *(log.damage for log in logs if log.damage),
            *self._kill_findings(),
            *self._error_findings(),
            *self._silence_findings(),
            *self._status_findings(),
            *self._host_findings(),
        ]
        self.warnings = [*self._rank_warnings(), *self._attempt_warnings(), *self._doubt_warnings()]

    def as_json(self) -> dict[str, Any]:
        odd_hosts = [{"host": host, "differences": found} for each, found in self._odd_layouts for host in each.hosts]
        return {
            "ok": not self.findings,
            "world": self.world,
            "ranks": len(self.ranks),
            "statuses": dict(self.statuses),
            "restarted": self.restarted,
            "gpu_from": dict(self.gpu_from),
            "by_evidence": self.by_evidence,
            "by_guess": self.by_guess,
            "missing": {"count": self._missing_count, "ranks": ",".join(self._gaps)},
            "first_touch": [asdict(who) for who in self._with_status("partial", "first-touch")],
            "unbound": [asdict(who) for who in self._with_status("unbound")],
            "errors": [{**asdict(each.who), "code": each.code, "message": each.message} for each in self._job.errors],
            "odd_hosts": odd_hosts,
            "layouts": [{"hosts": each.hosts, "ranks": list(map(_rank_json, each.ranks))} for each in self.layouts],
            "findings": notices_json(self.findings),
            "warnings": notices_json(self.warnings),
        }

    def _find_missing(self) -> tuple[list[str], int]:
        """The missing ranks as ranges, such as ["3", "8-15"], and their count. A rank that failed is not missing."""
        everyone = [line.who for line in self.ranks] + [error.who for error in self._job.errors]
        numbers = sorted({who.rank for who in everyone if who.rank is not None})
        if not everyone:
            return [], 0
        if not numbers:
            return [], max((self.world or 0) - len(everyone), 0)
        end = self.world or numbers[-1] + 1
        present = [number for number in numbers if number < end]
        gaps = []
        for before, after in pairwise([-1, *present, end]):
            first, last = before + 1, after - 1
            if first <= last:
                gaps.append(str(first) if first == last else f"{first}-{last}")
        # Each process without a rank number fills one of the gaps, though nothing says which.
        count = end - len(present) - self._unnumbered_count()
        return (gaps, count) if count > 0 else ([], 0)

    def _unnumbered_count(self) -> int:
        return sum(line.who.rank is None and line.pid is not None for line in self.ranks)

    def _with_status(self, status: str, memory: str | None = None) -> list[Who]:
        return [line.who for line in self.ranks if line.status == status and memory in (None, line.memory)]

    def _kill_findings(self) -> Iterator[Notice]:
        if not (suspects := self._kills.strictly_bound(self.ranks)):
            return
        tightest = min(suspects, key=lambda line: float(str(line.room).removesuffix("GiB")))
        subject = f"{'one of ' if len(suspects) > 1 else ''}{_name(line.who for line in suspects)}"
        cause = (
            f"{subject} died by SIGKILL, most likely for filling its strict memory bind"
            f" (memory={tightest.memory} room={tightest.room}), which never spills to another node"
        )
        remedy = (
            "use the default memory=auto, which can use every node, and drop any numactl --membind or srun --mem-bind."
            " If the rank still dies, raise the job's memory limit"
        )
        yield Notice("strict-bind-kill", cause, remedy)

    def _error_findings(self) -> Iterator[Notice]:
        by_code: defaultdict[str, list[ProblemLine]] = defaultdict(list)
        for error in self._job.errors:
            by_code[error.code].append(error)
        for code, errors in by_code.items():
            yield _quoted(code, f"{_name(error.who for error in errors)} failed", errors[0])

    def _silence_findings(self) -> Iterator[Notice]:
        """The findings about lines that should be in the logs, and are not."""
        job = self._job
        is_silent = not self.ranks and not job.errors
        if hosts := some(job.idle_hosts):
            cause = f"nemo-numa waited for a process to use a GPU on {hosts}, but no rank bound there"
            yield Notice("never-bound" if is_silent else "host-never-bound", cause, _WHY_NEVER_BOUND)
        elif is_silent and not job.followed_hosts:
            turn_on = (
                "wrap the job and turn the binding on (NEMO_KUBEFLOW_NUMA_BINDING=1), and include the ranks' stderr in"
                " the logs. A job that `monitor --bind` has bound logs nothing, so check that one with nemo-numa audit"
            )
            yield Notice("no-rank-lines", "no rank logged a binding", turn_on)
        if hosts := some(host for log in self._logs for host in log.rerun_without_ranks):
            cause = f"the log holds several runs, and in the last run no rank bound on {hosts}"
            yield Notice("never-bound", cause, _WHY_NEVER_BOUND)
        if self._missing_count:
            cause = f"{self._missing_count} of the ranks logged nothing"
            if self._gaps:
                cause += f"{', among' if self._unnumbered_count() else ':'} {some(self._gaps)}"
            yield Notice("missing-ranks", cause, self._remedy_for_missing_ranks())

    def _remedy_for_missing_ranks(self) -> str:
        if any(log.from_ray_driver or log.has_folded_lines for log in self._logs):
            return _SHOW_RAY_LINES
        if self.world and {line.who.rank for line in self.ranks} == {0, self.world - 1}:
            return "give every host's log (NeMo-Run's live view has only the first and last rank)"
        return "give every host's log, with the ranks' stderr; if these are all, check that those ranks were wrapped"

    def _status_findings(self) -> Iterator[Notice]:
        if len(self._worlds) > 1:
            cause = f"the ranks disagree on the job's size: {some(map(str, self._worlds))}"
            yield Notice("mixed-jobs", cause, "give each job's lines in a file of its own")
        # A process that works on the GPUs of several nodes has no one node to be bound to.
        if unbound := [line.who for line in self.ranks if line.status == "unbound" and not line.spans_nodes]:
            yield Notice("unbound", f"{_name(unbound)} ran unbound", "see the warnings of those ranks")
        if first_touch := self._with_status("partial", "first-touch"):
            cause = f"{_name(first_touch)} could not set a memory policy, so pages go to the node that first uses them"
            yield Notice("first-touch", cause, "add the SYS_NICE capability to the container")
        if partial := set(self._with_status("partial")) - set(first_touch):
            yield Notice("partial", f"{_name(partial)} bound only in part", "see the warnings of those ranks")

    def _host_findings(self) -> Iterator[Notice]:
        by_difference: defaultdict[str, list[str]] = defaultdict(list)
        for layout, found in self._odd_layouts:
            by_difference[" and ".join(found)] += layout.hosts
        for difference, hosts in by_difference.items():
            cause = f"{some(hosts)}: {difference} than the most common layout"
            yield Notice("odd-host", cause, "run nemo-numa plan there, and compare it with another host's")

    def _rank_warnings(self) -> Iterator[Notice]:
        """The warnings that the ranks logged themselves, each code once."""
        for code, first in self._job.warnings.items():
            others = self._job.warning_counts[code] - 1
            more = f" (and {counted(others, 'more line')})" if others else ""
            yield _quoted(code, f"{_name([first.who])} warned{more}", first)

    def _attempt_warnings(self) -> Iterator[Notice]:
        """Signs that the logs are damaged, or hold more than one attempt."""
        job = self._job
        if job.damaged:
            cause = f"left out {counted(job.damaged, 'rank line')}, cut short or garbled, such as: {job.first_damaged}"
            yield Notice("damaged-lines", cause, "use the log as it was written, not a copy from a screen")
        if job.recovered_errors:
            cause = f"a later binding of the same rank made up for {counted(job.recovered_errors, 'error')}"
            yield Notice("recovered", cause, "search the logs for error: to see what the earlier attempts met")
        if earlier := job.left_behind(self.ranks):
            cause = f"{_name(earlier)} last logged in an earlier attempt than the others, and may not be running"
            yield Notice("mixed-attempts", cause, "give the logs of the last attempt alone, and each file once")
        if hosts := some(host for log in self._logs for host in log.followed_after_ranks):
            cause = f"on {hosts} a new run started after the last rank line, and no rank of that run logged"
            yield Notice("mixed-attempts", cause, "give the last run's lines alone, from the oldest to the newest")
        if job.moved:
            moved = f"{'ranks' if len(job.moved) > 1 else 'rank'} {some(format_list(job.moved).split(','))}"
            cause = f"{moved} logged from several hosts, and the last line counts"
            yield Notice("rank-moved", cause, "unless their pods were replaced, give the logs of one job")

    def _doubt_warnings(self) -> Iterator[Notice]:
        """What the logs leave unknown."""
        if guessed := [line.who for line in self.ranks if line.gpu_from == "environment" and line.is_bound]:
            cause = f"the GPU of {_name(guessed)} is a guess from the launcher's variables, and no use has confirmed it"
            remedy = (
                "a torch or JAX program confirms or corrects the guess once it gives a GPU a model. A compiled program"
                f" never does, nor does one with another runtime such as CuPy: {_WRAP_LAST}, or set gpus_per_rank."
                " nemo-numa audit checks the running job"
            )
            yield Notice("guess-unconfirmed", cause, remedy)
        if self.statuses["unconfirmed"]:
            cause = "Megatron-Bridge logs its line before numactl runs, so the line doesn't show that numactl worked"
            yield Notice("unconfirmed", cause, "run nemo-numa audit beside the running job")
        if self.ranks and not self.world:
            yield Notice("world-unknown", "the lines don't give the job's size", "pass --world to find every gap")
        if any(log.has_folded_lines for log in self._logs):
            cause = "Ray has folded the lines of several ranks into one, so some ranks are not counted"
            yield Notice("ray-folded-lines", cause, _SHOW_RAY_LINES)
        if self._unexplained:
            cause = f"no rank logged in {some(log.name for log in self._unexplained)}, taken here for side files"
            yield Notice("silent-logs", cause, "if one of these files is another job's log, give it alone")


def _name(ranks: Iterable[Who]) -> str:
    """Such as `ranks 0-3 on n0`."""
    ordered = sorted(ranks, key=lambda who: (who.rank or 0, who.host or ""))
    numbers = {who.rank for who in ordered if who.rank is not None}
    singular = "rank" if numbers else "a rank"
    name = "ranks" if len(ordered) > 1 else singular
    if numbers:
        name += f" {some(format_list(numbers).split(','))}"
    if hosts := some(host_label(who) for who in ordered if who.host):
        name += f" on {hosts}"
    return name


def _quoted(code: str, subject: str, problem: ProblemLine) -> Notice:
    """A rank's own error or warning, with the remedy that the rank gave."""
    cause, _, remedy = problem.message.partition(" Remedy: ")
    return Notice(code, f"{subject}: {cause}", remedy or "see that rank's log")


def _rank_json(line: RankLine) -> dict[str, object]:
    fields = ("gpu_pci", "numa", "cpus", "memory", "nics", "exported", "status")
    return {"local_rank": line.who.local_rank, **{name: getattr(line, name) for name in fields}}
