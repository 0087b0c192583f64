"""Handles a standard output or error that is full, closed, or a pipe that nobody reads.

The one `except` sits below `sys.stdout`. Around the command it would come too late: typer and rich turn a broken pipe
into exit code 1, which means a finding, and a lost terminal would end a day of `compare` at its next progress line.
"""

import io
import os
import sys
from typing import Any, TextIO

from nemo_numa._rank.errors import InputError


class _Outlet(io.FileIO):
    """A file that drops what it can't write. If that is the result, the first loss is an error."""

    holds_result = False

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if not self.holds_result:
                return len(data)
            self.holds_result = False  # No later flush may fail again.
            cause = f"cannot write to standard output: {error.strerror}"
            raise InputError("unwritable-file", cause, "send it to a terminal, or to a file that has room") from error


def guard_streams() -> None:
    """From now on, a result that can't be written raises InputError. Progress that can't be shown is dropped."""
    if sys.stdout is sys.__stdout__:  # A stream that our caller has redirected is left alone.
        sys.stdout = _guarded(sys.stdout, holds_result=True)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _guarded(sys.stderr, holds_result=False)


def _guarded(stream: TextIO | None, *, holds_result: bool) -> TextIO:
    # A closed stream is None. Writing to a read-only descriptor fails in the same way.
    outlet = _Outlet(stream.fileno() if stream else os.open(os.devnull, os.O_RDONLY), "w", closefd=False)
    outlet.holds_result = holds_result
    encoding = stream.encoding if stream else None
    # Names from a file must print in any locale.
    return io.TextIOWrapper(io.BufferedWriter(outlet), encoding, errors="backslashreplace", line_buffering=True)
