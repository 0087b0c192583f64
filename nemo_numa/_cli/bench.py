"""`nemo-numa bench`."""

import os
from typing import Annotated

import typer

from nemo_numa._cli.output import JsonFlag, console, print_json, print_notices, print_table, say
from nemo_numa._commands.bench.bench import Bench, Bencher, Copy, Transfer
from nemo_numa._files.inputs import MIB
from nemo_numa._processes.signals import on_stop_signal
from nemo_numa._rank.errors import EXIT_FINDING

_COPY_COLUMNS = ("CPU node", "memory node", "place", "threads", "copy (GB/s)", "pages on the node")
_TRANSFER_COLUMNS = ("GPU", "address", "from node", "place", "host to device (GB/s)", "launches/s")
_MEASURES = {"copy": "copy bandwidth", "host_to_device": "host-to-device bandwidth", "launches": "kernel-launch rate"}


def bench(
    size: Annotated[
        int,
        typer.Option(min=2, max=1 << 20, metavar="MIB", help="The buffer's size. Keep it well above the CPU caches."),
    ] = 2048,
    rounds: Annotated[
        int, typer.Option(min=1, max=1000, metavar="N", help="Each figure is the median of N rounds.")
    ] = 9,
    threads: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The most threads that copy. Default: one for each CPU.")
    ] = None,
    no_cuda: Annotated[bool, typer.Option("--no-cuda", help="Leave the GPUs alone.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """What does being on the wrong node cost on this host? Run it while the host is idle.

    \b
    Example:
      nemo-numa bench --size 512
    """
    with console(stderr=True).status("", refresh_per_second=1) as status:
        bencher = Bencher(size * MIB, rounds, os.environ, status.update)

        def exit_at_once(code: int) -> None:
            """Unwinding would wait for the copying threads, or unmap the buffer under them."""
            try:
                status.stop()
            finally:
                os._exit(code)

        with on_stop_signal(exit_at_once):
            result = bencher.run(threads, with_cuda=not no_cuda)
    if as_json:
        print_json(result.as_json())
    else:
        _show(result)
    raise typer.Exit(EXIT_FINDING if result.findings else 0)


def _show(result: Bench) -> None:
    print_table(_COPY_COLUMNS, map(_copy_row, result.copies))
    if result.transfers:
        say()
        print_table(_TRANSFER_COLUMNS, map(_transfer_row, result.transfers))
    say()
    print_notices(result.findings, result.warnings)
    if result.one_node:
        say("This host has one NUMA node, so there is nothing to gain from binding.", "bold")
    for key, ratio in result.remote_over_local.items():
        if ratio is not None and not result.findings:
            say(f"Remote {_MEASURES[key]} is {ratio:.0%} of local.", "bold")


def _place(local: bool) -> str:
    return "local" if local else "remote"


def _copy_row(copy: Copy) -> tuple[object, ...]:
    share = None if copy.placed_share is None else f"{copy.placed_share:.0%}"
    return copy.cpu_node, copy.memory_node, _place(copy.local), copy.threads, f"{copy.gb_per_s:.2f}", share


def _transfer_row(transfer: Transfer) -> tuple[object, ...]:
    rates = f"{transfer.gb_per_s:.2f}", f"{transfer.launches_per_s:.0f}"
    return transfer.gpu, transfer.gpu_pci, transfer.cpu_node, _place(transfer.local), *rates
