"""What does binding, or any other setting, gain for a job? From runs made now, or from the logs of earlier runs."""

import glob
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from nemo_numa._commands.compare.comparison import Comparison
from nemo_numa._commands.compare.metrics import Metric
from nemo_numa._commands.compare.ratios import interleaved
from nemo_numa._commands.compare.run_logs import Run, read_run
from nemo_numa._commands.compare.running import ANOTHER_FOLDER, Runner
from nemo_numa._commands.compare.sides import Side, Sides
from nemo_numa._files.outputs import writing
from nemo_numa._processes.signals import Stopped, stop_signals_raise
from nemo_numa._rank.errors import InputError, NumaError, counted


def compare_logs(off: Sequence[str], on: Sequence[str], metric: Metric, sides: Sides, steps: int | None) -> Comparison:
    """Each entry is one run's log, or a pattern for several. Nothing says that these runs were made in pairs."""
    entries_by_side = [off, *([pattern] for pattern in on)] if sides.has_several_candidates else [off, on]
    if len(entries_by_side) != len(sides.all):
        cause = f"there are {len(sides.candidates)} candidates, and --on is given {counted(len(on), 'time')}"
        raise InputError("bad-option", cause, "give --on one quoted pattern for each candidate, in their order")
    logs = [(side, path) for side, entries in zip(sides.all, entries_by_side, strict=True) for path in expand(entries)]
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


def compare_command(
    runner: Runner, metric: Metric, sides: Sides, *, pairs: int, warm_up_runs: int, log_dir: Path | None
) -> Comparison:
    """Without `log_dir`, the logs are kept only if the command has started and the runs end early."""
    folder = _log_folder(log_dir)
    result = Comparison(metric, sides, paired=True, log_dir=folder)
    try:
        with stop_signals_raise():
            for number in range(1, warm_up_runs + 1):
                runner.run(f"warm-up {number}", sides.in_running_order[0], metric, folder / f"warm-up-{number}.log")
            _run_rounds(runner, result, pairs, folder)
        result.logs_are_scratch = not log_dir
    except Stopped:
        result.interrupted = True
    except NumaError as error:
        result.error = error
        result.logs_are_scratch = error.code == "cannot-start" and not (log_dir or result.runs)
    result.run_warnings = list(runner.warnings.values())
    return result


def _run_rounds(runner: Runner, result: Comparison, rounds: int, folder: Path) -> None:
    """Add each round to `result` as soon as it is whole, so that an error or an interrupt loses no finished round."""
    sides = result.sides
    this_round: list[tuple[Side, Run]] = []
    for number, side in interleaved(sides.in_running_order, rounds):
        padded_number = str(number).zfill(len(str(rounds)))
        log = folder / f"{sides.file_name(side)}-{padded_number}.log"
        run = runner.run(f"{sides.round_name} {number} of {rounds}, {side.in_words}", side, result.metric, log)
        result.accept(run)
        this_round.append((side, run))
        if len(this_round) == len(sides.all):
            result.runs += this_round
            this_round = []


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
