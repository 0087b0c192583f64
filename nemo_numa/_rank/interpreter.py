"""Running one of the programs in `companions` in a new interpreter, from inside a program that may fork at any moment.

A fork would be quicker, but a running program has threads, and its libraries act on every fork.

`subprocess` won't do. It waits for its pipes to close, and a data loader that another thread forks meanwhile would
hold them open for as long as it lives. So we wait for the process itself.
"""

import contextlib
import math
import os
import signal
import site
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass

from .import_path import standard_library_first
from .python_command import is_python

FOLDER = os.path.dirname(__file__)  # Of this package. In a carried task, the folder is inside the zip.

_RUN_COMPANION = (
    "import sys; "
    "sys.path[:] = sys.argv.pop(1).split(':'); "
    "package = sys.modules['_nemo_numa'] = type(sys)('_nemo_numa'); "
    "package.__path__ = [sys.argv.pop(1)]; "
    "__import__('_nemo_numa.companions.' + sys.argv.pop(1), fromlist=['main']).main(*sys.argv[1:])"
)
_PAUSE = 0.002  # Seconds between two looks at the child.
_LONGEST_DEATH = 1  # Seconds. A child that is stuck in a driver may never die, and is then left behind.


@dataclass
class Ending:
    exit_code: int | None  # None if the program ran out of time.
    output: str
    errors: str


def library_path() -> list[str]:
    """The folders that may hold pynvml and py-libnuma. While the hook runs, `sys.path` may still lack the site's."""
    users = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    folders = [*standard_library_first(sys.path), *users, *site.getsitepackages()]
    return [folder for folder in dict.fromkeys(folders) if isinstance(folder, str) and os.path.isabs(folder)]


def run_companion(name: str, *arguments: str, environment: Mapping[str, str], timeout: float = math.inf) -> Ending:
    """Call `main` of that program, and wait for its end. -S keeps the image's start-up hooks, and ours, out of it.

    `timeout` counts from the program's first output, so that a slow start on a busy host is no failure.
    """
    python = sys.executable if is_python(sys.executable or "") else "python3"  # We may be inside another program.
    command = [python, "-S", "-Wignore", "-c", _RUN_COMPANION, ":".join(library_path()), FOLDER, name, *arguments]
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
        pid = os.posix_spawnp(python, command, dict(environment), file_actions=streams)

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
