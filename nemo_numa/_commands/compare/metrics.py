"""What `--metric` can measure: wall time, the step times of known frameworks, or the user's own pattern."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from nemo_numa._rank.errors import InputError, counted

# compare ends the log of a whole run with this line, so that wall time too can be compared again later.
WALL_TIME_LINE = "nemo-numa compare: wall time (s): "
OWN_LINE_WORD = "compare:"  # Every line that compare adds to a log has this word.


@dataclass(frozen=True)
class Metric:
    name: str  # What is measured, such as "step time (s)".
    preset: str | None  # None for the user's own pattern.
    pattern: re.Pattern[str] | None = None  # Its group is the value. `tqdm` and `auto` need more than a pattern.
    step_pattern: re.Pattern[str] | None = None  # Its groups number the step, so that each step counts once.
    words: tuple[str, ...] = ()  # Every line with a value holds one of these. Other lines are passed over quickly.
    skip: int = 0  # How many of a run's first values are warm-up.
    is_smoothed: bool = False  # A slow step lingers in the later values, so the warm-up may have to be longer.
    higher_is_better: bool = False
    average: str = "median"
    candidates: tuple[Metric, ...] = ()  # The presets that `auto` picks from, with the best first.

    def may_be_in(self, line: str) -> bool:
        return not self.words or any(word in line for word in self.words)

    @property
    def is_wall_time(self) -> bool:
        return self.preset == "wall"

    @property
    def may_read_bars(self) -> bool:
        return self.preset in ("tqdm", "auto")


_WALL = Metric("wall time (s)", "wall", re.compile(re.escape(WALL_TIME_LINE) + r"([0-9.]+)"), words=(OWN_LINE_WORD,))

_RATE_UNITS = ("it/s", "s/it", "batch/s", "s/batch", "step/s", "s/step")

# A framework's own timing is exact, so the progress bar comes last.
_STEP_PRESETS = (
    # iteration 25/1000 | consumed samples: 50 | elapsed time per iteration (ms): 87.0 |
    Metric(
        "iteration time (ms)",
        "megatron",
        re.compile(r'[Ee]lapsed time per iteration \(ms\):\s*([^\s|"]+)'),
        step_pattern=re.compile(r"iteration\s+(\d{1,15})\s*/"),
        words=("lapsed",),
        skip=5,
    ),
    # Step Time : 2.23s GPU utilization: 1175.2MODEL_TFLOP/s/GPU
    # Only rank 0 logs this. Where the log has Megatron's line too, that line has more digits.
    Metric(
        "step time (s)",
        "megatron-bridge",
        re.compile(r"Step Time : (\d[\d.]*)s GPU utilization"),
        words=("utilization",),
        skip=5,
    ),
    # NeMo 2: Training epoch 1, iteration 0/999 | global_step: 19 | train_step_timing in s: 46.86
    # NeMo 1: Epoch 0: : 47%|####   | 7/15 [06:19<07:13, global_step=5.000, train_step_timing in s=49.50]
    # dllogger: DLLL {"type": "LOG", "step": 36, "data": {"global_step": 36, "train_step_timing in s": 45.81}}
    # NeMo 1 rounds global_step to three digits, so the bar's own count numbers its steps.
    Metric(
        "step time (s)",
        "nemo",
        re.compile(r'train_step_timing(?: in s)?[" ]?[:=] *(\d[\d.]*)'),
        step_pattern=re.compile(
            r'global_step[" ]?: (\d{1,15})|[Ee]poch (\d{1,9})\b.{0,300}? (\d{1,15})/[\d?](?!.*l_step:)'
        ),
        words=("train_step_timing",),
        skip=2,
    ),
    # step 4 | epoch 0 | loss 1.5514 | grad_norm 102.0000 | mem 11.66 GiB | tps 6924.50(865.56/gpu)
    Metric(
        "tokens a second",
        "automodel",
        re.compile(r"step \d+ \| epoch \d+ \|.{0,400}? tps:? (\d[\d.]*)"),
        step_pattern=re.compile(r"step (\d{1,15}) \| epoch"),
        words=("epoch",),
        skip=2,
        higher_is_better=True,
    ),
    # step: 1990  loss:  3.4370  memory: 68.57GiB(86.69%)  tps: 6,785  mfu: 39.73%
    # Validation logs a rate in the same form, after "validate step:".
    Metric(
        "tokens a second",
        "torchtitan",
        re.compile(r"(?<!validate )step: *\d+ +loss:.{0,300}? tps: *(\d[\d,.]*)"),
        step_pattern=re.compile(r"step: *(\d{1,15}) +loss:"),
        words=("tps:",),
        skip=2,
        higher_is_better=True,
    ),
    # completed step: 2, seconds: 5.658, TFLOP/s/device: 135.158
    # Step 0 compiles, and step 1 is logged before its work is done.
    Metric(
        "step time (s)",
        "maxtext",
        re.compile(r"completed step: *\d+, seconds: *(\d[\d.]*)"),
        step_pattern=re.compile(r"completed step: *(\d{1,15})"),
        words=("completed",),
        skip=2,
    ),
    # A line with the loss shows which bar is the training bar.
    Metric("step time (s)", "tqdm", words=(*_RATE_UNITS, "loss", "Loss"), skip=10, is_smoothed=True),
)
AUTO = Metric(
    "step times",
    "auto",
    words=tuple(word for preset in _STEP_PRESETS for word in preset.words),
    candidates=_STEP_PRESETS,
)
PRESETS = {str(metric.preset): metric for metric in (_WALL, AUTO, *_STEP_PRESETS)}


def choose_metric(
    text: str, skip: int | None = None, average: str = "median", higher_is_better: bool = False
) -> Metric:
    """`text` is a preset's name, or a regular expression with one group."""
    metric = PRESETS.get(text) or Metric(text, None, _users_pattern(text), higher_is_better=higher_is_better)
    if higher_is_better and not metric.higher_is_better:
        raise InputError("bad-metric", f"--metric {text} knows which direction is better", "drop --higher-is-better")
    if metric.is_wall_time and skip:
        raise InputError("bad-metric", "--skip drops steps, and wall time has none", "use --warm-up-runs, or --metric")
    if average not in ("median", "mean"):
        raise InputError("bad-option", f"--average cannot be {average!r}", "use median or mean")
    return _with_options(metric, skip, average)


def _with_options(metric: Metric, skip: int | None, average: str) -> Metric:
    candidates = tuple(_with_options(candidate, skip, average) for candidate in metric.candidates)
    if skip is not None:
        metric = replace(metric, skip=skip, is_smoothed=False)
    return replace(metric, average=average, candidates=candidates)


def _users_pattern(text: str) -> re.Pattern[str]:
    remedy = rf"use {', '.join(PRESETS)}, or a regular expression with one group, such as 'step took ([\d.]+)'"
    try:
        pattern = re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError("bad-metric", f"--metric is no regular expression ({error})", remedy) from None
    if pattern.groups != 1:
        raise InputError("bad-metric", f"--metric is no preset, and has {counted(pattern.groups, 'group')}", remedy)
    return pattern
