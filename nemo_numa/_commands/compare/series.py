"""The values that one run logged for one metric."""

import statistics
from array import array


class Series:
    def __init__(self, *, needs_mean: bool = False) -> None:
        self.values = array("d")  # 8 bytes a value, so that the limit of two million values takes 16 MB.
        self.unit = ""
        # These two are for a progress bar with no name, which may be loading rather than training.
        self.may_precede_training = False  # If the log is still growing, the training bar may be yet to come.
        self.is_ambiguous = False  # Even a finished log can't be trusted.
        self._roundings = array("d")
        self._needs_mean = needs_mean  # Single values are too rough for a median, but their errors cancel in a sum.

    def add(self, value: float, rounding: float) -> None:
        """`rounding` is the distance to the next value that the log could have shown, such as 0.01 for 12.75."""
        self.values.append(value)
        self._roundings.append(rounding)

    def average(self, kept: range, kind: str) -> float:
        values = self.values[kept.start : kept.stop]
        return statistics.fmean(values) if self._needs_mean or kind == "mean" else statistics.median(values)

    def rounding(self, kept: range) -> float:
        """How coarse the average is. Where errors cancel, only the last value's error is left."""
        roundings = self._roundings[kept.start : kept.stop]
        if self._needs_mean:
            return roundings[-1]
        return statistics.median(roundings[:: len(roundings) // 1000 + 1])  # About a thousand are enough to tell.
