"""`nemo-numa monitor`: its flags, and the loop that looks at the host and passes each look on."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from nemo_numa._cli.monitor_options import Namespaces, Partitions, namespace_names, parse_address, partition_names
from nemo_numa._cli.output import JsonFlag, print_json, print_notices, say
from nemo_numa._commands.monitor import DEFAULT_ADDRESS, STATE_FOLDER
from nemo_numa._commands.monitor.agent.inspection import Scope
from nemo_numa._commands.monitor.agent.loop import Agent
from nemo_numa._commands.monitor.look import LookCollector
from nemo_numa._extras import import_extra
from nemo_numa._notices import notices_json
from nemo_numa._processes.signals import stop_signals_raise
from nemo_numa._rank.errors import EXIT_FINDING, InputError, Notice, NumaError
from nemo_numa._rank.host.containers import sees_host_pids
from nemo_numa._rank.host.tree import Tree

if TYPE_CHECKING:
    from nemo_numa._commands.monitor.exporter import Exporter

_DAY = 86_400
_MEMORY_BUDGET = 1  # Seconds that one look of many may spend on reading memory.


def monitor(
    bind: Annotated[
        bool, typer.Option("--bind", help="Also keep each GPU process on the CPUs beside its GPUs.")
    ] = False,
    partition: Partitions = None,
    namespace: Namespaces = None,
    once: Annotated[bool, typer.Option("--once", help="Look once, print or save the metrics, and end.")] = False,
    textfile: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep the metrics in this .prom file, for node_exporter.")
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help=f"Serve the metrics here. With no other output, {DEFAULT_ADDRESS}."),
    ] = None,
    interval: Annotated[float, typer.Option(metavar="SECONDS", help="The pause between two looks.")] = 120,
    memory_interval: Annotated[
        float, typer.Option(metavar="SECONDS", help="How often each process's memory is read. With 0, never.")
    ] = 900,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="A look that takes longer has failed.")] = 60,
    bind_interval: Annotated[
        float, typer.Option(metavar="SECONDS", help="How often --bind asks the driver for its processes.")
    ] = 2,
    state_folder: Annotated[
        Path, typer.Option(metavar="FOLDER", help="Where --bind keeps the processes' original masks.")
    ] = Path(STATE_FOLDER),
    as_json: JsonFlag = False,
) -> None:
    """Tell Prometheus which GPU processes run beside their GPUs. With --bind, put them there.

    \b
    Example:
      nemo-numa monitor --once
      nemo-numa monitor --bind --partition trial
    """
    _check_seconds("--interval", interval, least=0.01)
    _check_seconds("--timeout", timeout, least=0.01)
    _check_seconds("--memory-interval", memory_interval, least=0)
    _check_seconds("--bind-interval", bind_interval, least=0.01)
    once = once or as_json
    scope = Scope(partition_names(partition), namespace_names(namespace))
    if once and (bind or listen is not None):
        cause = "--once and --json end at once, so --listen would serve nothing, and --bind would undo its bindings"
        raise InputError("usage", cause, "drop --once and --json, or drop --listen and --bind")
    if (partition or namespace) and not bind:
        raise InputError("usage", "--partition and --namespace choose only what is bound", "add --bind, or drop them")
    if listen is None and not (once or textfile):
        listen = DEFAULT_ADDRESS
    address = None if listen is None else parse_address(listen)
    import_extra("prometheus_client", "monitor")
    from nemo_numa._commands.monitor.exporter import Exporter

    _warn_in_container()
    collector = LookCollector(timeout, memory_interval, memory_budget=timeout / 2 if once else _MEMORY_BUDGET)
    agent = Agent(scope, state_folder, bind_interval, timeout, _log_for_agent) if bind else None
    with stop_signals_raise(), agent or contextlib.nullcontext():
        look = collector.collect()
        _print_errors(look.errors)
        exporter = Exporter(look, lifetime=2 * interval + timeout, agent=agent)
        if address:
            host, port = address[0], exporter.serve(*address)
            url = f"http://[{host}]:{port}/metrics" if ":" in host else f"http://{host}:{port}/metrics"
            say(f"Serving {url}. Add that address to Prometheus's scrape targets.", stderr=True)
        if textfile:
            exporter.save(textfile)
            say(f"Wrote {textfile}. Give its folder to node_exporter as --collector.textfile.directory.", stderr=True)
        if not once:
            doing = "binds GPU processes" if bind else "changes no process"
            say(f"The monitor {doing}. To undo all this, stop it.", stderr=True)
            _keep_looking(collector, exporter, textfile, interval, look.errors)

    if as_json:
        samples = [sample for metric in exporter.collect() for sample in metric.samples]
        metrics = [{"name": sample.name, "labels": sample.labels, "value": sample.value} for sample in samples]
        print_json({"ok": not look.errors, "metrics": metrics, "errors": notices_json(look.errors)})
    elif not textfile:
        print(exporter.text(), end="")
    raise typer.Exit(EXIT_FINDING if look.errors else 0)


def _keep_looking(
    collector: LookCollector, exporter: Exporter, textfile: Path | None, interval: float, shown: Sequence[NumaError]
) -> NoReturn:
    """`shown` holds the errors that were last printed. An error that lasts is printed only once."""
    try:
        while True:
            time.sleep(interval)
            look = collector.collect()
            exporter.update(look)
            errors = list(look.errors)
            if textfile:
                try:
                    exporter.save(textfile)
                except InputError as error:
                    errors.append(error)
            if list(map(str, errors)) != list(map(str, shown)):
                _print_errors(errors)
                if not errors:
                    say("The monitor works again.", stderr=True)
            shown = errors
    finally:
        if textfile:
            exporter.remove(textfile)


def _check_seconds(flag: str, seconds: float, least: float) -> None:
    if not least <= seconds <= _DAY:
        raise InputError("usage", f"{flag} is {seconds:g}", f"give between {least:g} and {_DAY} seconds")


def _log_for_agent(line: str) -> None:
    say(f"nemo-numa: agent: {line}", stderr=True)


def _warn_in_container() -> None:
    """Without this warning, a busy host would look like an idle one."""
    if not sees_host_pids(Tree()):
        cause = "the monitor sees only the processes of its own container"
        remedy = "to watch the whole host, run the monitor on the host, or in a pod with hostPID"
        print_notices([], [Notice("container-only", cause, remedy)], stderr=True)


def _print_errors(errors: Sequence[NumaError]) -> None:
    for error in errors:
        say(f"nemo-numa: error: {error} (code={error.code})", stderr=True)
