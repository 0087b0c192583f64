"""`nemo-numa cluster fit`: say what each node would do with a pod or a claim."""

from collections import Counter
from typing import Annotated

import typer

from nemo_numa._cli.cluster.options import FoundScheduler, warn, with_target
from nemo_numa._cli.output import JsonFlag, print_json, print_table, say, styled
from nemo_numa._cluster.admission.alignment import Verdict
from nemo_numa._cluster.admission.topology_match import Strategy
from nemo_numa._cluster.connection import ClusterTarget
from nemo_numa._cluster.fit.question import Question, answer
from nemo_numa._cluster.fit.report import FitReport
from nemo_numa._cluster.model.quantity import format_amounts
from nemo_numa._rank.errors import EXIT_FINDING, counted

_ROWS = 50
_STYLES = {Verdict.FITS: "green", Verdict.UNCHECKED: "yellow", Verdict.WAITS: "cyan"}


def _show(report: FitReport, every_node: bool) -> None:
    nodes = report.best_first()
    shown = nodes if every_node else nodes[:_ROWS]
    rows = []
    for node in shown:
        verdict = styled(node.verdict.value, _STYLES.get(node.verdict, "red"))
        largest_fit = node.largest_fit and format_amounts(node.largest_fit)
        rows.append((node.name, verdict, node.score, largest_fit, node.reason))
    if report.claims:
        title = f"Devices for {', '.join(report.claims)}"
        print_table(("Node", "Verdict", "Reason"), [(name, verdict, why) for name, verdict, *_, why in rows], title)
    else:
        requests = format_amounts(report.workload.requests) or "nothing"
        setting = f"under {report.scheduler.value}" if report.scheduler else "with devices from DRA"
        title = f"A {report.workload.qos} pod that requests {requests}, {setting}"
        print_table(("Node", "Verdict", "Score", "Largest fit now", "Reason"), rows, title)
    if len(shown) < len(nodes):
        say(f"... and {counted(len(nodes) - len(shown), 'more node')}, which --all shows")
    counts = Counter(node.verdict for node in nodes)
    tally = ", ".join(f"{count} {verdict.value}" for verdict, count in counts.items())
    conclusion = "It would run now" if report.runs_now else "No node would run it now"
    if not report.runs_now and Verdict.UNCHECKED in counts:
        conclusion = "No node is sure to run it now"
    say(f"{conclusion}: {tally}.", "bold")
    warn(report.warnings)


@with_target
def fit(
    pod: Annotated[
        str | None,
        typer.Argument(metavar="[POD]", help="A Pod, TrainJob, claim or claim template file; - for standard input."),
    ] = None,
    gpus: Annotated[int | None, typer.Option(min=0, metavar="N", help="The pod's GPUs, in place of a file.")] = None,
    cpu: Annotated[str | None, typer.Option(metavar="QUANTITY", help="The pod's CPUs, such as 32.")] = None,
    memory: Annotated[str | None, typer.Option(metavar="QUANTITY", help="The pod's memory, such as 256Gi.")] = None,
    saved: Annotated[
        list[str] | None,
        typer.Option("--from", metavar="FILE", help="What kubectl get printed, in place of the cluster. Repeatable."),
    ] = None,
    claim_name: Annotated[
        str | None,
        typer.Option("--claim", metavar="NAME", help="The claim or template to judge, if the file has several."),
    ] = None,
    scheduler: FoundScheduler = None,
    strategy: Annotated[Strategy, typer.Option(help="How numa-scheduler scores nodes.")] = Strategy.MOST_ALLOCATED,
    every_node: Annotated[bool, typer.Option("--all", help=f"Show every node, not just the best {_ROWS}.")] = False,
    *,
    target: ClusterTarget,
    as_json: JsonFlag = False,
) -> None:
    """Say what each node would do with a pod or a claim. Exits 1 if none would run it now.

    \b
    Example:
      nemo-numa cluster fit --gpus 4 --cpu 32 --memory 256Gi
      nemo-numa cluster fit pod.yaml --from nodes.json
      nemo-numa cluster fit claim.yaml
    """
    question = Question(pod, gpus, cpu, memory, scheduler, strategy, claim_name, saved or target)
    report = answer(question)
    if as_json:
        print_json(report.to_json())
    else:
        _show(report, every_node)
    raise typer.Exit(0 if report.runs_now else EXIT_FINDING)
