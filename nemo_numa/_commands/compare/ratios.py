"""The ratio of runs with one setting ("on") to runs with another ("off"), and how sure that ratio is.

The interval is Student's, on the logarithms of the values. So twice as fast and half as fast are equally far from 1.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import NormalDist, fmean, variance
from typing import TypeVar

CONFIDENCE = 0.95
_POWER = 0.8  # `pairs_to_find` plans to find a gain four times in five.
_Side = TypeVar("_Side")


@dataclass(frozen=True)
class Ratio:
    """On over off. With fewer than two runs on a side, there is no interval."""

    value: float
    interval: tuple[float, float] | None
    higher_is_better: bool
    pair_noise: float = 0.0  # The standard deviation of one pair's log ratio. 0.01 is about 1%.
    confidence: float = CONFIDENCE

    @property
    def verdict(self) -> str:
        if self.interval is None:
            return "too-few-runs"
        if self.interval[0] <= 1 <= self.interval[1]:
            return "no-measurable-difference"
        return "better" if (self.value > 1) == self.higher_is_better else "worse"

    @property
    def gain(self) -> float:
        """For a time with the ratio 0.97, this is 0.03. A loss is negative."""
        return self.value - 1 if self.higher_is_better else 1 - self.value

    @property
    def interval_name(self) -> str:
        return f"{100 * self.confidence:.4g}% interval"

    @property
    def largest_gain(self) -> float:
        """The interval's better end. For a time with the interval 0.97 to 1.02, this is 0.03."""
        low, high = self.interval or (self.value, self.value)
        return high - 1 if self.higher_is_better else 1 - low

    def pairs_to_find(self, gain: float) -> int:
        """How many pairs with this noise would find `gain`. With a noise of 1.4%, a gain of 2% takes 6 pairs.

        This is the usual sample size for a normal test. The last term is Guenther's, which allows for Student's t.
        """
        z_confidence = NormalDist().inv_cdf((1 + self.confidence) / 2)
        z_power = NormalDist().inv_cdf(_POWER)
        change = math.log(1 + gain if self.higher_is_better else 1 - gain)
        return math.ceil(((z_confidence + z_power) * self.pair_noise / change) ** 2 + z_confidence**2 / 2)

    def sentence(self, setting: str = "binding", quotient: str = "on/off") -> str:
        if self.interval is None:
            return f"too few runs to tell a difference from noise: {quotient} is {self.value:.4f}"
        low, high = self.interval
        if self.verdict == "no-measurable-difference":
            words = "no measurable difference"
        else:
            words = f"{self.verdict} with {setting} by {abs(self.value - 1):.1%}"
        return f"{words}: {quotient} is {self.value:.4f} ({self.interval_name} {low:.4f} to {high:.4f})"

    def as_json(self) -> dict[str, object]:
        return {"verdict": self.verdict, "ratio": self.value, "interval": self.interval, "confidence": self.confidence}


def interleaved(sides: Sequence[_Side], rounds: int) -> Iterator[tuple[int, _Side]]:
    """Each run's round and side. The order is a, b, c, c, b, a, so that a steady drift favours no side."""
    for number in range(1, rounds + 1):
        for side in sides if number % 2 else reversed(sides):
            yield number, side


def confidence_for_each(candidates: int) -> float:
    """The confidence that each candidate's interval needs, for all the intervals to hold together (Bonferroni).

    Each 95% interval is wrong one time in 20, so one of four would be wrong nearly four times as often. Four
    intervals of 98.75% share that 5% between them.
    """
    return 1 - (1 - CONFIDENCE) / candidates


def paired_ratio(
    off: Sequence[float],
    on: Sequence[float],
    higher_is_better: bool = False,
    rounding: float = 0,
    confidence: float = CONFIDENCE,
) -> Ratio:
    """Student's interval, on each pair's own ratio. `rounding` is the values' precision, such as 0.01 for 12.34."""
    changes = [math.log(after) - math.log(before) for before, after in zip(off, on, strict=True)]
    pairs = len(changes)
    if pairs < 2:
        return Ratio(_exp(changes[0]), None, higher_is_better, confidence=confidence)
    step = max(rounding, _rounding_step([*off, *on]))
    spread = max(variance(changes), _rounding_variance(off, step) + _rounding_variance(on, step))
    return _with_interval(fmean(changes), spread / pairs, pairs - 1, higher_is_better, spread, confidence)


def unpaired_ratio(
    off: Sequence[float],
    on: Sequence[float],
    higher_is_better: bool = False,
    rounding: float = 0,
    confidence: float = CONFIDENCE,
) -> Ratio:
    """Welch's interval, for runs that were not made in pairs.

    With 2 runs against 12, Welch's degrees of freedom give too many false verdicts. So where the sides differ in
    size, the smaller side sets the degrees of freedom.
    """
    change = fmean(map(math.log, on)) - fmean(map(math.log, off))
    freedom = min(len(off), len(on)) - 1
    if freedom < 1:
        return Ratio(_exp(change), None, higher_is_better, confidence=confidence)
    step = max(rounding, _rounding_step([*off, *on]))
    off_variance = _variance_of_mean(off, step)
    on_variance = _variance_of_mean(on, step)
    total = off_variance + on_variance
    if len(off) == len(on) and total > 1e-30:
        welch_freedom = freedom * total**2 / (off_variance**2 + on_variance**2)
        freedom = max(freedom, int(welch_freedom))
    pair_variance = off_variance * len(off) + on_variance * len(on)
    return _with_interval(change, total, freedom, higher_is_better, pair_variance, confidence)


def _variance_of_mean(values: Sequence[float], step: float) -> float:
    spread = max(variance(map(math.log, values)), _rounding_variance(values, step))
    return spread / len(values)


def _rounding_step(values: Sequence[float]) -> float:
    """How coarse the metric may be: the largest step, up to 1, of which every value is a multiple.

    For 12.5 and 13 the step is 0.5.
    """
    decimals = [Fraction(f"{value:.12g}") for value in values]
    return 1 / math.lcm(*(decimal.denominator for decimal in decimals))


def _rounding_variance(values: Sequence[float], step: float) -> float:
    """A lower bound for the variance of the values' logarithms.

    Runs of a coarse metric often agree by chance, which would pass for a total lack of noise. But a rounded value
    may lie anywhere within its step, and such an even spread has a variance of step ** 2 / 12.
    """
    return fmean(min(step / value, 1) ** 2 / 12 for value in values)


def _with_interval(
    change: float, change_variance: float, freedom: int, higher_is_better: bool, pair_variance: float, confidence: float
) -> Ratio:
    margin = t_critical(freedom, confidence) * math.sqrt(change_variance)
    interval = _exp(change - margin), _exp(change + margin)
    return Ratio(_exp(change), interval, higher_is_better, math.sqrt(pair_variance), confidence)


def _exp(power: float) -> float:
    return math.exp(min(power, 700))  # A power above 709 would overflow.


@functools.cache
def t_critical(freedom: int, confidence: float = CONFIDENCE) -> float:
    """The t that holds `confidence` of Student's distribution within ±t. scipy is too heavy to install for this."""
    low, high = 0.0, math.pi / 2
    for _ in range(45):  # Bisection, to a float's precision.
        angle = (low + high) / 2
        if _mass_within(angle, freedom) < confidence:
            low = angle
        else:
            high = angle
    return math.sqrt(freedom) * math.tan(low)


def _mass_within(angle: float, freedom: int) -> float:
    """The share of Student's distribution within ±t, as a finite series in the angle atan(t / sqrt(freedom))."""
    odd = freedom % 2
    term = math.cos(angle) ** odd
    total = 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    if odd:
        return 2 / math.pi * (angle + math.sin(angle) * total)
    return math.sin(angle) * total
