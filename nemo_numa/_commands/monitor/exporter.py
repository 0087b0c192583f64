"""Hands the last look to Prometheus: as text, in a file for node_exporter, or over HTTP."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

import prometheus_client
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from nemo_numa._commands.monitor.agent.loop import Agent
from nemo_numa._commands.monitor.look import Look
from nemo_numa._commands.monitor.metrics import metrics_of
from nemo_numa._files.outputs import writing
from nemo_numa._rank.errors import InputError, NumaError


class Exporter(Collector):
    """A scrape is answered from the last look, and never causes one."""

    def __init__(self, look: Look, lifetime: float, agent: Agent | None = None) -> None:
        """A look is served for at most `lifetime` seconds."""
        self._lifetime, self._agent = lifetime, agent
        self._registry = prometheus_client.CollectorRegistry()
        self._registry.register(self)
        self.update(look)

    def update(self, look: Look) -> None:
        self._last = look, time.monotonic()

    def collect(self) -> Iterator[Metric]:
        look, arrival = self._last
        if time.monotonic() - arrival > self._lifetime:  # The loop is stuck, as in a write to a dead file server.
            look = Look(look.time, [NumaError("look-timeout", "the last look is too old", "restart the monitor")])
        return metrics_of(look, self._agent.report() if self._agent else None)

    def text(self) -> str:
        return prometheus_client.generate_latest(self._registry).decode()

    def save(self, path: Path) -> None:
        try:
            if path.exists() and not path.is_file():  # The writer would put a file in the place of /dev/null.
                raise InputError("unwritable-file", f"{path} is not a regular file", "give --textfile a .prom file")
            with writing(path):
                prometheus_client.write_to_textfile(os.path.realpath(path), self._registry)
        except InputError:
            self.remove(path)
            raise

    def remove(self, path: Path) -> None:
        """node_exporter would serve a file that is no longer renewed for ever, as if it were fresh."""
        with contextlib.suppress(OSError):
            if path.is_file():
                path.resolve().unlink()

    def serve(self, host: str, port: int) -> int:
        """Answer scrapes in a thread from now on. Returns the port, which the kernel chooses if `port` is 0."""
        try:
            server, _ = prometheus_client.start_http_server(port, host, self._registry)
        except (OSError, UnicodeError) as error:
            cause = f"cannot listen on port {port} of {host}: {error}"
            raise InputError("cannot-listen", cause, "give --listen a free port, and an address of this host") from None
        return server.server_port
