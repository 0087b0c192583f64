"""The results of one benchmark, and the findings and warnings that they give."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from nemo_numa._rank.errors import Notice

TOO_FEW_GPUS = "Invalid number of GPUs"
_DEBUG = "run it again with NCCL_DEBUG=INFO"


@dataclass(frozen=True)
class Timing:
    """One half of a row: the out-of-place or the in-place run at one message size."""

    time_us: float
    algbw: float  # GB/s, as is busbw.
    busbw: float
    wrong: int | None  # None where values were not checked, and in old releases, which print a rounding error.


@dataclass(frozen=True)
class TimingRow:
    size: int
    count: int
    type: str
    redop: str | None
    out_of_place: Timing
    in_place: Timing


@dataclass(eq=False)
class Launch:
    """What the device lists say of the processes behind some results.

    If nccl-tests was built without MPI, `mpirun -np 2` starts two separate jobs, and each lists itself as rank 0.
    """

    is_one_run: bool = False  # False for a saved log, which may hold many runs.
    processes: int | None = None  # How many mpirun was asked to start.
    rank_0_processes: set[str] = field(default_factory=set)  # The pid and host of each.
    ranks: int = 0  # In the longest device list.

    @property
    def is_apart(self) -> bool:
        """Whether the processes ran as separate jobs, so that no data crossed the fabric."""
        if len(self.rank_0_processes) > 1:
            return self.is_one_run or self.ranks == 1
        return 0 < self.ranks < (self.processes or 0)


@dataclass
class BenchmarkResult:
    benchmark: str
    bound: bool | None = None  # A log doesn't always say.
    launch: Launch = field(default_factory=Launch)
    rows: list[TimingRow] = field(default_factory=list)
    ranks: int = 0  # The highest rank in the device list, plus one.
    device_list_is_cut: bool = False  # A paste left out some of the list, so there may be more ranks.
    validated: bool = False
    out_of_bounds: int | None = None
    avg_busbw: float | None = None  # As the benchmark printed it, in the line that ends its table.
    below_own_mark: bool = False  # The benchmark's verdict on NCCL_TESTS_MIN_BW.
    failure: str | None = None
    folded: bool = False  # A terminal or an editor wrapped its rows.
    has_short_rows: bool = False  # Its rows lack their last columns.

    @property
    def label(self) -> str:
        return self.benchmark + {None: "", True: " (bound)", False: " (unbound)"}[self.bound]

    @property
    def rows_avg_busbw(self) -> float | None:
        return fmean(timing.busbw for timing in self._timings()) if self.rows else None

    @property
    def peak_busbw(self) -> float | None:
        return max((timing.busbw for timing in self._timings()), default=None)

    @property
    def wrong(self) -> int:
        if self.launch.is_apart:  # Their tables are mixed, so a cell may stand in the wrong column.
            return self.out_of_bounds or 0
        return sum(timing.wrong or 0 for timing in self._timings()) or self.out_of_bounds or 0

    def findings(self, min_busbw: float | None) -> Iterator[Notice]:
        if self.wrong:
            cause = f"{self.label} received wrong values ({self.wrong})"
            yield Notice("wrong-values", cause, "keep jobs off these hosts, and halve the host list to find the fault")
        if self.failure:
            too_many = self.failure.startswith(TOO_FEW_GPUS)
            remedy = "start no more processes on a host than it has GPUs" if too_many else _DEBUG
            yield Notice("run-failed", f"{self.label} failed: {self.failure}", remedy)
        if self.launch.is_apart:  # The tables of separate jobs are mixed up, and measure nothing.
            return
        if self.avg_busbw is None and not self.failure:
            cause = f"the output of {self.label} stops before its average"
            yield Notice("incomplete", cause, "check whether the run hung or was killed, or the log was cut")
        too_low = min_busbw is not None and self.avg_busbw is not None and self.avg_busbw < min_busbw
        if too_low or self.below_own_mark:
            mark = f"the mark of {min_busbw:g}" if too_low else "NCCL_TESTS_MIN_BW"
            cause = f"{self.label} averaged {self.avg_busbw:g} GB/s of bus bandwidth, below {mark}"
            yield Notice("low-busbw", cause, "check the links and NICs, and halve the host list to find a slow one")

    def warnings(self) -> Iterator[Notice]:
        if self.launch.is_apart:
            return
        if self.ranks == 1 and not self.device_list_is_cut:
            cause = f"{self.label} had one rank, so it did not test the fabric"
            yield Notice("one-rank", cause, "start several processes of a build with MPI=1")
        if self.folded:
            cause = f"the rows of {self.label} are wrapped over several lines, so some may be lost or misread"
            yield Notice("folded-lines", cause, "use the log as it was written, not a copy from a screen")
        of_rows, printed = self.rows_avg_busbw, self.avg_busbw
        # The rows are rounded to two decimals, or to fewer where they would not fit.
        if printed is not None and (of_rows is None or abs(of_rows - printed) > 0.006 + printed / 10_000):
            yield self._why_rows_are_missing()
        if self.rows and not self.validated:
            yield Notice("not-validated", f"{self.label} did not check the values it received", "run it with -c 1")

    def as_json(self) -> dict[str, Any]:
        return {
            "benchmark": self.benchmark,
            "bound": self.bound,
            "ranks": self.ranks or None,
            "avg_busbw": self.avg_busbw,
            "rows_avg_busbw": self.rows_avg_busbw,
            "peak_busbw": self.peak_busbw,
            "validated": self.validated,
            "wrong": self.wrong,
            "rows": [asdict(row) for row in self.rows],
        }

    def _why_rows_are_missing(self) -> Notice:
        remedy = "use the log as it was written, with all its rows and columns"
        if self.has_short_rows and not self.folded:
            cause = f"the rows of {self.label} lack their last columns, so only the log's own average was judged"
        else:
            cause = f"some or all rows of {self.label} are lost, so only the log's own average was judged"
            remedy += ". If NCCL's own lines are mixed into it, set NCCL_DEBUG_FILE to keep them out"
        return Notice("rows-missing", cause, remedy)

    def _timings(self) -> Iterator[Timing]:
        return (timing for row in self.rows for timing in (row.out_of_place, row.in_place))
