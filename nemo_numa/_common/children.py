"""Running a user's command so that an interrupt leaves none of it behind."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from typing import IO

from nemo_numa._rank.errors import InputError

EXIT_INTERRUPTED = 130
_GRACE_SECONDS = 30  # What torchrun allows its own workers.


@contextlib.contextmanager
def stop_signals_interrupt() -> Iterator[None]:
    """Treat a scheduler's SIGTERM and a lost terminal like Ctrl-C. A signal that nohup ignores stays ignored."""
    stops = [stop for stop in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(stop) == signal.SIG_DFL]
    for stop in stops:
        signal.signal(stop, signal.default_int_handler)
    try:
        yield
    finally:
        for stop in stops:
            signal.signal(stop, signal.SIG_DFL)


@contextlib.contextmanager
def started(
    command: Sequence[str], environment: Mapping[str, str], output: IO[bytes] | int
) -> Iterator[subprocess.Popen[bytes]]:
    """The command, in a process group of its own, with stdout and stderr both going to `output`."""
    try:
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT,
            start_new_session=True,
        )  # fmt: skip
    except OSError as error:
        cause = f"cannot start {command[0]}: {error.strerror}"
        raise InputError("cannot-start", cause, "check that it is installed, executable and on PATH") from None
    with process:
        try:
            yield process
        except BaseException:
            _stop(process)
            raise


def exit_code(process: subprocess.Popen[bytes]) -> int:
    """Wait, and give the code as a shell would."""
    code = process.wait()
    return code if code >= 0 else 128 - code


def _stop(process: subprocess.Popen[bytes]) -> None:
    # A second interrupt ends the wait.
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired, KeyboardInterrupt):
        os.killpg(process.pid, signal.SIGTERM)
        process.communicate(timeout=_GRACE_SECONDS)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
