"""`nemo-numa compare`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from nemo_numa._cli.compare_progress import RunProgress
from nemo_numa._cli.output import JsonFlag, check_svg_name, print_json, print_notices, print_table, say
from nemo_numa._commands.compare.compare import compare_command, compare_logs, expand
from nemo_numa._commands.compare.comparison import Comparison
from nemo_numa._commands.compare.metrics import PRESETS, choose_metric
from nemo_numa._commands.compare.picture import draw
from nemo_numa._commands.compare.running import DEFAULT_STEP_TIMEOUT, RunLimits, Runner
from nemo_numa._commands.compare.sides import Sides, refuse_inherited_binding
from nemo_numa._files.outputs import save_text
from nemo_numa._processes.signals import EXIT_INTERRUPTED
from nemo_numa._rank.errors import InputError, counted

_LOG_HELP = "The log of one of the {}'s runs, or a quoted pattern. Repeat it for more."
_BASELINE_HELP = "off (the default), on, OPTION=VALUE or VARIABLE=VALUE. Repeat it for more settings."
_CANDIDATE_HELP = "As --baseline, with the default on. Give a name several values, and each is ranked as a candidate."
_METRIC_HELP = f"{', '.join(PRESETS)}, or a regular expression with one group."
_TIMEOUT_HELP = f"Give up when a run logs no step for S seconds. Default with --steps alone: {DEFAULT_STEP_TIMEOUT:g}."


def compare(
    command: Annotated[list[str] | None, typer.Argument(metavar="-- CMD...", help="The job to run.")] = None,
    baseline: Annotated[list[str] | None, typer.Option(metavar="SETTING", help=_BASELINE_HELP)] = None,
    candidate: Annotated[list[str] | None, typer.Option(metavar="SETTING", help=_CANDIDATE_HELP)] = None,
    pairs: Annotated[int, typer.Option(min=2, max=10_000, metavar="N", help="Runs to make of each setting.")] = 5,
    steps: Annotated[
        int | None, typer.Option(min=1, max=1_000_000, metavar="N", help="End each run N values after its warm-up.")
    ] = None,
    seconds: Annotated[float | None, typer.Option(metavar="S", help="End each run S seconds after its start.")] = None,
    step_timeout: Annotated[float | None, typer.Option(metavar="S", help=_TIMEOUT_HELP)] = None,
    metric: Annotated[str, typer.Option(metavar="NAME|REGEX", help=_METRIC_HELP)] = "wall",
    skip: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Warm-up values to drop from each run. Presets know theirs.")
    ] = None,
    average: Annotated[str, typer.Option(metavar="KIND", help="median or mean, of one run's values.")] = "median",
    higher_is_better: Annotated[bool, typer.Option("--higher-is-better", help="The metric is a rate.")] = False,
    warm_up_runs: Annotated[int, typer.Option(min=0, metavar="N", help="Runs to make first, and not count.")] = 0,
    log_dir: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep each run's output here.")] = None,
    off: Annotated[list[str] | None, typer.Option(metavar="LOG", help=_LOG_HELP.format("baseline"))] = None,
    on: Annotated[list[str] | None, typer.Option(metavar="LOG", help=_LOG_HELP.format("candidate"))] = None,
    svg: Annotated[
        str | None, typer.Option(metavar="OUT", help="Also draw the runs and the interval. - prints only the picture.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """What does binding gain for my job? Runs it off and on, or ranks any settings.

    \b
    Examples:
      nemo-numa compare --metric auto --steps 20 --svg gain.svg -- python launch.py
      nemo-numa compare --candidate cpus=node --candidate cpus=exclusive -- python launch.py
      nemo-numa compare --metric megatron --off 'off-*.log' --on 'on-*.log'
    """
    measure = choose_metric(metric, skip, average, higher_is_better)
    sides = Sides(baseline or ["off"], candidate or ["on"])
    limits = RunLimits(measure, steps, seconds, step_timeout)
    if bool(command) == bool(off or on) or bool(off) != bool(on):
        cause = "compare takes either a command, or the logs of both sides"
        raise InputError("bad-option", cause, "give -- CMD, or both --off and --on with each pattern in quotes")
    if svg is not None:
        _check_svg(svg, as_json, log_dir, expand([*(off or ()), *(on or ())]))

    if command:
        refuse_inherited_binding(sides, os.environ)
        progress = RunProgress(len(sides.all) * pairs + warm_up_runs, limits)
        runner = Runner(command, measure, limits, progress)
        with progress.live:
            result = compare_command(runner, measure, sides, pairs=pairs, warm_up_runs=warm_up_runs, log_dir=log_dir)
    elif seconds or step_timeout:
        cause = "--seconds and --step-timeout end a running job, and these runs are over"
        raise InputError("bad-option", cause, "use --steps to count only the first steps of each log")
    else:
        result = compare_logs(off or [], on or [], measure, sides, steps)

    if result.runs or not result.error:
        _deliver(result, as_json, svg)
    result.discard_scratch()
    if result.error:
        raise result.error
    raise typer.Exit(EXIT_INTERRUPTED if result.interrupted else 0)


def _check_svg(svg: str, as_json: bool, log_dir: Path | None, logs: Sequence[str]) -> None:
    """Refuse a bad name before any run is spent."""
    check_svg_name(svg, as_json, logs)
    if svg == "-":
        return
    path = os.path.realpath(svg)
    folder = os.path.dirname(path)
    will_be_made = log_dir is not None and Path(os.path.realpath(log_dir)).is_relative_to(folder)
    is_writable = os.path.isdir(folder) and os.access(path if os.path.exists(path) else folder, os.W_OK)
    if os.path.isdir(path) or not (is_writable or will_be_made):
        raise InputError("unwritable-file", f"cannot write {svg}", "give --svg a file in a folder that you can write")


def _deliver(result: Comparison, as_json: bool, svg: str | None) -> None:
    """The runs may have taken a day, so if their result can't be written, say where their logs are."""
    try:
        if as_json:
            print_json(result.as_json())
        elif svg != "-":
            _show(result)
        if svg is not None and result.runs:
            save_text(svg, draw(result))
    except InputError as unwritten:
        if result.log_dir is None:
            raise
        remedy = f"the runs are kept in {result.log_dir}; compare them with --off and --on"
        raise InputError(unwritten.code, unwritten.cause, remedy) from None


def _show(result: Comparison) -> None:
    sides, metric = result.sides, result.metric
    if result.runs:
        rows = []
        for side, run in result.runs:
            rows.append((Path(run.log).name, side.label, f"{run.value:.6g}", run.samples))
        print_table(("run", "binding" if sides.are_off_and_on else "setting", metric.name, "samples"), rows)
        say()
        if sides.has_several_candidates:
            _show_ranking(result)
    if result.metric_was_picked:
        direction = "higher" if metric.higher_is_better else "lower"
        warm_up = f"{'at least ' if metric.is_smoothed else ''}{counted(metric.skip, 'warm-up value')}"
        say(f"--metric auto picked {metric.preset}: {metric.name}, {direction} is better, without {warm_up}.")
    if preset := result.suggested_preset:
        say(f"Hint: the logs have step times. Wall time includes start-up, and --metric {preset} leaves start-up out.")
    print_notices((), result.warnings)
    if result.interrupted:
        finished = counted(len(result.runs_of(sides.baseline)), f"finished {sides.round_name}")
        say(f"Interrupted after {finished}.", "yellow")
    if result.log_dir and not result.logs_are_scratch:
        say(f"The logs are in {result.log_dir}")
    for sentence in result.limits_in_words():
        say(sentence)
    if result.runs:
        say(f"Result: {result.verdict_in_words()}.", "bold")


def _show_ranking(result: Comparison) -> None:
    ranking = result.ranking
    rows = []
    for side, ratio in ranking:
        interval = "{:.4f} to {:.4f}".format(*ratio.interval) if ratio.interval else None
        rows.append((side.label, f"{ratio.value:.4f}", interval, ratio.verdict.replace("-", " ")))
    print_table(("candidate", "ratio", ranking[0].ratio.interval_name, "verdict"), rows)
    say()
