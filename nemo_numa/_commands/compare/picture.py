"""The picture that `compare --svg` draws: every run above, and each ratio with its interval below."""

import math
import textwrap
from pathlib import Path

from nemo_numa._commands.compare.comparison import Comparison
from nemo_numa._commands.compare.ratios import Ratio
from nemo_numa._files.svg_canvas import FAINT, INK, Canvas, characters_in

_WIDTH = 760
_MARGIN = 24
_LEFT, _RIGHT = 190, _WIDTH - 50  # The ends of both axes.
_SIDE_HEIGHT = 56  # Each side's runs are spread over this height, so that equal values don't hide each other.
_SIDE_GAP = 26
_RATIO_HEIGHT = 48
_GRID = "#e4e7eb"
_SIDE_COLOURS = {"baseline": "#e69f00", "candidate": "#0072b2"}  # Colour-blind readers can tell these apart.
_VERDICT_COLOURS = {"better": "#007a5a", "worse": "#c2410c"}


class _Axis:
    def __init__(self, values: list[float]) -> None:
        room = max((max(values) - min(values)) * 0.1, max(values) * 0.001)
        self.low = max(min(values) - room, 0)
        self.high = max(values) + room

    def x(self, value: float) -> float:
        return _LEFT + (value - self.low) / (self.high - self.low) * (_RIGHT - _LEFT)

    def draw(self, canvas: Canvas, top: float, bottom: float) -> None:
        """Draw up to six grid lines at round values, each with its label."""
        least_spacing = (self.high - self.low) / 6
        power_of_ten = 10.0 ** math.floor(math.log10(least_spacing))
        spacing = next(factor * power_of_ten for factor in (1, 2, 5, 10) if factor * power_of_ten >= least_spacing)
        for multiple in range(math.ceil(self.low / spacing), math.floor(self.high / spacing) + 1):
            x = self.x(multiple * spacing)
            canvas.line((x, top), (x, bottom), _GRID)
            _centred(canvas, x, bottom + 15, f"{multiple * spacing:.8g}")


def draw(result: Comparison) -> str:
    verdict = result.verdict_in_words()
    canvas = Canvas(f"nemo-numa compare: {verdict}")
    headline, _, figures = verdict.rpartition(": ")
    y = _paragraph(canvas, 32, headline[0].upper() + headline[1:], size=15, bold=True)
    for sentence in (figures, *result.limits_in_words()):
        y = _paragraph(canvas, y, sentence)
    y = _draw_runs(canvas, y + 18, result)
    y = _draw_ratios(canvas, y + 18, result)
    return canvas.document(_WIDTH, y)


def _draw_runs(canvas: Canvas, y: float, result: Comparison) -> float:
    direction = "higher" if result.metric.higher_is_better else "lower"
    top = _paragraph(canvas, y, f"Each run's {result.metric.name}: {direction} is better", bold=True)
    axis = _Axis([run.value for _, run in result.runs])
    bottom = top + len(result.sides.all) * (_SIDE_HEIGHT + _SIDE_GAP) - _SIDE_GAP
    axis.draw(canvas, top - 6, bottom + 6)
    for row, side in enumerate(result.sides.all):
        side_top = top + row * (_SIDE_HEIGHT + _SIDE_GAP)
        if row:
            canvas.line((_MARGIN, side_top - _SIDE_GAP / 2), (_RIGHT, side_top - _SIDE_GAP / 2), _GRID)
        canvas.text(_MARGIN, side_top + _SIDE_HEIGHT / 2 + 4, _LEFT - _MARGIN - 10, side.in_words, size=12)
        runs = result.runs_of(side)
        for place, run in enumerate(runs):
            run_y = side_top + _SIDE_HEIGHT * (place + 0.5) / len(runs)
            tip = f"{Path(run.log).name}: {run.value:.6g}"
            canvas.dot(axis.x(run.value), run_y, _SIDE_COLOURS[side.role], tip=tip)
    return bottom + 44


def _draw_ratios(canvas: Canvas, y: float, result: Comparison) -> float:
    ranking = result.ranking
    first = ranking[0].ratio
    title = f"The ratio, with its {first.interval_name}" if first.interval else "The ratio"
    top = _paragraph(canvas, y, title, bold=True) + 8
    bottom = top + len(ranking) * _RATIO_HEIGHT
    ends = [end for _, ratio in ranking for end in ratio.interval or [ratio.value]]
    axis = _Axis([*ends, 1])
    axis.draw(canvas, top, bottom)
    canvas.line((axis.x(1), top), (axis.x(1), bottom), INK)
    _centred(canvas, axis.x(1), top - 5, "no change")
    for row, (side, ratio) in enumerate(ranking):
        middle = top + (row + 0.5) * _RATIO_HEIGHT
        label = side.in_words if result.sides.has_several_candidates else result.sides.quotient
        canvas.text(_MARGIN, middle + 4, _LEFT - _MARGIN - 10, label, size=12)
        _draw_interval(canvas, axis, middle, ratio)
    return bottom + 36


def _draw_interval(canvas: Canvas, axis: _Axis, y: float, ratio: Ratio) -> None:
    low, high = ratio.interval or (ratio.value, ratio.value)
    colour = _VERDICT_COLOURS.get(ratio.verdict, FAINT)
    canvas.line((axis.x(low), y), (axis.x(high), y), colour, thickness=3)
    for end in ratio.interval or ():
        canvas.line((axis.x(end), y - 8), (axis.x(end), y + 8), colour, thickness=2)
    canvas.dot(axis.x(ratio.value), y, colour, tip=f"{ratio.value:.4f}", radius=6)


def _paragraph(canvas: Canvas, y: float, words: str, *, size: int = 12, bold: bool = False) -> float:
    """Write across the picture's width, and return the y of the next line."""
    width = _WIDTH - 2 * _MARGIN
    for line in textwrap.wrap(words, characters_in(width, size)):
        canvas.text(_MARGIN, y, width, line, size=size, bold=bold)
        y += size + 7
    return y


def _centred(canvas: Canvas, x: float, y: float, words: str) -> None:
    size = 11
    width = len(words) * _WIDTH / characters_in(_WIDTH, size)
    canvas.text(x - width / 2, y, _WIDTH, words, size=size, fill=FAINT)
