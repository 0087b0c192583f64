"""`nemo-numa plan`."""

import os
from collections.abc import Iterable
from itertools import groupby
from typing import Annotated

import typer
from rich.text import Text

from nemo_numa._cli.binding_options import with_binding_options
from nemo_numa._cli.output import JsonFlag, check_svg_name, print_json, print_notices, print_table, say, styled
from nemo_numa._commands.plan.picture import draw
from nemo_numa._commands.plan.plan import Plan, priority_label, summary
from nemo_numa._commands.plan.request import Request, answer
from nemo_numa._files.outputs import save_text
from nemo_numa._rank.errors import counted
from nemo_numa._rank.idsets import format_list
from nemo_numa._rank.placement import RankPlacement, size_label

_TOPOLOGY_HELP = (
    "Plan the machine in a capture, a sysfs or KFD directory or tarball, hwloc XML, NCCL XML or the output of "
    "`nvidia-smi topo -m`. - reads standard input."
)


@with_binding_options
def plan(
    topology: Annotated[str | None, typer.Option(metavar="FILE", help=_TOPOLOGY_HELP)] = None,
    ranks: Annotated[int | None, typer.Option(metavar="N", help="Ranks on the host. Default: one per GPU.")] = None,
    visible_devices: Annotated[
        str | None, typer.Option(metavar="LIST", help="What if only these GPUs were visible, such as 4,5?")
    ] = None,
    allowed_cpus: Annotated[
        str | None, typer.Option(metavar="LIST", help="What if the job's cpuset were this, such as 0-15,64-79?")
    ] = None,
    svg: Annotated[
        str | None, typer.Option(metavar="OUT", help="Also draw the plan. - prints only the picture.")
    ] = None,
    as_json: JsonFlag = False,
    *,
    binding: dict[str, str],
) -> None:
    """Show the CPUs, memory and NICs that each rank would get, here or on another machine.

    \b
    Examples:
      nemo-numa plan --cpus exclusive
      nemo-numa plan --topology host.json --nic spread --svg plan.svg
      nvidia-smi topo -m | nemo-numa plan --topology -
    """
    if svg is not None:
        check_svg_name(svg, as_json, [topology] if topology else [])
    result, source = answer(Request(topology, binding, ranks, visible_devices, allowed_cpus), os.environ)
    if svg is not None:
        save_text(svg, draw(result))
    if as_json:
        print_json({"source": source, **result.as_json()})
    elif svg != "-":
        _print_plan(result, source)


def _print_plan(result: Plan, source: str) -> None:
    title = f"{counted(len(result.ranks), 'rank')} on {summary(result.machine)} ({source})"
    print_table(("rank", "GPU", "node", "CPUs", "memory", "NICs", "room"), map(placement_row, result.ranks), title)
    print_helper_cpus(result.ranks)
    if result.machine.priority and result.settings.cpus == "priority":
        say()
        say(f"This host has {priority_label(result.machine.priority)}.")
    exports = [(rank.local_rank, f"{name}={value}") for rank in result.ranks for name, value in rank.exports]
    if exports:
        say()
        print_table(("rank", "export"), exports)
    if result.rejected_ports:
        say()
        print_table(("rejected port", "reason"), result.rejected_ports.items())
    if result.warnings:
        say()
    print_notices((), result.warnings)


def print_helper_cpus(placements: Iterable[RankPlacement]) -> None:
    """A table of its own, because few jobs need it and the ranks of a node mostly share one list."""
    ranks_by_cpus: dict[str, list[int]] = {}
    for rank in placements:
        if rank.helper_cpus:
            ranks_by_cpus.setdefault(format_list(rank.helper_cpus), []).append(rank.local_rank)
    if ranks_by_cpus:
        say()
        print_table(("ranks", "helpers' CPUs"), [(format_list(ranks), cpus) for cpus, ranks in ranks_by_cpus.items()])


def placement_row(rank: RankPlacement) -> tuple[object, ...]:
    gpus = rank.gpu_addresses or [f"cuda:{index}" for index in rank.gpu_indices]
    cpus = format_list(rank.cpus or ())
    memory = None if rank.status == "refused" else str(rank.memory)
    room = rank.room and size_label(rank.room)
    cells = (",".join(gpus), format_list(rank.nodes), cpus, memory, _nics_by_distance(rank), room)
    return rank.local_rank, *(cell or None for cell in cells)


def _nics_by_distance(rank: RankPlacement) -> Text | None:
    groups = []
    for distance, nics in groupby(rank.nics, key=lambda nic: nic.distance):
        labels = ", ".join(nic.label for nic in nics)
        groups.append(styled(f"{labels} ({distance})", "red" if distance == "SYS" else ""))
    return Text(", ").join(groups) if groups else None
