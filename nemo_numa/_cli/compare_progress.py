"""How far `nemo-numa compare` has come, and how long the rest will take."""

import time

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from nemo_numa._cli.output import console, print_notices, say, styled
from nemo_numa._commands.compare.running import RunLimits
from nemo_numa._rank.errors import Notice


class RunProgress:
    """Within `live`, a terminal gets a bar. Anything else, such as a batch job's log, gets a line for each run."""

    def __init__(self, runs: int, limits: RunLimits) -> None:
        self._runs = runs
        self._limits = limits
        self._start_times: list[float] = []
        self._name = ""
        self._steps = 0
        self.live = Live(console=console(stderr=True), get_renderable=self._bar, transient=True, refresh_per_second=1)

    def run_starts(self, name: str) -> None:
        self._start_times.append(time.monotonic())
        self._name = name
        self._steps = 0
        if self.live.console.is_terminal:
            self.live.refresh()
        else:
            time_left = self._time_left()
            say(f"running {name} ({time_left})" if time_left else f"running {name}", stderr=True)

    def steps_counted(self, steps: int) -> None:
        self._steps = steps

    def warn(self, warning: Notice) -> None:
        """Say it now, since the later runs may take an hour."""
        print_notices((), [warning], stderr=True)

    def _bar(self) -> Table:
        finished = max(len(self._start_times) - 1, 0)
        steps = f"step {self._steps} of {self._limits.steps}" if self._limits.steps else ""
        row = Table.grid(padding=(0, 1))
        row.add_row(
            styled(self._name),
            ProgressBar(total=self._runs, completed=finished, width=16),
            f"{finished / self._runs:.0%}",
            steps,
            self._time_left(),
        )
        return row

    def _time_left(self) -> str:
        """Each run is taken to last as long as the finished runs did. Until one has finished, only --seconds tells."""
        finished = len(self._start_times) - 1
        if finished > 0:
            run_seconds = (self._start_times[-1] - self._start_times[0]) / finished
        elif finished == 0 and self._limits.seconds:
            run_seconds = self._limits.seconds
        else:
            return ""
        rest_of_this_run = max(run_seconds - (time.monotonic() - self._start_times[-1]), 0)
        later_runs = self._runs - finished - 1
        return f"about {_in_words(rest_of_this_run + later_runs * run_seconds)} left"


def _in_words(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    if seconds < 100 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
