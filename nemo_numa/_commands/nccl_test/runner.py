"""Runs the benchmarks in order, or reads the logs of earlier runs, and judges the results."""

import os
import subprocess
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from nemo_numa._commands.compare.ratios import paired_ratio
from nemo_numa._commands.nccl_test.commands import BenchmarkRun
from nemo_numa._commands.nccl_test.json_results import JsonResults
from nemo_numa._commands.nccl_test.parser import STEP_LINE, OutputParser
from nemo_numa._commands.nccl_test.results import BenchmarkResult, Launch
from nemo_numa._files.pasted import uncoloured
from nemo_numa._logs.job_ranks import JobRanks, binding_fault
from nemo_numa._logs.log_stream import LogStream
from nemo_numa._notices import notices_json
from nemo_numa._processes.children import ProcessTree, exit_code
from nemo_numa._processes.signals import EXIT_INTERRUPTED, Stopped, stop_signals_raise
from nemo_numa._rank.errors import EXIT_FINDING, InputError, Notice


class BandwidthComparison:
    """The paired runs of one benchmark under --compare."""

    def __init__(self, benchmark: str, unbound: list[BenchmarkResult], bound: list[BenchmarkResult]) -> None:
        self.benchmark = benchmark
        self.pairs = len(bound)
        off = [result.avg_busbw or 0.0 for result in unbound]
        on = [result.avg_busbw or 0.0 for result in bound]
        self.ratio = paired_ratio(off, on, higher_is_better=True)
        # Each message size that both sides ran, with its mean bus bandwidth unbound and bound.
        before, after = _busbw_by_size(unbound), _busbw_by_size(bound)
        self.by_size = [(size, fmean(before[size]), fmean(after[size])) for size in before if size in after]


def _busbw_by_size(results: list[BenchmarkResult]) -> dict[int, list[float]]:
    figures = defaultdict(list)
    for result in results:
        for row in result.rows:
            figures[row.size].extend([row.out_of_place.busbw, row.in_place.busbw])
    return figures


@dataclass
class FabricReport:
    """All that one `nccl-test` command found."""

    min_busbw: float | None
    results: list[BenchmarkResult] = field(default_factory=list)
    findings: list[Notice] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    stopped_with: int = 0  # The exit code of the run that failed or was interrupted.

    @property
    def exit_code(self) -> int:
        return self.stopped_with or (EXIT_FINDING if self.findings else 0)

    @property
    def comparisons(self) -> list[BandwidthComparison]:
        """A comparison for each benchmark that has a finished pair of runs."""
        found = []
        for name in dict.fromkeys(result.benchmark for result in self.results):
            runs = [result for result in self.results if result.benchmark == name and (result.avg_busbw or 0) > 0]
            unbound = [run for run in runs if run.bound is False]
            bound = [run for run in runs if run.bound is True]
            if pairs := min(len(unbound), len(bound)):
                found.append(BandwidthComparison(name, unbound[:pairs], bound[:pairs]))
        return found

    def add(self, results: list[BenchmarkResult]) -> None:
        self.results += results
        for result in results:
            self.findings += result.findings(self.min_busbw)
            self.warnings += result.warnings()
        one_for_each_launch = {result.launch: result for result in results if result.launch.is_apart}
        for result in one_for_each_launch.values():
            cause = f"the processes of {result.label} did not join one job, so they did not test the fabric"
            self.findings.append(Notice("ranks-apart", cause, "build nccl-tests with MPI=1, against this mpirun"))

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": not self.exit_code,
            "exit_code": self.exit_code,
            "results": [result.as_json() for result in self.results],
            "comparisons": [
                {"benchmark": each.benchmark, "pairs": each.pairs, **each.ratio.as_json()} for each in self.comparisons
            ],
            "findings": notices_json(self.findings),
            "warnings": notices_json(self.warnings),
        }


def read_logs(paths: Sequence[str], min_busbw: float | None) -> FabricReport:
    outcome = FabricReport(min_busbw)
    for log in map(LogStream, paths):
        parser, document = OutputParser(log.name), JsonResults(log.name)
        for line in log.lines():
            parser.feed(line)
            document.feed(line)
        results = parser.results
        if json_results := document.results():
            results = [result for result in results if result.rows] + json_results
        if not results:
            log.refuse_if_damaged_or_empty()
            cause = f"{log.name} holds no results of nccl-tests"
            raise InputError("no-results", cause, "give the standard output of mpirun or of the launcher pod")
        outcome.add(results)
        if log.damage:
            outcome.findings.append(log.damage)
    return outcome


def run_steps(steps: Sequence[BenchmarkRun], min_busbw: float | None, echo: Callable[[str], None]) -> FabricReport:
    """`echo` gets each line of output as it comes. The first run that fails is the last."""
    outcome = FabricReport(min_busbw)
    any_bound = any(step.bound for step in steps)
    results_needed = min_busbw is not None or len({step.bound for step in steps}) > 1
    try:
        with stop_signals_raise():
            for number, step in enumerate(steps, 1):
                name = BenchmarkResult(os.path.basename(step.benchmark), step.bound if any_bound else None)
                echo(f"{STEP_LINE}{number}/{len(steps)}: {name.label}")
                _run_step(step, name, outcome, results_needed, echo)
                if outcome.stopped_with:
                    break
    except Stopped:
        outcome.stopped_with = EXIT_INTERRUPTED
        outcome.findings.append(Notice("interrupted", "the benchmarks were interrupted", "run the rest again"))
    return outcome


def _run_step(
    step: BenchmarkRun, name: BenchmarkResult, outcome: FabricReport, results_needed: bool, echo: Callable[[str], None]
) -> None:
    """`name` is an empty result that holds the step's name, and whether the step is bound."""
    parser = OutputParser(name.benchmark, name.bound, Launch(is_one_run=True, processes=step.processes))
    job = JobRanks()
    with ProcessTree() as tree:
        mpirun = tree.start(step.command, {**os.environ, **step.variables.by_name}, subprocess.PIPE)
        for raw in tree.lines(mpirun):
            line = uncoloured(raw).rstrip("\r\n")
            echo(line)
            parser.feed(line)
            job.read(line)
        outcome.stopped_with = exit_code(mpirun)
    if step.bound and not outcome.stopped_with and (fault := binding_fault(job, True)):
        outcome.findings.append(Notice("not-bound", f"{name.label} {fault}", "see the ranks' warnings in its output"))
        for result in parser.results:
            result.bound = None  # A run that failed to bind must not count as bound in a comparison.
    outcome.add(parser.results)
    if outcome.stopped_with:
        cause = f"mpirun exited with {outcome.stopped_with} in {name.label}"
        outcome.findings.append(Notice("run-failed", cause, "see the output of mpirun above"))
    elif not parser.results:
        no_results = Notice("no-results", f"{name.label} printed no results", "check that it is one of nccl-tests")
        if results_needed:
            outcome.findings.append(no_results)
        else:
            outcome.warnings.append(no_results)
