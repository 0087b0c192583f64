"""What does binding, or any other setting, gain for a job? From runs made now, or from the logs of earlier runs."""

import glob
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from nemo_numa._commands.compare.comparison import Comparison
from nemo_numa._commands.compare.metrics import Metric
from nemo_numa._commands.compare.ratios import interleaved
from nemo_numa._commands.compare.run_logs import Run, read_run
from nemo_numa._commands.compare.running import ANOTHER_FOLDER, RunLimits, Runner, Watcher
from nemo_numa._commands.compare.sides import Side, Sides, choose_sides
from nemo_numa._files.outputs import writing
from nemo_numa._processes.signals import Stopped, stop_signals_raise
from nemo_numa._rank.errors import InputError, NumaError, counted

_OFF_AND_ON = choose_sides()


class Progress(Watcher, Protocol):
    """Hears how the whole comparison is going."""

    def run_starts(self, name: str) -> None: ...


def compare_logs(
    off: Sequence[str], on: Sequence[str], metric: Metric, sides: Sides = _OFF_AND_ON, steps: int | None = None
) -> Comparison:
    """Each entry is one run's log, or a pattern for several. Nothing says that these runs were made in pairs."""
    if not (off and on):
        raise InputError("bad-option", "logs are given for only one side", "give both --off and --on")
    logs = [(sides.baseline, path) for path in expand(off)] + _candidates_logs(on, sides)
    seen = set()
    for _, path in logs:
        real_path = os.path.realpath(path)
        if real_path in seen:
            raise InputError("repeated-log", f"{path} is given twice, and is only one run", "give each log once")
        seen.add(real_path)
    result = Comparison(metric, sides, paired=False)
    for side, path in logs:
        run = read_run(path, side.bound, result.metric, steps)
        result.accept(run)
        result.runs.append((side, run))
    return result


def _candidates_logs(on: Sequence[str], sides: Sides) -> list[tuple[Side, str]]:
    if not sides.has_several_candidates:
        return [(sides.candidates[0], path) for path in expand(on)]
    if len(on) != len(sides.candidates):
        cause = f"there are {len(sides.candidates)} candidates, and --on is given {counted(len(on), 'time')}"
        raise InputError("bad-option", cause, "give --on one quoted pattern for each candidate, in their order")
    return [(side, path) for side, pattern in zip(sides.candidates, on, strict=True) for path in expand([pattern])]


def compare_command(
    command: Sequence[str],
    metric: Metric,
    sides: Sides,
    *,
    pairs: int,
    warm_up_runs: int,
    limits: RunLimits,
    log_dir: Path | None,
    progress: Progress,
) -> Comparison:
    """Without `log_dir`, the logs are kept only if the runs end early."""
    folder = _log_folder(log_dir)
    result = Comparison(metric, sides, paired=True)
    runner = Runner(command, metric, limits, progress)
    try:
        with stop_signals_raise():
            for number in range(1, warm_up_runs + 1):
                progress.run_starts(f"warm-up {number}")
                _make_run(runner, sides.in_running_order[0], metric, folder / f"warm-up-{number}.log")
            _run_rounds(runner, result, pairs, folder, progress)
    except Stopped:
        result.interrupted = True
    except NumaError as error:
        result.error = error
    result.run_warnings = list(runner.warnings.values())
    if log_dir or _logs_explain_an_early_end(result):
        result.log_dir = folder
    else:
        result.scratch_dir = folder
    return result


def _run_rounds(runner: Runner, result: Comparison, rounds: int, folder: Path, progress: Progress) -> None:
    """Add each round to `result` as soon as it is whole, so that an error or an interrupt loses no finished round."""
    sides = result.sides
    this_round: list[tuple[Side, Run]] = []
    for number, side in interleaved(sides.in_running_order, rounds):
        padded_number = str(number).zfill(len(str(rounds)))
        log = folder / f"{sides.file_name(side)}-{padded_number}.log"
        progress.run_starts(f"{sides.round_name} {number} of {rounds}, {side.in_words}")
        run = _make_run(runner, side, result.metric, log)
        result.accept(run)
        this_round.append((side, run))
        if len(this_round) == len(sides.all):
            result.runs += this_round
            this_round = []


def _make_run(runner: Runner, side: Side, metric: Metric, log: Path) -> Run:
    """Even a warm-up run's log is read, so that a command which only submits a job doesn't submit another."""
    runner.run(side.in_words, side.variables, metric, log)
    try:
        return read_run(str(log), side.bound, metric)
    except InputError as error:
        if error.code not in ("on-run-unbound", "no-metric", "empty-file"):
            raise
        # Such a command exits at once, with neither ranks nor steps in its output.
        runner.warn_if_job_is_left(log)
        advice = "If the command only submits a job, that job may need cancelling, and the command must wait for it"
        raise InputError(error.code, error.cause, f"{error.remedy}. {advice}") from None


def _logs_explain_an_early_end(result: Comparison) -> bool:
    if result.error:
        return bool(result.runs) or result.error.code != "cannot-start"
    return result.interrupted


def expand(entries: Sequence[str]) -> list[str]:
    """The paths that `--off` or `--on` name."""
    paths = []
    for entry in entries:
        if os.path.exists(entry):
            paths.append(entry)
        else:
            paths += sorted(glob.glob(entry)) or [entry]  # Reading the entry will say that it is missing.
    return paths


def _log_folder(wanted: Path | None) -> Path:
    with writing(wanted or "a temporary folder", ANOTHER_FOLDER):
        folder = wanted or Path(tempfile.mkdtemp(prefix="nemo-numa-compare-"))
        folder.mkdir(parents=True, exist_ok=True)
    for name in ("on", "off", "baseline", "candidate", "candidate1", "warm-up"):
        if any(folder.glob(f"{name}-*.log*")):
            raise InputError("logs-exist", f"{folder} holds the logs of earlier runs", ANOTHER_FOLDER)
    return folder
