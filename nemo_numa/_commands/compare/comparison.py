"""The result of `compare`: the runs of all sides, and what follows from them."""

import itertools
import shutil
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from nemo_numa._commands.compare.metrics import Metric
from nemo_numa._commands.compare.ratios import Ratio, confidence_for_each, paired_ratio, unpaired_ratio
from nemo_numa._commands.compare.run_logs import Run
from nemo_numa._commands.compare.sides import Side, Sides
from nemo_numa._notices import notices_json
from nemo_numa._rank.errors import InputError, Notice, NumaError, counted

_SMALL_GAIN = 0.02  # A result with no difference says how many pairs would find a gain of this size.
_NO_RATIO = {**Ratio(1, None, False).as_json(), "ratio": None}


class Standing(NamedTuple):
    """How one candidate did against the baseline."""

    side: Side
    ratio: Ratio


@dataclass
class Comparison:
    metric: Metric  # `auto` is replaced by its pick once the first run has been read.
    sides: Sides
    paired: bool
    runs: list[tuple[Side, Run]] = field(default_factory=list)
    metric_was_picked: bool = False
    log_dir: Path | None = None  # Where the logs that we wrote are.
    logs_are_scratch: bool = False  # Those logs are needed only until the result is out.
    interrupted: bool = False
    error: NumaError | None = None  # What ended the runs early. The rounds before the error still count.
    run_warnings: list[Notice] = field(default_factory=list)

    def accept(self, run: Run) -> None:
        """Check a run against the earlier runs. The first run decides what `auto` means for all the others."""
        if self.metric.candidates:
            # The run's own metric may have a longer warm-up, which is not for the other runs.
            [self.metric] = (each for each in self.metric.candidates if each.preset == run.metric.preset)
            self.metric_was_picked = True
        for _, earlier in self.runs:
            if run.unit and earlier.unit and run.unit != earlier.unit:
                cause = f"the metric is in {earlier.unit} in {earlier.log}, but in {run.unit} in {run.log}"
                raise InputError("bad-metric", cause, "log every value in the same unit, or use a preset such as tqdm")

    def runs_of(self, wanted: Side) -> list[Run]:
        return [run for side, run in self.runs if side is wanted]

    @property
    def ranking(self) -> list[Standing]:
        """The candidates that are measurably better come first. Within each group, the larger gain comes first."""
        standings = [Standing(side, self._ratio_of(side)) for side in self.sides.candidates if self.runs]
        return sorted(standings, key=lambda standing: (standing.ratio.verdict != "better", -standing.ratio.gain))

    def _ratio_of(self, candidate: Side) -> Ratio:
        before, after = self.runs_of(self.sides.baseline), self.runs_of(candidate)
        estimate = paired_ratio if self.paired else unpaired_ratio
        return estimate(
            [run.value for run in before],
            [run.value for run in after],
            self.metric.higher_is_better,
            rounding=statistics.median(run.rounding for run in before + after),
            confidence=confidence_for_each(len(self.sides.candidates)),
        )

    @property
    def winner(self) -> Side | None:
        """The candidate to use, if any is measurably better than the baseline."""
        return next((side for side, ratio in self.ranking if ratio.verdict == "better"), None)

    def verdict_in_words(self) -> str:
        side, ratio = self.ranking[0]
        quotient = self.sides.quotient
        sentence = ratio.sentence("binding" if self.sides.are_off_and_on else side.in_words, quotient)
        if not self.sides.has_several_candidates or ratio.interval is None:
            return sentence
        if self.winner:
            return f"use {side.in_words}. It is {ratio.sentence('that setting', quotient)}"
        baseline = self.sides.baseline.in_words
        return f"no candidate is measurably better than {baseline}: the best {quotient} is {ratio.value:.4f}"

    @property
    def _undecided(self) -> list[Ratio]:
        """The ratios that may hide a gain. Once there is a winner, they no longer matter."""
        if self.winner:
            return []
        return [ratio for _, ratio in self.ranking if ratio.verdict == "no-measurable-difference"]

    @property
    def missed_gain(self) -> float | None:
        """With no measurable difference: the largest gain that is still inside an interval."""
        return max((ratio.largest_gain for ratio in self._undecided), default=None)

    @property
    def pairs_for_small_gain(self) -> int | None:
        return max((ratio.pairs_to_find(_SMALL_GAIN) for ratio in self._undecided), default=None)

    def limits_in_words(self) -> list[str]:
        """What a result of no measurable difference leaves open."""
        missed, needed = self.missed_gain, self.pairs_for_small_gain
        if missed is None or needed is None:
            return []
        made = min(len(self.runs_of(side)) for side in self.sides.all)
        return [
            f"These runs could have missed a gain of up to {missed:.1%}.",
            f"At this noise, about {counted(needed, self.sides.round_name)} would find a gain of {_SMALL_GAIN:.0%}"
            f" four times in five (this result has {made}).",
        ]

    @property
    def suggested_preset(self) -> str | None:
        return next((run.suggested_preset for _, run in self.runs if run.suggested_preset), None)

    @property
    def warnings(self) -> list[Notice]:
        warnings = list(self.run_warnings)
        # An option reaches the job as a variable, and the job's own arguments outrank variables.
        remedy = "unless they mean the same on this host, take the option out of the job's own flags and arguments"
        for first, second in itertools.combinations(self.sides.all, 2):
            placements = {run.placements for run in self.runs_of(first) + self.runs_of(second)}
            if first.options != second.options and len(placements) == 1:
                cause = f"{first.in_words} and {second.in_words} gave the ranks the same CPUs, memory and NICs"
                warnings.append(Notice("same-placement", cause, remedy))
        return warnings

    def discard_scratch(self) -> None:
        if self.log_dir and self.logs_are_scratch:
            shutil.rmtree(self.log_dir, ignore_errors=True)

    def as_json(self) -> dict[str, Any]:
        """The keys at the top level describe the first candidate of the ranking."""
        ranking, winner = self.ranking, self.winner
        return {
            **(ranking[0].ratio.as_json() if ranking else _NO_RATIO),
            "missed_gain": self.missed_gain,
            "pairs_for_2_percent": self.pairs_for_small_gain,
            "metric": self.metric.name,
            "preset": self.metric.preset,
            "suggested_preset": self.suggested_preset,
            "higher_is_better": self.metric.higher_is_better,
            "paired": self.paired,
            "baseline": self.sides.baseline.label,
            "candidate": (ranking[0].side if ranking else self.sides.candidates[0]).label,
            "ranking": [{"candidate": side.label, **ratio.as_json()} for side, ratio in ranking],
            "use": winner.label if winner else None,
            "runs": [self._run_json(side, run) for side, run in self.runs],
            "interrupted": self.interrupted,
            "findings": notices_json([self.error] if self.error else []),
            "warnings": notices_json(self.warnings),
        }

    def _run_json(self, side: Side, run: Run) -> dict[str, object]:
        return {
            "side": side.role,
            "setting": side.label,
            "binding": "on" if side.bound else "off",
            "value": run.value,
            "samples": run.samples,
            "log": None if self.logs_are_scratch else run.log,
        }
