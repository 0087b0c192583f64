"""Runs a query in a child process, so that the query can't hang, crash or bloat the monitor.

A call into a hung driver can't be interrupted, and neither can a read of the /proc files of a process that is stuck in
that driver. A child can be abandoned, but not a `multiprocessing.Process`: Python waits for those at exit,
so a stuck one would keep the monitor from ending.
"""

import contextlib
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Generic, NoReturn, TypeVar

from nemo_numa._processes.signals import stop_signals_delayed
from nemo_numa._rank.errors import NumaError

Answer = TypeVar("Answer")

CHECK_THE_DRIVER = "check the GPUs with nvidia-smi, and look for processes in state D with ps"
_SECONDS_TO_END = 2


class QueryChild(Generic[Answer]):
    """The child starts with the first `ask`, and answers each `ask` until `end`. Create this in the main thread."""

    def __init__(self, query: Callable[[], Answer]) -> None:
        self.asked_at = 0.0  # When the open question was asked, or 0 if none is open.
        self._query = query
        self._pid: int | None = None
        self._connection: Connection | None = None
        # If SIGCHLD were left ignored, the kernel would free a child's PID for reuse before we have ended the child.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def ask(self, timeout: float) -> Answer | None:
        """None if no answer has come within `timeout` seconds. The next call then waits for that same answer.

        Raises NumaError if the query has failed.
        """
        connection = self._connection or self._start()
        try:
            if not self.asked_at:
                connection.send(None)
                self.asked_at = time.monotonic()
            if not connection.poll(timeout):
                return None
            answer: Answer | NumaError = connection.recv()
        except (EOFError, OSError):
            cause = "the process that looks at the host crashed or was killed"
            raise NumaError("look-failed", cause, "check the GPU driver, and the monitor's memory limit") from None
        self.asked_at = 0
        if isinstance(answer, NumaError):
            raise answer
        return answer

    def end(self) -> bool:
        """Whether the child is gone. A process that is stuck in a driver outlasts even SIGKILL."""
        if self._connection:
            self._connection.close()
            self._connection = None
            self.asked_at = 0
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            deadline = time.monotonic() + _SECONDS_TO_END
            while os.waitpid(self._pid, os.WNOHANG)[0] == 0:
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.01)
            self._pid = None
        return True

    def _start(self) -> Connection:
        if not self.end():  # Stuck children must not pile up.
            cause = "an earlier look at the host is still stuck in the kernel"
            raise NumaError("look-timeout", cause, CHECK_THE_DRIVER)
        try:
            ours, childs = multiprocessing.Pipe()
            with childs, stop_signals_delayed():  # Python ignores what a handler raises during a fork.
                self._pid = os.fork()
                if self._pid == 0:
                    self._serve(childs)
        except OSError as error:
            cause = f"cannot start a process to look at the host: {error.strerror}"
            raise NumaError("look-failed", cause, "raise the monitor's limits on memory and tasks") from None
        self._connection = ours
        return ours

    def _serve(self, connection: Connection) -> NoReturn:
        """The child's whole life. It ends when the parent's end of the connection closes."""
        try:
            # A stuck child must not keep the monitor's port from the next monitor.
            for name in os.listdir("/proc/self/fd"):
                if int(name) > 2 and int(name) != connection.fileno():
                    with contextlib.suppress(OSError):
                        os.close(int(name))
            while True:
                connection.recv()
                connection.send(self._answer_or_error())
        finally:
            os._exit(0)

    def _answer_or_error(self) -> Answer | NumaError:
        try:
            return self._query()
        except NumaError as error:
            return error
        except Exception as error:
            return internal_error("a look at the host", error)


def internal_error(activity: str, error: Exception) -> NumaError:
    return NumaError("internal", f"{activity} failed with {error!r}", "report this as a bug in nemo_numa")
