"""Takes each look in a new child process. So a monitor that only watches holds no GPU open between its looks."""

from collections.abc import Mapping

from nemo_numa._commands.audit.processes import ProcessKey
from nemo_numa._commands.monitor.look import Look, MemoryReading, MemorySchedule, take_look
from nemo_numa._commands.monitor.query_child import CHECK_THE_DRIVER, QueryChild
from nemo_numa._rank.errors import NumaError
from nemo_numa._rank.host.tree import Tree


class LookCollector:
    def __init__(self, schedule: MemorySchedule, timeout: float) -> None:
        self._timeout = timeout
        self._readings: Mapping[ProcessKey, MemoryReading] = {}
        self._child = QueryChild(lambda: take_look(Tree(), self._readings, schedule))

    def collect(self) -> Look:
        """A look that fails has its error, and no processes."""
        try:
            self._child.ask()
            look = self._child.answer(self._timeout)
        except NumaError as error:
            return Look(errors=[error])
        finally:
            self._child.end()
        if look is None:
            cause = f"a look at the host took more than {self._timeout:g} s"
            return Look(errors=[NumaError("look-timeout", cause, f"{CHECK_THE_DRIVER}; or raise --timeout")])
        self._readings = look.readings
        return look
