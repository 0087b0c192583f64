"""How a command reacts when it is told to stop: by Ctrl-C, by a scheduler's SIGTERM, or by a lost terminal."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

EXIT_INTERRUPTED = 130


class Stopped(SystemExit):
    """A stop signal came. If nothing catches this, the program ends quietly with the code that a shell would show."""


@contextlib.contextmanager
def on_stop_signal(react: Callable[[int], object]) -> Iterator[None]:
    """Within the block a stop signal calls `react` with the exit code that a shell would show for that signal."""
    earlier = {}
    try:
        if threading.current_thread() is threading.main_thread():  # No signal interrupts any other thread.
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) is not signal.SIG_IGN:  # A signal that nohup ignores stays ignored.
                    earlier[number] = signal.signal(number, lambda received, _frame: react(128 + received))
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def stop_signals_raise() -> contextlib.AbstractContextManager[None]:
    """Within the block a stop signal raises Stopped, so that what the block started is cleaned up."""
    return on_stop_signal(_raise_stopped)


@contextlib.contextmanager
def stop_signals_delayed() -> Iterator[None]:
    """A stop signal takes effect only after the block, which protects a short clean-up or a fork."""
    codes: list[int] = []
    with on_stop_signal(codes.append):
        yield
    if codes:
        raise Stopped(codes[0])


def _raise_stopped(code: int) -> None:
    raise Stopped(code)
