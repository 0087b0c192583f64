"""`nemo-numa audit`: its flags, and its table."""

from typing import Annotated, Any

import typer

from nemo_numa._cli.output import JsonFlag, print_json, print_notices, print_table, styled
from nemo_numa._commands.audit.audit import audit_host
from nemo_numa._files.inputs import MIB
from nemo_numa._rank.errors import EXIT_FINDING
from nemo_numa._rank.idsets import format_list
from nemo_numa._rank.options import OPTIONS

_COLUMNS = (
    "rank",
    "PID",
    "GPU",
    "GPU from",
    "node",
    "CPUs",
    "stray threads",
    "stray workers",
    "policy",
    "private memory",
    "verdict",
)
_STYLES = {"ok": "green", "drift": "red", "unknown": "yellow"}


def audit(
    pids: Annotated[
        list[int] | None, typer.Argument(metavar="[PID...]", help="Ranks or their launcher. By default, every rank.")
    ] = None,
    min_local: Annotated[
        int, typer.Option(min=0, max=100, metavar="PERCENT", help="How much private or pinned memory must be local.")
    ] = 90,
    numa_nodes: Annotated[
        str | None, typer.Option(metavar="VALUE", help=f"Where the ranks belong: {OPTIONS['numa_nodes'].help}.")
    ] = None,
    ranks_per_gpu: Annotated[
        str | None, typer.Option(metavar="N", help="How many ranks share each GPU, for ranks that hold no GPU yet.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Are the running ranks, their threads and their workers still where they belong?

    \b
    Example:
      kubectl exec POD -- nemo-numa audit
    """
    flags = {"numa_nodes": numa_nodes, "ranks_per_gpu": ranks_per_gpu}
    stated = {name: value for name, value in flags.items() if value}
    result = audit_host(pids or [], stated, min_local / 100)
    if as_json:
        print_json(result.as_json())
    else:
        if result.ranks:
            print_table(_COLUMNS, [_row(rank.as_json()) for rank in result.ranks])
        print_notices(result.findings, result.warnings)
    raise typer.Exit(EXIT_FINDING if result.findings else 0)


def _row(rank: dict[str, Any]) -> list[object]:
    stray_threads = stray_workers = None
    if rank["numa_nodes"]:
        strays = [worker for worker in rank["workers"] if worker["stray_threads"]]
        stray_threads = f"{len(rank['stray_threads'])} of {rank['threads']}"
        stray_workers = f"{len(strays)} of {len(rank['workers'])}"
    return [
        rank["rank"],
        rank["pid"],
        ",".join(rank["gpus"]) or None,
        rank["gpu_from"],
        format_list(rank["numa_nodes"]) or None,
        rank["cpus"],
        stray_threads,
        stray_workers,
        rank["policy"],
        rank["memory"] and _amount(rank["memory"]["private"]),
        styled(rank["verdict"], _STYLES[rank["verdict"]]),
    ]


def _amount(memory: dict[str, Any]) -> str:
    size = f"{memory['bytes'] // MIB} MiB"
    if memory["local_share"] is None:
        return size
    return f"{size}, {memory['local_share']:.0%} local"
