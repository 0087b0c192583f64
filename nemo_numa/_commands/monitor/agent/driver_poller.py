"""Asks the GPU driver often, without ever waiting long for it.

Starting NVML takes far longer than asking it, so one child process keeps NVML open and answers every question.
"""

import time

from nemo_numa._commands.audit.driver import Listing, list_without_timeout
from nemo_numa._commands.audit.gpu_holders import GpuHolders
from nemo_numa._commands.monitor.query_child import CHECK_THE_DRIVER, QueryChild
from nemo_numa._rank.errors import NumaError
from nemo_numa._rank.host.tree import Tree

_PATIENCE = 1  # Seconds for which one round waits. A later round takes an answer that comes after that.


class DriverPoller:
    def __init__(self, timeout: float) -> None:
        """A driver that gives no answer within `timeout` seconds is asked again by a new child."""
        self.errors: list[NumaError] = []  # Why the last list is missing or incomplete.
        self._timeout = timeout
        self._child = QueryChild(lambda: list_without_timeout(Tree()))
        self._holders = GpuHolders(Listing())

    def poll(self) -> GpuHolders | None:
        """None if the driver has failed, or has not answered yet."""
        try:
            listing = self._child.ask(_PATIENCE)
            if listing is None and time.monotonic() - self._child.asked_at > self._timeout:
                cause = f"the GPU driver gave no list of processes within {self._timeout:g} s"
                raise NumaError("driver-timeout", cause, CHECK_THE_DRIVER)
        except NumaError as error:
            self.errors = [error]
            self._child.end()
            return None
        if listing is None:
            return None
        if listing != self._holders.listing:
            self._holders = GpuHolders(listing)
        self.errors = list(self._holders.gaps)
        return self._holders

    def close(self) -> None:
        self._child.end()
