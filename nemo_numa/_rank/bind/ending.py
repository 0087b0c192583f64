"""Ending a rank that can't be bound with exit status 78, and leaving the cause where its launcher looks for one."""

import json
import os
import signal
import sys
import threading
import time
from typing import NoReturn

from ..errors import EXIT_UNBOUND
from . import log

_TERMINATION_LOG = "/dev/termination-log"


class _Unbound(SystemExit):
    """A SystemExit that ends the process even if it is swallowed, as in a finalizer or by a bare `except`."""

    def __del__(self) -> None:
        # When Python itself exits with this exception, it drops the exception with no Python code running.
        if sys._getframe().f_back is not None:
            _exit_at_once()


def end_before_program(error_line: str) -> NoReturn:
    # torchrun stops the other ranks when one fails, and then crashes on an error file that was left half written.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _leave_cause(error_line)
    _exit_at_once()


def end_program(error_line: str) -> NoReturn:
    """End the program as `sys.exit` does, so that its `finally` blocks and `atexit` functions run.

    That works only in the main thread, and only until that thread has returned. Otherwise the process ends at once.
    """
    _leave_cause(error_line)
    if threading.get_native_id() == os.getpid() and threading.main_thread().is_alive():
        raise _Unbound(EXIT_UNBOUND)
    _exit_at_once()


def _exit_at_once() -> NoReturn:
    """This skips the libraries' exit handlers, which may wait for a driver that hangs."""
    log.flush_streams()
    os._exit(EXIT_UNBOUND)


def _leave_cause(line: str) -> None:
    """Write the error where torchrun and Kubernetes look for the reason that a process has ended."""
    if error_file := os.environ.get("TORCHELASTIC_ERROR_FILE"):
        # torchrun's summary prints py_callstack.
        message = {"message": line, "extraInfo": {"py_callstack": line, "timestamp": str(int(time.time()))}}
        log.write_to(error_file, os.O_CREAT | os.O_TRUNC, json.dumps({"message": message}))
    log.write_to(_TERMINATION_LOG, os.O_APPEND, f"{line}\n")
