"""Running a user's command or tool, so that it doesn't outlive us, however we end."""

from __future__ import annotations

import contextlib
import ctypes
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from signal import SIGKILL, SIGTERM
from typing import IO, Any

import psutil

from nemo_numa._processes.signals import stop_signals_raise
from nemo_numa._rank.errors import InputError

_PR_SET_CHILD_SUBREAPER = 36
_LINGER_SECONDS = 1  # A `tee` needs a moment to pass on the last lines.
_GRACE_SECONDS = 30  # torchrun allows its own workers the same time between SIGTERM and SIGKILL.
_KILL_SECONDS = 5  # A process that is stuck in a driver outlasts even SIGKILL.
_POLL_SECONDS = 0.05
_LONGEST_LINE = 1 << 20


class ProcessTree:
    """Every process that is started within the `with` block, by us or by our descendants. All end with the block.

    Within the block the kernel makes an orphan our child instead of init's, so even a daemon stays in the tree.
    Use one tree at a time, within `stop_signals_raise`.
    """

    def __enter__(self) -> ProcessTree:
        self._commands: list[subprocess.Popen[bytes]] = []
        self._bystanders = psutil.Process().children()
        self._cleaner: threading.Thread | None = None
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
        return self

    def __exit__(self, *_: object) -> None:
        for command in self._commands:
            if command.stdout:  # mpirun can't end its ranks while it waits to write.
                threading.Thread(target=_discard, args=[command.stdout], daemon=True).start()
        self._end()
        if self._cleaner:  # If the thread outlived the block, it would end the processes that we start next.
            self._cleaner.join(_KILL_SECONDS)
        for command in self._commands:
            command.poll()
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(0))

    def start(
        self, command: Sequence[str], environment: Mapping[str, str], output: IO[Any] | int
    ) -> subprocess.Popen[bytes]:
        """Start a command, with stdout and stderr both going to `output`. Ctrl-C reaches only us, not the command."""
        streams = {"stdout": output, "stderr": subprocess.STDOUT}
        self._commands.append(_start(command, env=environment, start_new_session=True, **streams))
        return self._commands[-1]

    def lines(self, command: subprocess.Popen[bytes]) -> Iterator[str]:
        """The output of the tree's only command, which was started with a pipe."""

        def end_leftovers() -> None:  # They hold the pipe open, so reading ends only once they do.
            command.wait()
            self._end()

        assert command.stdout
        self._cleaner = threading.Thread(target=end_leftovers, daemon=True)
        self._cleaner.start()
        while line := command.stdout.readline(_LONGEST_LINE):
            yield line.decode(errors="replace")

    def processes(self) -> list[psutil.Process]:
        """Right after the block, these are the ones that could not be ended."""
        found = set(psutil.Process().children(recursive=True))
        for bystander in self._bystanders:
            with contextlib.suppress(psutil.NoSuchProcess):
                found -= {bystander, *bystander.children(recursive=True)}
        return sorted(found, key=lambda process: process.pid)

    def reap_orphans(self) -> None:
        """Call this now and then. Until an orphan is reaped, a script that waits for its PID to vanish waits on.

        psutil would read all of /proc each time, which takes CPU time from the job that is being measured.
        """
        have_own_waiter = [process.pid for process in self._commands] + [process.pid for process in self._bystanders]
        with contextlib.suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_pid in have_own_waiter:
                    return
                os.waitpid(ended.si_pid, 0)

    def _end(self) -> None:
        try:
            if all(command.returncode is not None for command in self._commands):
                self._wait(_LINGER_SECONDS)
            _send(SIGTERM, self.processes())
            self._wait(_GRACE_SECONDS)
        finally:  # A second interrupt skips the wait.
            self._wait(_KILL_SECONDS, kill=True)

    def _wait(self, seconds: float, *, kill: bool = False) -> None:
        deadline = time.monotonic() + seconds
        while (left := self.processes()) and time.monotonic() < deadline:
            if kill:  # In every round, since a process may have forked during the last one.
                _send(SIGKILL, left)
            psutil.wait_procs(left, _POLL_SECONDS)


def exit_code(command: subprocess.Popen[bytes]) -> int:
    """Wait for the command, and return its exit code as a shell would show it."""
    code = command.wait()
    return code if code >= 0 else 128 - code


def _start(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, **options)
    except OSError as error:
        cause = f"cannot start {command[0]}: {error.strerror}"
        raise InputError("cannot-start", cause, "check that it is installed, executable and on PATH") from None


def _send(number: int, processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):  # It has ended, or is another user's.
            process.send_signal(number)


def _discard(pipe: IO[bytes]) -> None:
    # pipe.read() is unsafe here: the interpreter aborts if it exits while a thread holds a buffer's lock.
    while os.read(pipe.fileno(), _LONGEST_LINE):
        pass
    pipe.close()


def error_summary(result: subprocess.CompletedProcess[str]) -> str:
    """The end of a tool's standard error, as one line to quote in a message."""
    return " ".join(result.stderr.split())[-600:]


def run_tool(
    command: Sequence[str],
    *,
    environment: Mapping[str, str] | None = None,
    folder: str | None = None,
    timeout: float | None = None,
    show_output: bool = False,
    show_errors: bool = False,
) -> subprocess.CompletedProcess[str]:
    """Run one of the user's tools, such as git, gcloud or Helm, to its end.

    Unlike a job, a tool stays in our session, because the tool may ask for a password at the terminal. What the tool
    leaves in the background, such as an ssh tunnel, keeps running. A stream that is shown goes to our standard error
    as it comes, and is empty in the result. After `timeout` seconds, subprocess.TimeoutExpired is raised.
    """
    our_stderr = 2
    # These are files, because a process in the background would hold a pipe open.
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output,
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as errors,
        stop_signals_raise(),
    ):
        stdout = our_stderr if show_output else output
        stderr = our_stderr if show_errors else errors
        process = _start(command, env=environment, cwd=folder, stdout=stdout, stderr=stderr)
        try:
            code = process.wait(timeout)
        finally:
            _end_tool(process)
        output.seek(0)
        errors.seek(0)
        return subprocess.CompletedProcess(command, code, output.read(), errors.read())


def _end_tool(process: subprocess.Popen[bytes]) -> None:
    """Send SIGTERM first. If Helm is killed outright, it leaves its release pending, which blocks the next install."""
    try:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
    finally:  # A second interrupt skips the wait.
        process.kill()
        process.wait()
