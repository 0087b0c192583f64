"""Step times from progress bars: tqdm's, which Trainer and Lightning draw, and Lightning's rich bar.

A bar is redrawn many times, and each drawing is called a frame here. These are frames of the three kinds:

    31%|###       | 5/16 [00:00<00:01,  6.14it/s]
    Epoch 1:  50%|#####     | 3/6 [00:00<00:00,  6.44it/s, loss=1.18e-6]
    Epoch 1/1  ------------ 3/6 0:00:00 • 0:00:01 6.45it/s loss: 0.000

A log also has bars for loading, tokenizing and evaluating, and those must not count as steps.
"""

from __future__ import annotations

import enum
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from nemo_numa._commands.compare.series import Series

_CLOCK = r"(?P<clock>\d{1,6}(?::\d\d){1,2})"
_RATE = r"(?P<rate>\d{1,9}\.\d\d|\?)(?P<unit>(?:it|batch|step)/s|s/(?:it|batch|step))"
_TQDM_FRAME = re.compile(
    rf"(?<!\S)(?P<count>\d{{1,12}})(?:/(?:(?P<total>\d{{1,12}})|\?)|it|batch|step) \[{_CLOCK}(?:<[\d:?]+)?, *{_RATE}"
)
_RICH_FRAME = re.compile(rf"(?<!\S)(?P<count>\d{{1,12}})/(?:(?P<total>\d{{1,12}})|--|\?) +{_CLOCK} \S [\d:-]+ +{_RATE}")
_DRAWN_BAR = re.compile(r"(?:\d+%)?\|[^|]*\| *$|\d+% *$")
_EPOCH = re.compile(r"\bepoch:? *\[?(\d{1,9})\b", re.IGNORECASE)
_NOT_TRAINING = re.compile(
    r"\b(?:val|valid\w*|eval\w*|test\w*|sanity|predict\w*"
    r"|(?:down)?load(?:ing)?|fetching|caching|tokeni[sz]ing|preprocessing|preparing|building|generating)\b",
    re.IGNORECASE,
)
# As in `{'loss': 0.5}`, `train_loss=0.5` or `Loss 0.5`.
_TRAINING_LOSS = re.compile(r"""(?<!val[_ /])(?<!test[_ /])loss['"]?[:= ]+['"]?-?\d""", re.IGNORECASE)
_TRAINING = re.compile(r"\b(?:train|training|steps?|iterations?)\b", re.IGNORECASE)
# What launchers put before a line: `[default0]:`, `(pretraining, pid=4112)`, `pretrain/0`, `node1:` or a time.
_LAUNCHER_PREFIX = re.compile(r"\[[^\]]*\]|\([^)]*\)|[^\s\[(]*\d[^\s\[(]*")
_LONGEST_DESCRIPTION = 300
_RATE_ROUNDING = 0.01  # Bars print two decimals.
_MOST_BARS = 100
_LONGEST_LOADING = 3600  # Seconds. A bar with more time than this still to go is taken for training.


class _BarKind(enum.IntEnum):
    """How a bar is described. A higher kind is more surely the training bar."""

    UNNAMED = 0  # Trainer's bars have no description, for training or for evaluation.
    TRAINING = 1
    EPOCH = 2


@dataclass(frozen=True)
class _Frame:
    kind: _BarKind
    epoch: int
    count: int
    total: int | None
    clock: int  # Whole seconds since the bar began.
    rate: float  # As printed. A rich bar prints 0 until it knows the rate, and tqdm does above 200 s a step.
    rate_is_seconds: bool  # Below one step a second, tqdm prints s/it instead of it/s.
    is_rich: bool

    def step_seconds(self, rounding_error: float = 0) -> float:
        """The time of a step by the printed rate. A positive `rounding_error` makes the step longer."""
        if self.rate_is_seconds:
            return self.rate + rounding_error
        rate = self.rate - rounding_error
        return 1 / rate if rate > 0 else math.inf


class BarReader:
    def __init__(self) -> None:
        self._bars: dict[tuple[_BarKind, int | None], _Bar] = {}
        self._latest: _Bar | None = None
        self._loss_follows: _Bar | None = None  # The bar after whose latest frame the job logged its loss.
        self._has_loss = False

    @property
    def series(self) -> Series:
        """The steps of the training bar. If several bars could be that bar, the one that ran longest wins."""
        with_steps = [bar for bar in self._bars.values() if bar.series.values]
        if not with_steps:
            return Series()
        bar = max(with_steps, key=_Bar.likelihood)
        has_rival = len(with_steps) > 1 and not bar.surrounds_bar
        bar.series.may_precede_training = not bar.is_surely_training
        bar.series.is_ambiguous = not bar.is_surely_training and (has_rival or self._has_loss)
        return bar.series

    def read(self, text: str) -> int:
        """Returns how many values the text's bar now has, or 0 if the text has no bar that counts."""
        most_values = 0
        for frame in _frames_in(text):
            if bar := self._bar_for(frame):
                bar.add(frame, follows_another_bar=bar is not self._latest)
                bar.surrounds_loss |= bar is self._loss_follows
                self._latest, self._loss_follows = bar, None
                most_values = max(most_values, len(bar.series.values))
        if _TRAINING_LOSS.search(text):
            self._has_loss = True
            self._loss_follows = self._latest
        return most_values

    def _bar_for(self, frame: _Frame) -> _Bar | None:
        key = frame.kind, (None if frame.kind is _BarKind.EPOCH else frame.total)
        if key not in self._bars and len(self._bars) < _MOST_BARS:
            self._bars[key] = _Bar(frame.kind, frame.total)
        return self._bars.get(key)


class _Bar:
    """One bar, over all its epochs. The first frame that shows a new count gives that step's value."""

    def __init__(self, kind: _BarKind, total: int | None) -> None:
        self.kind = kind
        self.total = total
        self.longest_clock = 0
        self._by_rate = Series()
        self._by_elapsed_time = Series(needs_mean=True)
        self._rate_is_epoch_average = kind is _BarKind.EPOCH  # Until a frame shows otherwise.
        self.surrounds_loss = False  # The job logged its loss between two of this bar's frames.
        self.surrounds_bar = False  # Another bar was drawn between two steps, as when Trainer evaluates.
        self._seconds_left = 0.0  # As of the latest step.
        self._start_epoch(0)

    def _start_epoch(self, epoch: int) -> None:
        # These describe the latest step.
        self._epoch = epoch
        self._count = 0
        self._clock = 0
        self._elapsed = 0.0

    @property
    def series(self) -> Series:
        return self._by_elapsed_time if self._rate_is_epoch_average else self._by_rate

    @property
    def is_unfinished(self) -> bool:
        return self.total is not None and self._count < self.total

    @property
    def is_surely_training(self) -> bool:
        return self.kind is not _BarKind.UNNAMED or self.surrounds_loss or self._seconds_left > _LONGEST_LOADING

    def likelihood(self) -> tuple[int, ...]:
        """Higher for a bar that is more likely to be the training bar."""
        return self.kind, self.is_surely_training, self.longest_clock, len(self.series.values)

    def add(self, frame: _Frame, *, follows_another_bar: bool) -> None:
        if self._begins_an_epoch(frame):
            self._start_epoch(frame.epoch)
        self.surrounds_bar |= follows_another_bar and self._count > 0 and self.is_unfinished
        if frame.epoch < self._epoch or frame.count <= self._count or frame.clock < self._clock:
            return  # This is a redrawn step, or another rank's bar.
        if frame.rate:
            self._seconds_left = ((frame.total or 0) - frame.count) * frame.step_seconds()
            rounding = frame.step_seconds(_RATE_ROUNDING / 2) - frame.step_seconds(-_RATE_ROUNDING / 2)
            self._by_rate.add(frame.step_seconds(), rounding)
        if self._rate_is_epoch_average:
            self._add_by_elapsed_time(frame)
        self._count = frame.count
        self._clock = frame.clock
        self.longest_clock = max(self.longest_clock, frame.clock)

    def _begins_an_epoch(self, frame: _Frame) -> bool:
        if self.kind is _BarKind.EPOCH:
            return frame.epoch > self._epoch
        return frame.count == 0 and (self.kind is _BarKind.TRAINING or not self.is_unfinished)

    def _add_by_elapsed_time(self, frame: _Frame) -> None:
        """Lightning's tqdm bar shows the average rate since the epoch began, which never forgets a slow first step.

        After a first step of 60 s and 29 steps of 1 s, the bar says 0.34it/s. But 30 steps at that rate took 89 s and
        the first 10 took 69 s, so the last 20 took 1 s each. The rate and the clock are both rounded, and each narrows
        the range in which the elapsed time lies. If the two disagree, this bar's rate is not such an average.
        """
        least = max(frame.count * frame.step_seconds(-_RATE_ROUNDING / 2), frame.clock)
        most = min(frame.count * frame.step_seconds(_RATE_ROUNDING / 2), frame.clock + 1)
        if frame.is_rich or least > most + 1e-6:
            self._rate_is_epoch_average = False
            return
        elapsed = min(max(frame.count * frame.step_seconds(), least), most)
        step_seconds = (elapsed - self._elapsed) / (frame.count - self._count)
        # The mean of the steps is a difference of two elapsed times, and has the rounding of both.
        self._by_elapsed_time.add(step_seconds, 2 * abs(most - least) / frame.count)
        self._elapsed = elapsed


def _frames_in(text: str) -> Iterator[_Frame]:
    """The frames that may belong to a training bar."""
    pattern = _TQDM_FRAME if " [" in text and "•" not in text else _RICH_FRAME
    previous_end = 0
    for frame in pattern.finditer(text):
        before = text[max(previous_end, frame.start() - _LONGEST_DESCRIPTION) : frame.start()]
        previous_end = frame.end()
        is_rich = pattern is _RICH_FRAME
        description = _DRAWN_BAR.sub("", before).rstrip()
        kind = _kind_of(description)
        if kind is None or (is_rich and kind is not _BarKind.EPOCH):
            continue
        has_rate = frame["rate"] != "?"  # A bar has no rate at first, even if a resumed job starts it at step 1000.
        epoch = _EPOCH.search(description)
        yield _Frame(
            kind,
            epoch=int(epoch[1]) if epoch else 0,
            count=int(frame["count"]) if has_rate else 0,
            total=int(frame["total"]) if frame["total"] else None,
            clock=sum(int(part) * 60**place for place, part in enumerate(reversed(frame["clock"].split(":")))),
            rate=float(frame["rate"]) if has_rate else 0,
            rate_is_seconds=frame["unit"].startswith("s/"),
            is_rich=is_rich,
        )


def _kind_of(description: str) -> _BarKind | None:
    """None for a bar that is described as something else, such as `Loading checkpoint shards:`."""
    words = _LAUNCHER_PREFIX.sub(" ", description)
    if _NOT_TRAINING.search(words):
        return None
    if _EPOCH.search(description):
        return _BarKind.EPOCH
    if _TRAINING.search(words):
        return _BarKind.TRAINING
    is_described = description.endswith(":") and any(character.isalpha() for character in words)
    return None if is_described else _BarKind.UNNAMED
