"""`nemo-numa check`."""

from typing import Annotated

import typer

from nemo_numa._cli import output
from nemo_numa._cli.binding_options import with_binding_options
from nemo_numa._cli.plan import placement_row, print_helper_cpus
from nemo_numa._commands.check.check import CheckResult, check_host
from nemo_numa._processes.signals import stop_signals_raise
from nemo_numa._rank.errors import EXIT_FINDING
from nemo_numa._rank.idsets import format_list
from nemo_numa._rank.placement import RankPlacement

_STYLES = {"bound": "green", "refused": "red", "error": "red"}


@with_binding_options
def check(
    ranks: Annotated[int | None, typer.Option(min=1, max=1024, help="Ranks to try. Default: one per GPU.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on a warning too.")] = False,
    as_json: output.JsonFlag = False,
    *,
    binding: dict[str, str],
) -> None:
    """Will binding work here, for every rank? Tries each in a child process.

    Run it where the job runs: in the same image, with the same resources. Exits with 1 if a rank would be refused.
    In a Slurm batch script with several tasks a node, it tries them through srun, unless --ranks is given.

    \b
    Example:
      nemo-numa check --cpus exclusive
    """
    with stop_signals_raise():
        result = check_host(binding, ranks)
    if as_json:
        output.print_json(result.as_json())
    else:
        _print(result)
    if not result.ok or (strict and result.findings):
        raise typer.Exit(EXIT_FINDING)


def _row(rank: RankPlacement) -> tuple[object, ...]:
    return *placement_row(rank), output.styled(rank.status, _STYLES.get(rank.status, "yellow"))


def _print(result: CheckResult) -> None:
    columns = ["Rank", "GPU", "Node", "CPUs", "Memory", "NICs", "Room", "Result"]
    title = "srun's tasks on this node" if result.launcher == "srun" else ""
    output.print_table(columns, map(_row, result.ranks), title)
    print_helper_cpus(result.ranks)
    if result.rejected_ports:
        output.say()
        output.print_table(["Rejected port", "Reason"], result.rejected_ports.items())
    for finding in result.findings:
        who = f", rank {format_list(finding.local_ranks)}" if finding.local_ranks else ""
        output.say()
        output.say(f"{finding.level} ({finding.code}{who}): {finding.cause}.", _STYLES.get(finding.level, "yellow"))
        output.say(f"  Remedy: {finding.remedy}.")
    output.say()
    output.say("Every rank can start." if result.ok else "The job would be refused.", "bold")
