"""Collecting a metric's values from the lines of one log, whether the log is finished or still growing."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

from nemo_numa._commands.compare.logged_numbers import Number, UnclearNumber, not_positive, number_at
from nemo_numa._commands.compare.metrics import WALL_TIME_LINE, Metric
from nemo_numa._commands.compare.progress_bars import BarReader
from nemo_numa._commands.compare.series import Series
from nemo_numa._logs.log_stream import messages
from nemo_numa._rank.bind.log import TAG
from nemo_numa._rank.errors import InputError

MOST_VALUES = 2_000_000


class StepValues:
    """With `--metric auto`, this follows every preset, and the best preset that has any value is the metric."""

    def __init__(self, metric: Metric, log_name: str) -> None:
        self._asked = metric
        self._log_name = log_name
        self._readers = [
            (each, _PatternReader(each, each.pattern) if each.pattern else BarReader())
            for each in metric.candidates or [metric]
        ]

    def found(self) -> tuple[Metric, Series]:
        """The metric that the log has so far, with all its values, including the warm-up."""
        for metric, reader in self._readers:
            if reader.series.values:
                return _past_slow_start(metric, reader.series), reader.series
        return self._asked, Series()

    def read(self, line: str) -> None:
        for metric, reader in self._readers:
            if not metric.may_be_in(line):
                continue
            try:
                values = max(map(reader.read, _texts_of(line, metric)), default=0)
            except UnclearNumber as unclear:
                cause = f"the metric matched {unclear.text[:40]!r} in {self._log_name}, which {unclear.problem}"
                raise InputError("bad-metric", cause, unclear.remedy) from None
            if values > MOST_VALUES:
                cause = f"the metric matches {self._log_name} more than the limit of {MOST_VALUES} times"
                raise InputError("bad-metric", cause, "make --metric match one line a step, or give a shorter log")
            if values:
                return  # NeMo 1 puts its timing in a progress bar, and the better preset has it now.


def _past_slow_start(metric: Metric, series: Series) -> Metric:
    """`metric`, with a warm-up that lasts until the values have stopped falling.

    tqdm's rate keeps 70% of the old figure at each step. So if the first step compiles for a minute and the others
    take a second, the bar still says 1.5 s after ten steps.
    """
    skip = metric.skip
    while metric.is_smoothed and skip < len(series.values):
        if not all(later < 0.99 * earlier for earlier, later in pairwise(series.values[skip - 5 : skip + 1])):
            break
        skip += 1
    return replace(metric, skip=skip)


def _texts_of(line: str, metric: Metric) -> list[str]:
    """A log collector wraps the job's lines in JSON. A job that logs JSON may have the value beside its message."""
    if '"' not in line:
        return [line]
    inner = messages(line)
    if metric.pattern and not any(map(metric.pattern.search, inner)):
        return [line]
    return inner


class _PatternReader:
    def __init__(self, metric: Metric, pattern: re.Pattern[str]) -> None:
        self.series = Series()
        self._metric = metric
        self._pattern = pattern
        self._seen_steps = _SeenSteps()

    def read(self, text: str) -> int:
        """Returns how many values the series has, or 0 if the text has no match."""
        if not self._metric.preset:  # A loose pattern of the user's would also match the numbers in our own lines.
            text = text.partition(TAG)[0].partition(WALL_TIME_LINE)[0]
        match = None
        previous_end = 0
        previous_number_end = 0
        for match in self._pattern.finditer(text):
            # The lines of several ranks may have run together, so a value's step is looked for after the last value.
            is_new = self._is_new_step(text[previous_end : match.end()])
            previous_end = match.end()
            # `(\d+)` matches twice in 12.5, which is still one number.
            if is_new and not 0 <= match.start(1) < previous_number_end:
                number = number_at(match)
                previous_number_end = number.end
                self._add(number, match[1])
        return len(self.series.values) if match else 0

    def _is_new_step(self, text: str) -> bool:
        step = self._metric.step_pattern and self._metric.step_pattern.search(text)
        if not step:
            return True
        *epoch, number = [int(group) for group in step.groups() if group]
        return self._seen_steps.add(epoch[0] if epoch else 0, number)

    def _add(self, number: Number, text: str) -> None:
        series = self.series
        if len(series.values) >= self._metric.skip:  # Warm-up is dropped, so a rate of 0 there does no harm.
            if not 1e-100 < number.value < 1e100:
                raise not_positive(text)
            if series.unit and number.unit and series.unit != number.unit:
                problem = f"is in {number.unit}, while earlier values are in {series.unit}"
                raise UnclearNumber(text, problem, "log every value in the same unit, or use a preset such as tqdm")
            series.unit = series.unit or number.unit
        series.add(number.value, number.last_digit)


class _SeenSteps:
    """A set of steps. It takes one bit for each, where a `set` of two million steps would take over 100 MB."""

    _BLOCK = 1024

    def __init__(self) -> None:
        self._blocks: defaultdict[tuple[int, int], int] = defaultdict(int)

    def add(self, epoch: int, step: int) -> bool:
        """Returns whether the step is new."""
        block, place = divmod(step, self._BLOCK)
        before = self._blocks[epoch, block]
        self._blocks[epoch, block] = before | 1 << place
        return self._blocks[epoch, block] != before
