"""The text that nccl-tests prints, in its old and new layouts, with whatever got mixed into it."""

from __future__ import annotations

import re

from nemo_numa._common.log_stream import messages
from nemo_numa._nccl_test.results import Result, Row, Timing
from nemo_numa._rank.errors import InputError

MOST_ROWS = 200_000
STEP_LINE = "nccl-test run "  # Starts the line by which our own output names each run.

_LONGEST = 1024
_NUMBER = r"-?\d{1,20}(?:\.\d{1,20})?(?:e[-+]?\d\d?)?"
_CELL = re.compile(f"{_NUMBER}|N/A|-?nan|-?inf")
_MPI_TAG = re.compile(r"\[[^\]\s]{1,80}\]<std(?:out|err)>:")  # It also lands inside a row that is flushed in parts.
# The prefixes of kubectl, srun and the container runtime.
_PREFIX = re.compile(r"(?:\s*(?:\[[^\]]*\]:?|\d+:(?=\s)|\d{4}-\d\d-\d\dT\S+(?: std(?:out|err) [FP])?))*")
# NCCL's own lines start HOST:PID:TID, or a time in brackets, straight after a row's last finished cell.
_DEBUG_LINE = re.compile(r"(?<!\S)(?:(\S*)\[\d{4}-[^\]]*\] )?(\S*):\d+:\d+ \[-?\d+\] (?:\S+ )?NCCL [A-Z]+.*")
_CELL_BEFORE_HOST = re.compile(r"-1|N/A|0|[1-9]\d*")
_TYPES = r"u?int\d{0,2}|char|half|b?float\d{0,2}|double|fp?8\w{0,8}"
_ROW = re.compile(rf"(?<![^\s:\]|>])(\d{{1,20}})\s+(\d{{1,20}})\s+({_TYPES})(?:\s+([a-z]+\b))?(?!\S)(.*)")
_STEP = re.compile(rf"{STEP_LINE}\d+/\d+: (.+?)(?: \((un)?bound\))?\s*$")
_START = re.compile(r"#\s*(?:Collective test starting:\s*(\S+)|nThread\s)")
_DEVICE = re.compile(r"#\s*Rank\s+\d+\s.*\bPid\s")
_HEADER = re.compile(r"\bsize\s+count\s+type\s+(?:redop\s+)?(root\s+)?((?:cpu)?time\s+algbw\s+busbw\s.*)")
_OUT_OF_BOUNDS = re.compile(r"Out\s+of\s+bounds\s+values\s*:\s*(\d{1,20})")
_AVERAGE = re.compile(rf"Avg\s+bus\s+bandwidth\s*:\s*({_NUMBER})(?![\w.,])\s*(FAILED)?")
_FAILURE = re.compile(r"Test (?:NCCL|CUDA|HIP) failure.*|Test timeout.*|mpirun (?:noticed|detected) that.*")
_USUAL_COLUMNS = ["time", "algbw", "busbw", "#wrong"]


class OutputParser:
    """Feed it lines; `results` has one entry for each table."""

    def __init__(self, name: str, bound: bool | None = None) -> None:
        self.results: list[Result] = []
        self._name, self._bound = name, bound
        self._rows = 0
        self._columns = _USUAL_COLUMNS  # Of the out-of-place half. The in-place half repeats them.
        self._has_root: bool | None = None
        self._openings: set[bool] = set()  # Of the current result: the line with its name, and the one without.
        self._unfinished: tuple[re.Match[str], list[str]] | None = None

    def feed(self, line: str) -> None:
        for message in messages(line):
            text = _MPI_TAG.sub("", message).rstrip()
            # A long line is a debug line, whose start may end a row, or junk, whose end may start one.
            if " NCCL " in text[:_LONGEST] and not _FAILURE.search(text[:_LONGEST]):
                text = _DEBUG_LINE.sub(_cell_before_host, text[:_LONGEST])
            self._read(text[-_LONGEST:])

    def _read(self, text: str) -> None:
        if row := _ROW.search(text):
            self._unfinished = (row, [])
            self._add_cells(row[5].split())
        elif step := _STEP.search(text):
            self._name, self._bound = step[1], None if step[0].rstrip().endswith(step[1]) else not step[2]
            self._begin()
        elif start := _START.search(text):
            # Either opening line, seen again, means that the run before it never finished.
            result = self._open()
            if result.rows or result.failure or result.ranks or bool(start[1]) in self._openings:
                result = self._begin()
            self._openings.add(bool(start[1]))
            result.benchmark = start[1] or result.benchmark
        elif _DEVICE.search(text):
            self._open().ranks += 1
        elif header := _HEADER.search(text):
            if self._open().rows:
                self._begin()
            names = [name for name in header[2].split() if name != "timestamp"]
            again = names.index(names[0], 1) if names[0] in names[1:] else 0
            self._columns, self._has_root = names[:again] if again >= 4 else _USUAL_COLUMNS, bool(header[1])
        elif bounds := _OUT_OF_BOUNDS.search(text):
            self._open().out_of_bounds = int(bounds[1])
        elif average := _AVERAGE.search(text):
            result = self._open()
            result.avg_busbw, result.below_own_mark = float(average[1]), bool(average[2])
        elif failure := _FAILURE.search(text):
            result = self.results[-1] if self.results else self._begin()
            result.failure = result.failure or failure[0][:300]
        elif self._unfinished:
            cells = _PREFIX.sub("", text, count=1).split()
            if all(map(_CELL.fullmatch, cells[:4])):
                self._add_cells(cells)

    def _open(self) -> Result:
        return self.results[-1] if self.results and self.results[-1].avg_busbw is None else self._begin()

    def _begin(self) -> Result:
        self._count_row()
        self._unfinished, self._openings = None, set()
        self.results.append(Result(self._name, self._bound))
        return self.results[-1]

    def _add_cells(self, words: list[str]) -> None:
        assert self._unfinished
        start, cells = self._unfinished
        for word in words:
            if not _CELL.fullmatch(word):  # A timestamp, or something that broke in.
                break
            cells.append(word)
        width = len(self._columns)
        # Without a header, a root shows as the odd cell out.
        root = len(cells) % 2 if self._has_root is None else int(self._has_root)
        if len(cells) < root + 2 * width:
            return
        self._unfinished = None
        halves = cells[root : root + width], cells[root + width :]
        if len(cells) > root + 2 * width or not all(
            re.fullmatch(_NUMBER, cell) for half in halves for cell in half[:3]
        ):
            return  # The check against the log's own average reports the loss.
        self._count_row()
        result = self._open()
        result.validated = result.validated or any(half[3] != "N/A" for half in halves)
        out_of_place, in_place = (self._timing(half) for half in halves)
        result.rows.append(Row(int(start[1]), int(start[2]), start[3], start[4], out_of_place, in_place))

    def _timing(self, cells: list[str]) -> Timing:
        counted = self._columns[3] == "#wrong" and re.fullmatch(_NUMBER, cells[3])
        wrong = int(float(cells[3])) if counted else None
        return Timing(float(cells[0]), float(cells[1]), float(cells[2]), wrong)

    def _count_row(self) -> None:
        self._rows += 1
        if self._rows > MOST_ROWS:
            cause = f"{self._name} has more than the limit of {MOST_ROWS} rows of results"
            raise InputError("too-many-rows", cause, "split the log, or test fewer sizes")


def _cell_before_host(debug_line: re.Match[str]) -> str:
    cell = _CELL_BEFORE_HOST.match(debug_line[2] if debug_line[1] is None else debug_line[1])
    starts_line = not _PREFIX.sub("", debug_line.string[: debug_line.start()], count=1).strip()
    return cell[0] if cell and not starts_line else ""
