"""What the cluster commands share: the options that find a cluster, and the question before a change."""

import sys
from collections.abc import Iterable
from typing import Annotated

import typer

from nemo_numa._cli.groups import flag_group
from nemo_numa._cli.output import print_json, print_notices, say
from nemo_numa._cluster.api import DEFAULT_TIMEOUT, ClusterApi
from nemo_numa._cluster.connection import ClusterTarget
from nemo_numa._cluster.names import Scheduler
from nemo_numa._cluster.setup.changes import Changes
from nemo_numa._notices import warnings_as_causes
from nemo_numa._rank.errors import InputError, Notice

_Kubeconfig = Annotated[str | None, typer.Option(metavar="FILE", help="Default: $KUBECONFIG, or ~/.kube/config.")]
_Context = Annotated[str | None, typer.Option(metavar="NAME", help="Default: the kubeconfig's current context.")]
_RequestTimeout = Annotated[
    int, typer.Option(min=1, max=3600, metavar="SECONDS", help="The time limit for each API request.")
]
FoundScheduler = Annotated[Scheduler | None, typer.Option(help="Default: the scheduler that has topology objects.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask first.")]


def _target(
    kubeconfig: _Kubeconfig = None, context: _Context = None, request_timeout: _RequestTimeout = DEFAULT_TIMEOUT
) -> ClusterTarget:
    return ClusterTarget(kubeconfig, context, request_timeout)


with_target = flag_group("target", _target)


def progress(text: str) -> None:
    say(text, "dim", stderr=True)


def warn(warnings: Iterable[Notice]) -> None:
    print_notices((), warnings, stderr=True)


def announce(cluster: ClusterApi, actions: Iterable[str]) -> None:
    """Show the planned actions under the cluster's name, so that the user notices a wrong context."""
    say(f"In context {cluster.context} ({cluster.server}):", "bold", stderr=True)
    for action in actions:
        say(f"  {action}", stderr=True)


def confirm(yes: bool, question: str = "Go ahead?") -> None:
    """Raise `not-confirmed` unless the user answers yes, or gave --yes."""
    if yes:
        return
    print(f"{question} [y/N]: ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.buffer.readline(100) if sys.stdin else b""
    if not (answer.endswith(b"\n") and sys.stdin.isatty()):  # No terminal has echoed the end of the line.
        print(file=sys.stderr)
    if answer.strip().lower() not in (b"y", b"yes"):
        raise InputError("not-confirmed", "nothing was changed", "answer y, or add --yes")


def carry_out(changes: Changes, cluster: ClusterApi, *, yes: bool, dry_run: bool, as_json: bool, closing: str) -> None:
    """Show the changes, ask, make them, and say how it went."""
    if changes.steps:
        announce(cluster, changes.descriptions)
    warn(changes.warnings)
    made = bool(changes.steps) and not dry_run
    if made:
        confirm(yes)
        already_shown = len(changes.warnings)
        changes.check_again()
        for description, action in changes.steps:
            progress(f"... {description}")
            action()
        warn(changes.warnings[already_shown:])

    if as_json:
        warnings = warnings_as_causes(changes.warnings)
        print_json({"context": cluster.context, "changes": changes.descriptions, "made": made, **warnings})
    elif made:
        say(closing)
    elif changes.steps:
        say(f"Nothing was changed in context {cluster.context}.")
    else:
        say(f"Nothing to do in context {cluster.context}.")
