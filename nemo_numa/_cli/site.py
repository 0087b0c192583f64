"""`nemo-numa site slurm` and `nemo-numa site kubernetes`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from nemo_numa._cli.groups import command_group
from nemo_numa._cli.monitor_options import Namespaces, Partitions, namespace_names, parse_address, partition_names
from nemo_numa._cli.output import JsonFlag, print_json, say
from nemo_numa._commands.monitor import DEFAULT_ADDRESS
from nemo_numa._commands.site import Installation
from nemo_numa._commands.site.kubernetes import PLACEHOLDER_IMAGE, DriverAccess, kubernetes_installation
from nemo_numa._commands.site.slurm import DEFAULT_PROGRAM, slurm_installation
from nemo_numa._files.outputs import save_in_folder
from nemo_numa._rank.errors import InputError

_Folder = Annotated[Path, typer.Argument(help="Where the files go.")]
_WatchOnly = Annotated[bool, typer.Option("--watch-only", help="Only report to Prometheus, and bind nothing.")]
_Force = Annotated[bool, typer.Option("--force", help="Overwrite files that differ.")]


def slurm(
    folder: _Folder,
    watch_only: _WatchOnly = False,
    partition: Partitions = None,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where the metrics are served.")] = DEFAULT_ADDRESS,
    program: Annotated[str, typer.Option(metavar="PATH", help="Where the nodes have nemo-numa.")] = DEFAULT_PROGRAM,
    force: _Force = False,
    as_json: JsonFlag = False,
) -> None:
    """Write the systemd unit of the agent that binds unedited GPU jobs. Installs nothing.

    \b
    Example:
      nemo-numa site slurm numa-site --partition trial
    """
    _refuse_scope_without_binding("--partition", partition, watch_only)
    parse_address(listen)
    installation = slurm_installation(
        folder, program=program, binds=not watch_only, partitions=partition_names(partition), listen=listen
    )
    _write_and_explain(installation, folder, force, as_json)


def kubernetes(
    folder: _Folder,
    watch_only: _WatchOnly = False,
    namespace: Namespaces = None,
    image: Annotated[str, typer.Option(metavar="NAME", help="The agent's image in your registry.")] = PLACEHOLDER_IMAGE,
    driver: Annotated[DriverAccess, typer.Option(help="How the pod reaches the GPU driver.")] = DriverAccess.NVIDIA,
    prometheus_namespace: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Let this namespace read the metrics. Default: none.")
    ] = None,
    force: _Force = False,
    as_json: JsonFlag = False,
) -> None:
    """Write the DaemonSet of the agent that binds unedited GPU pods. Needs no cluster.

    \b
    Example:
      nemo-numa site kubernetes numa-site --image REGISTRY/nemo-numa-monitor --namespace trial
    """
    _refuse_scope_without_binding("--namespace", namespace, watch_only)
    installation = kubernetes_installation(
        folder,
        image=image,
        driver=driver,
        binds=not watch_only,
        namespaces=namespace_names(namespace),
        prometheus_namespaces=namespace_names(prometheus_namespace, "--prometheus-namespace"),
    )
    _write_and_explain(installation, folder, force, as_json)


def _refuse_scope_without_binding(flag: str, names: list[str] | None, watch_only: bool) -> None:
    if names and watch_only:
        raise InputError("usage", f"{flag} chooses what is bound, and --watch-only binds nothing", "drop one of them")


def _write_and_explain(installation: Installation, folder: Path, force: bool, as_json: bool) -> None:
    paths = list(map(str, save_in_folder(folder, installation.files, overwrite=force)))
    if as_json:
        print_json({**asdict(installation), "files": paths})
        return
    for path in paths:
        say(f"wrote {path}")
    for heading, listed in (("To install it:", installation.steps), ("To undo it:", installation.undo)):
        say()
        say(heading, "bold")
        for number, step in enumerate(listed, start=1):
            say(f"{number}. {step.text}")
            for command in step.commands:
                say(f"     {command}")


site = command_group("Write the files that watch and bind a whole cluster.", slurm, kubernetes)
