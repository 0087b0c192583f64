"""Terminal output. Every string is shown as text: none is read as markup or passed on as a control code."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nemo_numa._rank.errors import InputError, NumaError, one_line

SCHEMA = 1
_PIPE_WIDTH = 10_000  # Piped rows are never wrapped, so that grep finds them.

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object instead.")]


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPE_WIDTH
    return Console(file=stream, markup=False, highlight=False, emoji=False, width=width)


def styled(text: str, style: str = "") -> Text:
    return Text(one_line(text), style=style)


def say(text: str = "", style: str = "", *, stderr: bool = False) -> None:
    """Print one line."""
    console(stderr=stderr).print(styled(text, style), soft_wrap=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """Print a table. A cell is `styled` text, or any value; None shows as a dash."""
    out = console()
    if title:
        say(title, "bold")
    table = Table(box=box.SIMPLE_HEAD if out.is_terminal else None, pad_edge=False, show_edge=False)
    for column in columns:
        table.add_column(styled(column), overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    out.print(table)


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    return styled("-" if value is None else str(value))


def print_notices(findings: Iterable[NumaError], warnings: Iterable[NumaError], *, stderr: bool = False) -> None:
    """Print a line for each notice. Findings come last, because readers look at the end first."""
    for warning in warnings:
        say(f"warning: {warning} (code={warning.code})", "yellow", stderr=stderr)
    for finding in findings:
        say(f"finding: {finding} (code={finding.code})", "red", stderr=stderr)


def print_json(result: Mapping[str, object]) -> None:
    print(json.dumps({"schema": SCHEMA, **result}, indent=2, allow_nan=False))


def check_svg_name(svg: str, as_json: bool, inputs: Iterable[str]) -> None:
    """Refuse a place for the picture that something else needs."""
    if svg == "-" and as_json:
        raise InputError("bad-option", "--svg - and --json both need standard output", "give --svg a file name")
    if os.path.exists(svg) and any(os.path.samefile(svg, path) for path in filter(os.path.exists, inputs)):
        raise InputError("bad-option", f"{svg} is read by this command, and would be overwritten", "name another file")
