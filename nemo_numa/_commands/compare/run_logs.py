"""One run's result, read from its log."""

import re
from dataclasses import dataclass

from nemo_numa._commands.compare.metrics import AUTO, OWN_LINE_WORD, Metric
from nemo_numa._commands.compare.series import Series
from nemo_numa._commands.compare.step_values import StepValues
from nemo_numa._logs.job_ranks import JobRanks, binding_fault
from nemo_numa._logs.log_stream import LogStream
from nemo_numa._logs.rank_lines import TAG_WORDS
from nemo_numa._rank.errors import InputError, counted
from nemo_numa._rank.options import FLAG

NAME_THE_BAR = 'log the loss every few steps, or describe the training bar with desc="Training"'

# compare adds this to the log when it ends a run. Steps that the job logs while it shuts down then never count.
_ENDED = "nemo-numa compare: ended the run here"
_VALUES_AT_THE_END = re.compile(rf"{_ENDED}, after (\d{{1,9}}) values of (.*)")


@dataclass(frozen=True)
class Run:
    metric: Metric  # If `auto` was asked for, this is the preset that it picked.
    value: float
    samples: int
    log: str
    rounding: float  # What the last digit of the logged values is worth.
    unit: str
    placements: frozenset[object]  # Where the ranks were bound. This tells whether an option had any effect.
    suggested_preset: str | None  # If wall time was measured: a preset that finds step times in the log.


def end_line(metric: Metric, values: int | None) -> str:
    """The line that ends the counted part of a log. A fast job has logged more than `values` by then."""
    return f"{_ENDED}\n" if values is None else f"{_ENDED}, after {values} values of {metric.preset or metric.name}\n"


def read_run(path: str, bound: bool, metric: Metric, steps: int | None = None) -> Run:
    """Average the values after the warm-up, or only the first `steps` of those values.

    The steps of one run share the run's luck, such as a busy neighbour, so together they give only one value.
    """
    log, job = LogStream(path), JobRanks()
    values = StepValues(metric, log.name)
    other_values = StepValues(AUTO, log.name) if metric.is_wall_time else None
    last_counted_line = ""
    for line in log.lines(*_words_to_read(metric)):
        job.read(line)
        if last_counted_line:
            continue
        if _ENDED in line:
            last_counted_line = line  # Any text before ours is half a line of the job's, and may be half a number.
            continue
        values.read(line)
        try:
            if other_values:
                other_values.read(line)
        except InputError:  # These values are only for a hint.
            other_values = None
    log.refuse_if_damaged_or_empty()
    _check_binding(job, bound, log.name)

    metric, series = values.found()
    suggested = other_values.found()[0] if other_values else AUTO
    suggested_preset = None if suggested is AUTO else suggested.preset
    if series.is_ambiguous:
        raise InputError("no-metric", f"no progress bar in {log.name} is clearly the training bar", NAME_THE_BAR)
    kept = range(len(series.values))[metric.skip : _values_to_count(last_counted_line, metric)][:steps]
    if not kept:
        raise _no_values(metric, series, log.name, suggested_preset)
    value = series.average(kept, metric.average)
    if value <= 0:
        cause = f"the progress bar in {log.name} is too coarse to time {counted(len(kept), 'step')}"
        raise InputError("no-metric", cause, "run more steps")
    placements = frozenset((line.gpu_pci, line.cpus, line.memory, line.nics, line.exported) for line in job.ranks)
    return Run(metric, value, len(kept), path, series.rounding(kept), series.unit, placements, suggested_preset)


def _no_values(metric: Metric, series: Series, log_name: str, suggested_preset: str | None) -> InputError:
    if series.values:
        cause = f"{log_name} has {counted(len(series.values), 'value')} of {metric.name}"
        return InputError(
            "no-metric", f"{cause}, and the first {metric.skip} are warm-up", "run more steps, or lower --skip"
        )
    remedy = r"give --metric a preset or a regular expression that matches the log, such as 'step took ([\d.]+)'"
    if suggested_preset:
        remedy = f"use --metric {suggested_preset}, which reads the step times in that log"
    return InputError("no-metric", f"{log_name} has no value of {metric.name}", remedy)


def _words_to_read(metric: Metric) -> tuple[str, ...]:
    """Only lines with one of these words matter. The user's own pattern may match any line."""
    if not metric.words:
        return ()
    return (*metric.words, *(AUTO.words if metric.is_wall_time else ()), *TAG_WORDS, OWN_LINE_WORD)


def _values_to_count(last_counted_line: str, metric: Metric) -> int | None:
    end = _VALUES_AT_THE_END.search(last_counted_line)
    return int(end[1]) if end and end[2] == (metric.preset or metric.name) else None


def _check_binding(job: JobRanks, bound: bool, name: str) -> None:
    fault = binding_fault(job, bound)
    if fault and bound:
        remedy = "bind the job with wrap_task, bind() or nemo-numa run, and let the ranks' stderr reach the output"
        raise InputError("on-run-unbound", f"the 'on' run {name} {fault}", remedy)
    if fault:
        remedy = f"let {FLAG}=0 reach the ranks, which also turns off a cluster-wide binding, and remove any other"
        raise InputError("off-run-bound", f"the 'off' run {name} {fault}", remedy)
