"""Parses the text that nccl-tests prints, in its old and new layouts, with whatever got mixed into it.

A row is printed in parts while the benchmark runs, so another process's line can land in the middle of it. The cells
of an unfinished row are therefore gathered over the following lines, until it has as many as the header names.
"""

import re
from dataclasses import dataclass, field

from nemo_numa._commands.nccl_test.results import TOO_FEW_GPUS, BenchmarkResult, Launch, Timing, TimingRow
from nemo_numa._logs.log_stream import messages
from nemo_numa._rank.errors import InputError

MOST_ROWS = 200_000
STEP_LINE = "nccl-test run "  # Starts the line by which our own output names each run.

_LONGEST_LINE = 1024
_NUMBER = r"-?\d{1,20}(?:\.\d{1,20})?(?:e[-+]?\d\d?)?"
_CELL = re.compile(f"{_NUMBER}|N/A|-?nan|-?inf")
_CELL_PIECE = re.compile(r"[-+.\deN/A]+")
_MPI_TAG = re.compile(r"\[[^\]\s]{1,80}\]<std(?:out|err)>:")  # It also lands inside a row that is flushed in parts.
# The prefixes of kubectl, srun and the container runtime.
_PREFIX = re.compile(r"(?:\s*(?:\[[^\]]*\]:?|\d+:(?=\s)|\d{4}-\d\d-\d\dT\S+(?: std(?:out|err) [FP])?))*")
# NCCL's own lines start HOST:PID:TID, or a time in brackets, straight after a row's last finished cell.
_DEBUG_LINE = re.compile(r"(?<!\S)(?:(\S*)\[\d{4}-[^\]]*\] )?(\S*):\d+:\d+ \[-?\d+\] (?:\S+ )?NCCL [A-Z]+.*")
_CELL_BEFORE_HOST = re.compile(r"-1|N/A|0|[1-9]\d*")
_TYPES = r"u?int\d{0,2}|char|half|b?float\d{0,2}|double|fp?8\w{0,8}"
_ROW = re.compile(rf"(?<![^\s:\]|>])(\d{{1,20}})\s+(\d{{1,20}})\s+({_TYPES})(?:\s+([a-z]+\b))?(?!\S)(.*)")
_STEP = re.compile(rf"{STEP_LINE}\d+/\d+: (.+?)(?: \((bound|unbound)\))?\s*$")
_START = re.compile(r"#\s*(?:Collective test starting:\s*(\S+)|nThread\s)")
_DEVICE = re.compile(r"#\s*Rank\s+(\d{1,9})\s[^#]*\bPid\s+(\S*(?:\s+on\s+\S+)?)")
_ELLIPSIS = re.compile(r"[#\s]*[\[(<]?(?:\.{3,}|…|snip)[\])>]?$")  # Where someone shortened a paste.
_HEADER = re.compile(r"\bsize\s+count\s+type\s+(?:redop\s+)?(root\s+)?((?:cpu)?time\s+algbw\s+busbw\s.*)")
_OUT_OF_BOUNDS = re.compile(r"Out\s+of\s+bounds\s+values\s*:\s*(\d{1,20})")
_AVERAGE = re.compile(rf"Avg\s+bus\s+bandwidth\s*:\s*({_NUMBER})(?![\w.,])\s*(FAILED)?")
_MPIRUN_SAYS = r"(?:mpirun|mpiexec|[op]rterun) (?:noticed that|detected that|has exited due to|was unable to)"
_FAILURE = re.compile(rf"(?:Test (?:NCCL|CUDA|HIP) failure|Test timeout|{TOO_FEW_GPUS}|({_MPIRUN_SAYS})).*")
_LONGEST_FAILURE = 300
_USUAL_COLUMNS = ["time", "algbw", "busbw", "#wrong"]


@dataclass
class _UnfinishedRow:
    start: re.Match[str]  # Its size, count, type and operation.
    cells: list[str] = field(default_factory=list)
    interrupted: bool = False  # Other output broke in, which explains why it goes on in another line.
    ends_in_space: bool = False


class OutputParser:
    """Feed it lines; `results` has one entry for each table."""

    def __init__(self, name: str, bound: bool | None = None, launch: Launch | None = None) -> None:
        self.results: list[BenchmarkResult] = []
        self._name, self._bound = name, bound
        self._launch = launch or Launch()
        # mpirun folds its messages, so this result's failure goes on in the next line.
        self._failing: BenchmarkResult | None = None
        self._rows = 0
        self._columns = _USUAL_COLUMNS  # Of the out-of-place half. The in-place half repeats them.
        self._has_root: bool | None = None
        # A run opens with a line that names the benchmark (True) and a line that doesn't (False). These were seen.
        self._openings: set[bool] = set()
        self._unfinished: _UnfinishedRow | None = None

    def feed(self, line: str) -> None:
        for message in messages(line):
            text = _MPI_TAG.sub("", message).rstrip()
            # A long line is a debug line, whose start may end a row, or junk, whose end may start one.
            is_debug_line = " NCCL " in text[:_LONGEST_LINE] and not _FAILURE.search(text[:_LONGEST_LINE])
            if is_debug_line:
                text = _DEBUG_LINE.sub(_cell_before_host, text[:_LONGEST_LINE])
            self._read(text[-_LONGEST_LINE:])
            if self._unfinished:
                self._unfinished.interrupted |= is_debug_line
                self._unfinished.ends_in_space = message.endswith(" ")

    def _read(self, text: str) -> None:
        failing, self._failing = self._failing, None
        # Processes that ran apart all print, so their device lines can run into any other line, or into each other.
        devices = _DEVICE.findall(text)
        for rank, process in devices:
            self._read_device(int(rank), process)
        if row := _ROW.search(text):
            self._note_short_row()
            self._unfinished = _UnfinishedRow(row)
            self._add_cells(self._unfinished, row[5].split())
        elif step := _STEP.search(text):
            self._name = step[1]
            self._bound = {"bound": True, "unbound": False, None: None}[step[2]]
            self._launch = Launch(is_one_run=True)
            self._new_result()
        elif start := _START.search(text):
            self._read_opening(start[1])
        elif header := _HEADER.search(text):
            if self._current_result().rows:
                self._new_result()
            self._has_root = bool(header[1])
            self._columns = _first_half(header[2].split())
        elif bounds := _OUT_OF_BOUNDS.search(text):
            self._current_result().out_of_bounds = int(bounds[1])
        elif average := _AVERAGE.search(text):
            self._note_short_row()
            result = self._current_result()
            result.avg_busbw = float(average[1])
            result.below_own_mark = bool(average[2])
        elif failure := _FAILURE.search(text):
            result = self.results[-1] if self.results else self._new_result()
            if not result.failure:
                result.failure = failure[0][:_LONGEST_FAILURE]
                self._failing = result if failure[1] and not text.endswith(".") else None
        elif failing and not devices:
            rest = _PREFIX.sub("", text, count=1).strip("- ")
            failing.failure = f"{failing.failure} {rest}".strip()[:_LONGEST_FAILURE]
        elif _ELLIPSIS.match(text) and self.results and not self.results[-1].rows:
            self.results[-1].device_list_is_cut = True
        elif self._unfinished:
            self._continue_row(self._unfinished, _PREFIX.sub("", text, count=1))

    def _note_short_row(self) -> None:
        """The last row is over. If it still lacks cells and nothing broke into it, its end was cut off."""
        if self._unfinished and not self._unfinished.interrupted:
            self._current_result().has_short_rows = True
        self._unfinished = None

    def _read_device(self, rank: int, process: str) -> None:
        """A paste may hold only the end of the list. Its one line for rank 71 then shows at least 72 ranks."""
        result = self._current_result()
        result.device_list_is_cut |= rank > result.ranks
        result.ranks = max(result.ranks, rank + 1)
        self._launch.ranks = max(self._launch.ranks, rank + 1)
        if rank == 0 and len(self._launch.rank_0_processes) < MOST_ROWS:
            self._launch.rank_0_processes.add(process)

    def _read_opening(self, benchmark: str | None) -> None:
        """Either opening line, seen again, means that the run before it never finished."""
        result = self._current_result()
        named = benchmark is not None
        if result.rows or result.failure or result.ranks or named in self._openings:
            result = self._new_result()
        self._openings.add(named)
        result.benchmark = benchmark or result.benchmark

    def _continue_row(self, row: _UnfinishedRow, text: str) -> None:
        words = text.split()
        if words and _CELL_PIECE.fullmatch(words[0]) and not row.interrupted:
            self._current_result().folded = True
            between_cells = row.ends_in_space or text[0].isspace()
            if not between_cells or self._has_root is None:  # Only a header tells whether the cells are all there.
                self._unfinished = None
                return
        if all(map(_CELL.fullmatch, words[:4])):
            self._add_cells(row, words)
        else:
            row.interrupted = True

    def _current_result(self) -> BenchmarkResult:
        """The result whose table has not ended yet, or else a new one."""
        if self.results and self.results[-1].avg_busbw is None:
            return self.results[-1]
        return self._new_result()

    def _new_result(self) -> BenchmarkResult:
        self._count_row()
        self._unfinished, self._openings = None, set()
        self.results.append(BenchmarkResult(self._name, self._bound, self._launch))
        return self.results[-1]

    def _add_cells(self, row: _UnfinishedRow, words: list[str]) -> None:
        for word in words:
            if not _CELL.fullmatch(word):  # A timestamp, something that broke in, or the `3.` of a folded number.
                row.interrupted = not _CELL_PIECE.fullmatch(word)
                break
            row.cells.append(word)
        width = len(self._columns)
        # Without a header, an odd number of cells shows that the first one is the root: 9 is the root and 4 + 4.
        # A first cell of -1 can only be the root.
        seems_to_have_root = len(row.cells) % 2 == 1 or row.cells[:1] == ["-1"]
        has_root = seems_to_have_root if self._has_root is None else self._has_root
        cells = row.cells[1:] if has_root else row.cells
        if len(cells) >= 2 * width:
            self._unfinished = None
        if len(cells) == 2 * width:  # A longer row is dropped, and `rows-missing` then reports the loss.
            self._add_row(row.start, cells[:width], cells[width:])

    def _add_row(self, start: re.Match[str], out_of_place: list[str], in_place: list[str]) -> None:
        if not all(re.fullmatch(_NUMBER, cell) for cell in out_of_place[:3] + in_place[:3]):
            return
        self._count_row()
        result = self._current_result()
        if out_of_place[3] != "N/A" or in_place[3] != "N/A":
            result.validated = True
        size, count, data_type, redop, _ = start.groups()
        row = TimingRow(int(size), int(count), data_type, redop, self._timing(out_of_place), self._timing(in_place))
        result.rows.append(row)

    def _timing(self, cells: list[str]) -> Timing:
        time, algbw, busbw, wrong = cells[:4]
        is_count = self._columns[3] == "#wrong" and re.fullmatch(_NUMBER, wrong)
        return Timing(float(time), float(algbw), float(busbw), int(float(wrong)) if is_count else None)

    def _count_row(self) -> None:
        self._rows += 1
        if self._rows > MOST_ROWS:
            cause = f"{self._name} has more than the limit of {MOST_ROWS} rows of results"
            raise InputError("too-many-rows", cause, "split the log, or test fewer sizes")


def _first_half(header: list[str]) -> list[str]:
    """The columns up to where they repeat."""
    names = [name for name in header if name != "timestamp"]
    if names[0] not in names[len(_USUAL_COLUMNS) :]:
        return _USUAL_COLUMNS
    return names[: names.index(names[0], len(_USUAL_COLUMNS))]


def _cell_before_host(debug_line: re.Match[str]) -> str:
    """What stays of a debug line: the row's last cell, which has run into its time or its host's name."""
    before_time, host = debug_line.groups()
    cell = _CELL_BEFORE_HOST.match(host if before_time is None else before_time)
    row_so_far = _PREFIX.sub("", debug_line.string[: debug_line.start()], count=1)
    return cell[0] if cell and row_so_far.strip() else ""
