"""The ratio of runs with binding on to runs with it off, with Student's interval on the logarithms."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, variance

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Ratio:
    """On over off. With fewer than two runs a side there is no interval."""

    value: float
    interval: tuple[float, float] | None
    higher_is_better: bool

    @property
    def verdict(self) -> str:
        if self.interval is None:
            return "too-few-runs"
        if self.interval[0] <= 1 <= self.interval[1]:
            return "no-measurable-difference"
        return "better" if (self.value > 1) == self.higher_is_better else "worse"

    def sentence(self) -> str:
        if self.interval is None:
            return f"too few runs to tell a difference from noise: on/off is {self.value:.4f}"
        low, high = self.interval
        words = f"{self.verdict} with binding by {abs(self.value - 1):.1%}"
        words = "no measurable difference" if self.verdict == "no-measurable-difference" else words
        return f"{words}: on/off is {self.value:.4f} ({CONFIDENCE:.0%} interval {low:.4f} to {high:.4f})"

    def as_json(self) -> dict[str, object]:
        return {"verdict": self.verdict, "ratio": self.value, "interval": self.interval, "confidence": CONFIDENCE}


def alternating(pairs: int) -> Iterator[tuple[int, bool]]:
    """Each run's pair and whether it is bound: on off, off on, ... so that a steady drift favours neither."""
    for pair in range(1, pairs + 1):
        yield pair, pair % 2 == 1
        yield pair, pair % 2 == 0


def paired_ratio(off: Sequence[float], on: Sequence[float], higher_is_better: bool = False) -> Ratio:
    logs = [math.log(after) - math.log(before) for before, after in zip(off, on, strict=True)]
    spread = variance(logs) / len(logs) if len(logs) > 1 else None
    return _ratio(fmean(logs), spread, len(logs) - 1, higher_is_better)


def unpaired_ratio(off: Sequence[float], on: Sequence[float], higher_is_better: bool = False) -> Ratio:
    """Welch's interval. Where the sides differ in size it claims too much, so the smaller sets the freedom."""
    sides = [[math.log(value) for value in side] for side in (off, on)]
    centre, fewest = fmean(sides[1]) - fmean(sides[0]), min(len(off), len(on))
    if fewest < 2:
        return _ratio(centre, None, 0, higher_is_better)
    first, second = (variance(side) / len(side) for side in sides)
    freedom = fewest - 1
    if len(off) == len(on) and first + second > 1e-30:
        freedom = max(freedom, int(freedom * (first + second) ** 2 / (first**2 + second**2)))
    return _ratio(centre, first + second, freedom, higher_is_better)


def _ratio(centre: float, centre_variance: float | None, freedom: int, higher_is_better: bool) -> Ratio:
    def exp(power: float) -> float:
        return math.exp(min(power, 700))

    if centre_variance is None:
        return Ratio(exp(centre), None, higher_is_better)
    margin = t_critical(freedom) * math.sqrt(centre_variance)
    return Ratio(exp(centre), (exp(centre - margin), exp(centre + margin)), higher_is_better)


def t_critical(freedom: int) -> float:
    """The t that holds CONFIDENCE of Student's distribution within ±t. scipy is too heavy to bring for it."""
    low, high = 0.0, math.pi / 2
    for _ in range(45):
        angle = (low + high) / 2
        low, high = (angle, high) if _mass_within(angle, freedom) < CONFIDENCE else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _mass_within(angle: float, freedom: int) -> float:
    """The finite series for whole degrees of freedom, in the angle atan(t / sqrt(freedom))."""
    odd = freedom % 2
    term, total = math.cos(angle) ** odd, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * total) if odd else math.sin(angle) * total
