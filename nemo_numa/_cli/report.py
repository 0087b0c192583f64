"""The arguments and the printed output of `nemo-numa report`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from nemo_numa._cli.output import JsonFlag, print_json, print_notices, print_table, say
from nemo_numa._commands.report.job_report import JobReport
from nemo_numa._commands.report.report import Report
from nemo_numa._notices import some
from nemo_numa._rank.errors import EXIT_FINDING, Notice, counted

_LAYOUTS_SHOWN = 10


def report(
    logs: Annotated[
        list[str] | None, typer.Argument(metavar="LOG...", help="Files or folders. With - or none, standard input.")
    ] = None,
    world: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The job's number of ranks, if its lines don't say.")
    ] = None,
    one_job: Annotated[
        bool, typer.Option("--one-job", help="Take all the logs for one job's, whatever their names and lines say.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Did every rank of this job bind, and which host differs?

    If the logs hold several jobs, each job is judged by itself.

    \b
    Example:
      nemo-numa report logs/*.log
    """
    result = Report(logs or ["-"], world, one_job=one_job)
    if as_json:
        print_json(result.as_json())
    else:
        _show(result)
    raise typer.Exit(EXIT_FINDING if result.failed_jobs else 0)


def _show(result: Report) -> None:
    if len(result.jobs) == 1:
        _show_job(result.jobs[0], result.warnings_of_all)
        return
    for number, job in enumerate(result.jobs, 1):
        say(f"Job {number} of {len(result.jobs)}: {job.name}", "bold underline")
        _show_job(job)
        say()
    print_notices((), result.warnings_of_all)
    failed = len(result.failed_jobs)
    say(f"{len(result.jobs)} jobs: {failed or 'none'} with findings.", "bold red" if failed else "bold green")


def _show_job(job: JobReport, more_warnings: Sequence[Notice] = ()) -> None:
    for layout in job.layouts[:_LAYOUTS_SHOWN]:
        rows = []
        for line in layout.ranks:
            nics = ",".join(line.nics or "-")
            rows.append((line.who.local_rank, line.gpu_pci, line.numa, line.cpus, line.memory, nics, line.status))
        title = f"{counted(len(layout.hosts), 'host')}: {some(layout.hosts)}"
        print_table(("local rank", "GPU", "node", "CPUs", "memory", "NICs", "status"), rows, title)
        say()
    if len(job.layouts) > _LAYOUTS_SHOWN:
        say(f"--json shows {counted(len(job.layouts) - _LAYOUTS_SHOWN, 'more layout')}.")
    print_notices(job.findings, [*job.warnings, *more_warnings])
    if job.gpu_from:
        say(f"{counted(job.by_evidence, 'rank')} placed by evidence, {job.by_guess} by an unconfirmed guess.")
    if job.ranks:
        total = f"{len(job.ranks)} of {counted(job.world, 'rank')}" if job.world else counted(len(job.ranks), "rank")
        statuses = ", ".join(f"{count} {status}" for status, count in sorted(job.statuses.items()))
        restarted = f"; {job.restarted} restarted" if job.restarted else ""
        say(f"{total}: {statuses}{restarted}.", "bold" if job.findings else "bold green")
