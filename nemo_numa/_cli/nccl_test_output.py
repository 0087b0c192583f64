"""What `nemo-numa nccl-test` prints."""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import asdict

from nemo_numa._cli.output import print_json, print_notices, print_table, say
from nemo_numa._commands.nccl_test.commands import BenchmarkRun
from nemo_numa._commands.nccl_test.results import BenchmarkResult
from nemo_numa._commands.nccl_test.runner import FabricReport
from nemo_numa._commands.nccl_test.stacks import Stack
from nemo_numa._rank.errors import one_line

_LONGEST_WORD = 2000


def echo(line: str, *, stderr: bool) -> None:
    print(one_line(line.expandtabs()), file=sys.stderr if stderr else sys.stdout, flush=True)


def show_stacks(stacks: Sequence[Stack], as_json: bool) -> None:
    if as_json:
        print_json({"stacks": [{**asdict(stack), "settings": stack.settings} for stack in stacks]})
    else:
        print("\n".join(stack.flags for stack in stacks))


def step_json(step: BenchmarkRun, *, whole: bool) -> dict[str, object]:
    return {"benchmark": step.benchmark, "bound": step.bound, "command": _command(step, whole)}


def show_steps(stack: Stack, steps: Sequence[BenchmarkRun], *, whole: bool, stderr: bool) -> None:
    echo(f"stack: {stack.flags}", stderr=stderr)
    for number, step in enumerate(steps, 1):
        echo(f"benchmark {number}/{len(steps)} ({step.benchmark}):", stderr=stderr)
        echo(f"command: {' '.join(map(_quoted, _command(step, whole)))}", stderr=stderr)
    if shown := steps[0].variables.shown:
        entries = [name if value is None else f"{name}={value}" for name, value in shown.items()]
        echo(f"passed by name: {' '.join(map(_quoted, entries))}", stderr=stderr)


def show_outcome(outcome: FabricReport, *, with_rows: bool) -> None:
    """A run's rows have just gone by in its output, so rows are shown only for a saved log."""
    if with_rows:
        for result in outcome.results:
            _show_rows(result)
    for comparison in outcome.comparisons:
        say()
        rows = [(size, f"{unbound:.2f}", f"{bound:.2f}") for size, unbound, bound in comparison.by_size()]
        print_table(("bytes", "unbound busbw", "bound busbw"), rows, comparison.benchmark)
        say(f"Result: {comparison.ratio.sentence()}.", "bold")
    if outcome.results:
        say()
        columns = ("benchmark", "ranks", "average busbw (GB/s)", "peak busbw", "wrong values")
        print_table(columns, map(_totals, outcome.results))
    print_notices(outcome.findings, outcome.warnings)
    if outcome.results:
        say("Failed." if outcome.exit_code else "Passed.", "bold red" if outcome.exit_code else "bold green")


def _show_rows(result: BenchmarkResult) -> None:
    rows = []
    for row in result.rows:
        figures = (row.out_of_place.time_us, row.out_of_place.busbw, row.in_place.time_us, row.in_place.busbw)
        rows.append([row.size, row.type, *(f"{figure:.2f}" for figure in figures)])
    print_table(("bytes", "type", "time (us)", "busbw", "in-place time", "in-place busbw"), rows, result.label)


def _totals(result: BenchmarkResult) -> tuple[object, ...]:
    wrong = result.wrong if result.validated or result.wrong else None
    ranks = f"at least {result.ranks}" if result.ranks and result.device_list_is_cut else result.ranks
    return result.label, ranks or None, result.avg_busbw, result.peak_busbw, wrong


def _command(step: BenchmarkRun, whole: bool) -> list[str]:
    """The packed runtime is printed only in a dry run, whose command is there to be pasted."""
    if whole or not step.bound:
        return step.command
    return [word if len(word) < _LONGEST_WORD else f"<{len(word)} bytes: see --dry-run>" for word in step.command]


def _quoted(word: str) -> str:
    """Control characters go in bash's $'...', which keeps the command on one line and out of the terminal's way."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = ""
    for byte in word.encode(errors="surrogateescape"):
        is_plain = 32 <= byte < 127 and byte not in b"'\\"
        escaped += chr(byte) if is_plain else f"\\x{byte:02x}"
    return f"$'{escaped}'"
