"""Reads the JSON file that nccl-tests writes with -J."""

import json
import os
import re
from typing import Any

from nemo_numa._commands.nccl_test.results import BenchmarkResult, Timing, TimingRow
from nemo_numa._files.inputs import MIB
from nemo_numa._rank.errors import InputError

_LIMIT = 16 * MIB
# As nccl-tests wrote it, or as jq lays it out. A prefix such as [1,0]<stdout> opens no list.
_OPENING = re.compile(r'\s*(?:\[\s*$|(?:\[\s*)?\{\s*(?:$|"))')
_NEXT_DOCUMENT = re.compile(r'(?:\[\s*)?\{\s*(?:$|")')
_REMEDY = "give the file as nccl-tests wrote it, or the text log"


class JsonResults:
    """Feed it a log's lines. It keeps them from the first line that opens a JSON object or a list of objects."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lines: list[str] = []
        self._length = 0

    def feed(self, line: str) -> None:
        if (self._lines or _OPENING.match(line)) and self._length <= _LIMIT:
            self._lines.append(line)
            self._length += len(line)

    def results(self) -> list[BenchmarkResult]:
        if not any('"nccl_version"' in line for line in self._lines):
            return []
        if self._length > _LIMIT:
            raise InputError("file-too-large", f"{self._name} is over the limit of {_LIMIT // MIB} MiB", _REMEDY)
        # JSON needs no line breaks, and a terminal may have put one in the middle of a word.
        text = "".join(self._lines)
        results: list[BenchmarkResult] = []
        end = 0
        while start := _NEXT_DOCUMENT.search(text, end):  # `cat` may have joined several files.
            try:
                value, end = json.JSONDecoder().raw_decode(text, start.start())
            except (ValueError, RecursionError):  # The file is written as the run goes, so a crash leaves it open.
                return [*results, BenchmarkResult(self._name)]
            try:
                results += map(_result, value if isinstance(value, list) else [value])  # `jq -s` makes a list.
            except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
                problem = f"the key {error} is missing" if isinstance(error, KeyError) else str(error)
                cause = f"{self._name} is not laid out as the JSON of nccl-tests ({problem[:80]})"
                raise InputError("no-results", cause, _REMEDY) from None
        return results


def _rank_count(config: Any) -> int:
    """`devices` lists only each process's first GPU. So 2 entries with `-g 8`, ranks 0 and 8, stand for 16 ranks."""
    devices = config.get("devices", ())
    gpus_per_process = int(config.get("ngpus", 1)) * int(config.get("nthreads", 1))
    lists_every_gpu = any(int(device.get("rank", 0)) % gpus_per_process for device in devices)
    return len(devices) if lists_every_gpu else len(devices) * gpus_per_process


def _result(document: Any) -> BenchmarkResult:
    result = BenchmarkResult(os.path.basename(document["args"][0]))
    result.ranks = _rank_count(document.get("config", {}))
    for row in document.get("results", ()):
        # A replayed trace has only the in-place half.
        halves = _timing(row["out_of_place"] or row["in_place"]), _timing(row["in_place"])
        result.rows.append(TimingRow(int(row["size"]), int(row["count"]), str(row["type"]), str(row["redop"]), *halves))
        result.validated |= any(half.wrong is not None for half in halves)
    if bounds := document.get("out_of_bounds"):
        result.out_of_bounds = int(bounds["count"])
    for word in ("bandwidth", "bandwidith"):  # The first releases with -J spell it so.
        if average := document.get(f"average_bus_{word}"):
            result.avg_busbw = _finite(average[word])
            result.below_own_mark = average["okay"] in ("false", False)
    return result


def _timing(half: Any) -> Timing:
    time = half["cpu_time"] if "cpu_time" in half else half["time"]
    wrong = None if half["nwrong"] is None else int(half["nwrong"])
    return Timing(_finite(time), _finite(half["alg_bw"]), _finite(half["bus_bw"]), wrong)


def _finite(value: Any) -> float:
    if not 0 <= float(value) < 1e100:
        raise ValueError(f"{value} is no measurement")
    return float(value)
