"""Making one run of the job: starting it, watching its log, and ending it once it has shown enough."""

from __future__ import annotations

import contextlib
import os
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Protocol

from nemo_numa._commands.compare.metrics import WALL_TIME_LINE, Metric
from nemo_numa._commands.compare.remote_jobs import job_left_running, program_names
from nemo_numa._commands.compare.run_logs import NAME_THE_BAR, Run, end_line, read_run
from nemo_numa._commands.compare.sides import Side
from nemo_numa._commands.compare.step_values import StepValues
from nemo_numa._files.outputs import writing
from nemo_numa._logs.log_stream import plain_line
from nemo_numa._notices import some
from nemo_numa._processes.children import ProcessTree, exit_code
from nemo_numa._processes.signals import Stopped
from nemo_numa._rank.errors import InputError, Notice, NumaError, counted

ANOTHER_FOLDER = "give another --log-dir"
DEFAULT_STEP_TIMEOUT = 900.0  # A large job may load and compile for over ten minutes before its first step.

_POLL_SECONDS = 0.1
_BLOCK = 1 << 20


class RunLimits:
    """When compare ends a run. With no limit, a run lasts until the command exits."""

    def __init__(self, metric: Metric, steps: int | None, seconds: float | None, step_timeout: float | None) -> None:
        given = {"--steps": steps, "--seconds": seconds, "--step-timeout": step_timeout}
        for flag, value in given.items():
            if value is not None and not 0 < value < 1e9:
                raise InputError("bad-option", f"{flag} cannot be {value:g}", "give a positive number below a billion")
            if value is not None and metric.is_wall_time:
                cause = f"{flag} needs step times, and the metric is the wall time of a whole run"
                raise InputError("bad-option", cause, "add --metric auto, or another --metric")
        if steps and not (seconds or step_timeout):
            step_timeout = DEFAULT_STEP_TIMEOUT
        self.steps = steps  # Values after the warm-up.
        self.seconds = seconds  # Since the command started.
        self.step_timeout = step_timeout  # The longest wait for the first value, or for the next.
        self.are_set = any(given.values())


class Progress(Protocol):
    """Hears how the runs are going."""

    def run_starts(self, name: str) -> None: ...

    def steps_counted(self, steps: int) -> None: ...

    def warn(self, warning: Notice) -> None: ...


class Runner:
    """Runs one command again and again."""

    def __init__(self, command: Sequence[str], metric: Metric, limits: RunLimits, progress: Progress) -> None:
        self._command = command
        self._limits = limits
        self._progress = progress
        # Every run starts from the same environment, whichever preset `auto` picks after the first run.
        self._environment = {**self._variables_for_live_output(metric), **os.environ}
        self.warnings: dict[str, Notice] = {}  # The first of each code.

    def run(self, name: str, side: Side, metric: Metric, log: Path) -> Run:
        """Even a warm-up run's log is read, so that a command which only submits a job doesn't submit another."""
        self._progress.run_starts(name)
        self._run_command(side, metric, log)
        try:
            return read_run(str(log), side.bound, metric)
        except InputError as error:
            if error.code not in ("on-run-unbound", "no-metric", "empty-file"):
                raise
            # Such a command exits at once, with neither ranks nor steps in its output.
            self._warn_if_job_is_left(log)
            advice = "If the command only submits a job, that job may need cancelling, and the command must wait for it"
            raise InputError(error.code, error.cause, f"{error.remedy}. {advice}") from None

    def _run_command(self, side: Side, metric: Metric, log: Path) -> None:
        """The log gets its name only once the run has succeeded, so that `--on 'on-*.log'` takes no broken run."""
        unfinished = log.with_suffix(".log.unfinished")
        environment = {**self._environment, **side.variables}
        programs: set[str] | None = None  # Those that were running when the run was cut short.
        try:
            with writing(unfinished, ANOTHER_FOLDER), open(unfinished, "ab", buffering=0) as output:
                with ProcessTree() as tree:
                    began = time.perf_counter()
                    job = tree.start(self._command, environment, output)
                    try:
                        wall_time = self._watch(tree, job, began, metric, output, side)
                    finally:
                        if job.returncode is None:
                            programs = program_names(tree.processes())
                self._warn_of_survivors(tree)
                if wall_time is not None:
                    if code := exit_code(job):
                        cause = f"the command exited with {code} with {side.in_words}"
                        raise NumaError("run-failed", cause, f"see its output in {unfinished}")
                    output.write(f"\n{WALL_TIME_LINE}{wall_time:.6f}\n".encode())
        except (NumaError, Stopped):
            self._warn_if_job_is_left(unfinished, programs)
            raise
        if programs is not None and (left := job_left_running(self._command, programs, unfinished)):
            raise NumaError("job-elsewhere", f"{left.cause}, so it starts no other run", left.remedy)
        with writing(log, ANOTHER_FOLDER):
            unfinished.rename(log)

    def _warn_if_job_is_left(self, log: Path, programs: set[str] | None = None) -> None:
        with contextlib.suppress(InputError):  # An unreadable log must not hide the error that ended the run.
            if left := job_left_running(self._command, programs, log):
                self._warn(left)

    def _variables_for_live_output(self, metric: Metric) -> dict[str, str]:
        """Both sides get these, unless the user has set them."""
        variables = {}
        if self._limits.are_set:
            variables["PYTHONUNBUFFERED"] = "1"  # Python would hold back 8 KiB of steps, and lose them at SIGTERM.
        if metric.may_read_bars:
            # Where rich is installed, Lightning uses rich's bar. That bar draws only on a terminal, and is cut to fit.
            variables |= {"TTY_COMPATIBLE": "1", "COLUMNS": "400"}
        return variables

    def _watch(
        self, tree: ProcessTree, job: subprocess.Popen[bytes], began: float, metric: Metric, log: IO[bytes], side: Side
    ) -> float | None:
        """Wait until the command exits, and return its wall time. Returns None if it reaches a limit first."""
        limits = self._limits
        exited_at: list[float] = []

        def note_exit() -> None:  # In a thread, so that the wall time doesn't depend on how often we look.
            job.wait()
            exited_at.append(time.perf_counter())

        waiter = threading.Thread(target=note_exit, daemon=True)
        waiter.start()
        with open(log.name, encoding="utf-8", errors="replace") as reader:
            counter = _StepCounter(reader, metric)
            while True:
                waiter.join(_POLL_SECONDS)
                has_exited = bool(exited_at)
                seconds = time.perf_counter() - began
                tree.reap_orphans()
                if limits.are_set:
                    counter.update(seconds)
                    self._progress.steps_counted(counter.steps)
                if limits.steps and counter.steps >= limits.steps:
                    log.write(end_line(counter.metric, counter.metric.skip + limits.steps).encode())
                    return None
                if has_exited:
                    return exited_at[0] - began
                is_overdue = limits.step_timeout and seconds - counter.last_value_at > limits.step_timeout
                is_out_of_time = limits.seconds and seconds >= limits.seconds
                if is_overdue or (is_out_of_time and not counter.steps):
                    flag = "--step-timeout" if is_overdue else "--seconds"
                    raise counter.too_few_steps(seconds, side, flag)
                if is_out_of_time:
                    log.write(end_line(counter.metric, None).encode())
                    return None

    def _warn_of_survivors(self, tree: ProcessTree) -> None:
        if pids := [process.pid for process in tree.processes()]:
            cause = f"SIGKILL did not end {counted(len(pids), 'process')} of a run (PID {some(map(str, pids))})"
            self._warn(Notice("run-outlived", cause, "end what is left, since it can slow the later runs"))

    def _warn(self, warning: Notice) -> None:
        if warning.code not in self.warnings:
            self.warnings[warning.code] = warning
            self._progress.warn(warning)


class _StepCounter:
    """Counts the values in a growing log. The job writes to a file, because a full pipe would slow the job down."""

    def __init__(self, log: IO[str], metric: Metric) -> None:
        self._log = log
        self._values = StepValues(metric, log.name)
        self._half_line = ""
        self.metric = metric
        self.logged = 0  # Values, including the warm-up.
        self.last_value_at = 0.0
        self.has_doubtful_bar = False  # The log's only steps are in a bar that may be loading.

    @property
    def steps(self) -> int:
        return max(self.logged - self.metric.skip, 0)

    def update(self, now: float) -> None:
        for line in self._new_lines():
            self._values.read(line)
        self.metric, series = self._values.found()
        self.has_doubtful_bar = series.may_precede_training
        if not self.has_doubtful_bar and len(series.values) != self.logged:
            self.logged = len(series.values)
            self.last_value_at = now

    def _new_lines(self) -> Iterator[str]:
        """Stops after a second, so that a job which floods its log is still ended on time."""
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline and (block := self._log.read(_BLOCK)):
            *lines, half_line = (self._half_line + block).split("\n")  # A file in text mode turns \r into \n.
            self._half_line = half_line[-_BLOCK:]
            yield from map(plain_line, lines)

    def too_few_steps(self, seconds: float, side: Side, flag: str) -> NumaError:
        run, log = f"the run with {side.in_words}", self._log.name
        values = counted(self.logged, "value")
        if self.has_doubtful_bar:
            cause = f"after {seconds:.0f} s, {run} had only a progress bar that may not be training"
            return NumaError("no-steps", cause, f"{NAME_THE_BAR}. If {log} shows it loading, raise {flag}")
        if not self.logged:
            cause = f"{run} logged no first step in {seconds:.0f} s, and was ended"
            remedy = f"see in {log} whether the job hung. If it was still starting, raise {flag}"
            return NumaError("no-steps", cause, f"{remedy}. If it has steps, give a --metric that matches them")
        if flag == "--seconds":
            cause = f"{run} logged only {values} in {seconds:.0f} s, and the first {self.metric.skip} are warm-up"
            return NumaError("no-steps", cause, f"raise --seconds, or lower --skip. The output is in {log}")
        cause = f"{run} logged {values}, then none for {seconds - self.last_value_at:.0f} s"
        return NumaError("no-steps", cause, f"see in {log} whether the job hung, or raise {flag}")
