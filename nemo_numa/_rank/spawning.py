"""Running a companion program to its end, from inside a program that may fork at any moment.

`subprocess` won't do. It waits for its pipes to close, and a data loader that another thread forks meanwhile would
hold them open for as long as it lives. So we wait for the process itself.
"""

import contextlib
import math
import os
import signal
import time
from collections.abc import Mapping
from dataclasses import dataclass

_PAUSE = 0.002  # Seconds between two looks at the child.
_LONGEST_DEATH = 1  # Seconds. A child that is stuck in a driver may never die, and is then left behind.


@dataclass
class Ending:
    exit_code: int | None  # None if the program ran out of time.
    output: str
    errors: str


def run_to_end(command: list[str], environment: Mapping[str, str], timeout: float = math.inf) -> Ending:
    """`timeout` counts from the program's first output, so that a slow start on a busy host is no failure."""
    with contextlib.ExitStack() as cleanup:
        pipes = [os.pipe(), os.pipe()]
        for read_end, write_end in pipes:
            cleanup.callback(os.close, read_end)
            cleanup.callback(os.close, write_end)
            os.set_blocking(read_end, False)
        streams = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDWR, 0),
            (os.POSIX_SPAWN_DUP2, pipes[0][1], 1),
            (os.POSIX_SPAWN_DUP2, pipes[1][1], 2),
        ]
        pid = os.posix_spawnp(command[0], command, dict(environment), file_actions=streams)

        exit_code, deadline, output, errors = None, math.inf, b"", b""
        try:
            while exit_code is None and time.monotonic() < deadline:
                time.sleep(_PAUSE)
                exit_code = _exit_code_of(pid)
                output += _waiting_in(pipes[0][0])
                errors += _waiting_in(pipes[1][0])
                if output or errors:
                    deadline = min(deadline, time.monotonic() + timeout)
        finally:
            if exit_code is None:
                _kill(pid)
        return Ending(exit_code, output.decode(errors="replace"), errors.decode(errors="replace"))


def _waiting_in(pipe: int) -> bytes:
    try:
        return os.read(pipe, 1 << 20)
    except BlockingIOError:
        return b""


def _exit_code_of(pid: int) -> int | None:
    try:
        ended, status = os.waitpid(pid, os.WNOHANG)
    except ChildProcessError:  # The program ignores SIGCHLD, or has reaped our child itself.
        return 0
    return os.waitstatus_to_exitcode(status) if ended else None


def _kill(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    deadline = time.monotonic() + _LONGEST_DEATH
    while _exit_code_of(pid) is None and time.monotonic() < deadline:
        time.sleep(_PAUSE)
