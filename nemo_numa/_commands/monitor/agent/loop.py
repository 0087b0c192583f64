"""Runs the agent's rounds in a thread, so that neither a slow look for the metrics nor a scrape delays a binding."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from nemo_numa._commands.monitor.agent.binder import Binder, RoundReport
from nemo_numa._commands.monitor.agent.driver_poller import DriverPoller
from nemo_numa._commands.monitor.agent.inspection import Scope
from nemo_numa._commands.monitor.agent.starvation import kernel_counts_waits
from nemo_numa._commands.monitor.agent.state_file import StateFile
from nemo_numa._commands.monitor.query_child import internal_error
from nemo_numa._processes.signals import stop_signals_delayed
from nemo_numa._rank.errors import InputError, NumaError


class Agent:
    """Binds within a `with` block, and undoes its bindings when the block ends."""

    def __init__(
        self, scope: Scope, state_folder: Path, interval: float, timeout: float, log: Callable[[str], None]
    ) -> None:
        if not kernel_counts_waits():
            cause = "this kernel has no /proc/PID/schedstat, so the agent could not tell if it starves a job"
            raise InputError("no-schedstat", cause, "use a kernel with CONFIG_SCHED_INFO, or leave --bind out")
        self._interval, self._timeout, self._log = interval, timeout, log
        self._binder = Binder(scope, StateFile(state_folder), DriverPoller(timeout), log)
        self._report = RoundReport()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        with stop_signals_delayed():  # A second Ctrl-C must not leave half of the bindings in place.
            self._thread.join()

    def report(self) -> RoundReport:
        """The last round's report, unless that is too old to be believed."""
        if time.monotonic() - self._report.time > self._interval + self._timeout:
            return RoundReport(errors=(NumaError("look-timeout", "the agent is stuck", "restart the monitor"),))
        return self._report

    def _run(self) -> None:
        next_round = time.monotonic()
        while not self._stop.wait(max(next_round - time.monotonic(), 0)):
            next_round = time.monotonic() + self._interval
            try:
                report = self._binder.run_round()
            except Exception as error:  # The next round may work, and the bindings must still be undone at the end.
                report = RoundReport(errors=(internal_error("a round of the agent", error),))
            shown = set(map(str, self._report.errors))
            for problem in report.errors:
                if str(problem) not in shown:
                    self._log(f"error: {problem} (code={problem.code})")
            self._report = report
        self._binder.undo_all()
