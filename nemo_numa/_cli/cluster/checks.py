"""`nemo-numa cluster doctor` and `verify`."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from nemo_numa._cli.cluster import options
from nemo_numa._cli.cluster.options import FoundScheduler, Yes, with_target
from nemo_numa._cli.output import JsonFlag, console, print_json, say, styled
from nemo_numa._cluster.connection import ClusterTarget, connect
from nemo_numa._cluster.doctor.examine import examine
from nemo_numa._cluster.doctor.findings import Diagnosis, Findings, any_failed
from nemo_numa._cluster.verify import run
from nemo_numa._cluster.verify.pods import DEFAULT_IMAGE
from nemo_numa._cluster.verify.workspace import plan_cleanup
from nemo_numa._rank.errors import EXIT_FINDING

_STYLES = {"PASS": "green", "WARN": "yellow", "FAIL": "bold red", "SKIP": "dim"}


def _show(check: str, finding: Diagnosis, *, stderr: bool = False) -> None:
    line = styled(finding.status, _STYLES[finding.status]) + styled(f"  {check:<17} {finding.detail}")
    console(stderr=stderr).print(line, soft_wrap=True)
    if finding.remedy:
        say(f"{'':<24}Remedy: {finding.remedy}", stderr=stderr)


def _finish(findings: Findings, ok: bool, as_json: bool, **facts: object) -> None:
    if as_json:
        checks = [{"check": check, **asdict(finding)} for check, finding in findings.items()]
        print_json({**facts, "ok": ok, "checks": checks})
    raise typer.Exit(0 if ok else EXIT_FINDING)


@with_target
def doctor(
    scheduler: FoundScheduler = None,
    *,
    target: ClusterTarget,
    as_json: JsonFlag = False,
) -> None:
    """Check the installation and the GPU nodes. Changes nothing. Exits 1 if a check fails.

    \b
    Example:
      nemo-numa cluster doctor --context training
    """
    cluster = connect(target)
    examination = examine(cluster, scheduler)
    name, findings = examination.scheduler.value, examination.findings
    if not as_json:
        say(f"{name} in context {cluster.context}", "bold")
        for check, finding in findings.items():
            _show(check, finding)
    _finish(findings, not any_failed(findings), as_json, context=cluster.context, scheduler=name)


@with_target
def verify(
    scheduler: FoundScheduler = None,
    node: Annotated[
        str | None, typer.Option(metavar="NAME", help="The node to test. Default: a GPU node with room.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="The folder for the evidence. Default: a new folder here.")
    ] = None,
    image: Annotated[str, typer.Option(metavar="NAME", help="Any image with python3, 3.10 or later.")] = DEFAULT_IMAGE,
    runtime_class: Annotated[
        str | None, typer.Option(metavar="NAME", help="The RuntimeClass, if GPU pods need one.")
    ] = None,
    timeout: Annotated[
        int, typer.Option(min=1, max=86400, metavar="SECONDS", help="The time limit for all pods together.")
    ] = run.DEFAULT_TIMEOUT,
    cleanup: Annotated[bool, typer.Option("--cleanup", help="Only delete what earlier runs left behind.")] = False,
    yes: Yes = False,
    *,
    target: ClusterTarget,
    as_json: JsonFlag = False,
) -> None:
    """Run small GPU jobs, and check that they are aligned. Exits 1 unless all of them ran and passed.

    \b
    Example:
      nemo-numa cluster verify --out evidence
    """
    cluster = connect(target)
    if cleanup:
        options.carry_out(plan_cleanup(cluster), cluster, yes=yes, dry_run=False, as_json=as_json, closing="Done.")
        return

    def confirm(action: str) -> None:
        options.announce(cluster, [action])
        options.confirm(yes)

    request = run.VerifyRequest(scheduler, node, image, runtime_class, out, timeout)
    result = run.verify(cluster, request, partial(_show, stderr=as_json), options.progress, confirm)
    if not as_json:
        say(f"Result: {result.verdict}. Evidence: {result.folder / 'summary.md'}")
    facts = {"scheduler": result.scheduler.value, "node": result.node, "evidence": str(result.folder)}
    _finish(result.findings, result.verdict == "PASS", as_json, context=cluster.context, **facts)
