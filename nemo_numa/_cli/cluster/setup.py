"""`nemo-numa cluster render`, `install` and `uninstall`."""

from pathlib import Path
from typing import Annotated

import typer

from nemo_numa._cli.cluster.options import Yes, carry_out, warn, with_target
from nemo_numa._cli.groups import flag_group
from nemo_numa._cli.output import JsonFlag, print_json, say
from nemo_numa._cluster.connection import ClusterTarget, connect
from nemo_numa._cluster.gpus import AMD, NVIDIA
from nemo_numa._cluster.helm import program as helm
from nemo_numa._cluster.names import DEFAULT_SCHEDULER, Policy, Scheduler
from nemo_numa._cluster.schedulers import PROFILES
from nemo_numa._cluster.settings import Image, InstallSettings, parse_selector, parse_toleration
from nemo_numa._cluster.setup.changes import Changes
from nemo_numa._cluster.setup.install import add_components, add_runtimes
from nemo_numa._cluster.setup.render import render_files
from nemo_numa._cluster.setup.uninstall import plan_uninstall
from nemo_numa._files.outputs import save_in_folder
from nemo_numa._notices import warnings_as_causes
from nemo_numa._rank.errors import InputError

_Text = str | None
_Texts = list[str] | None
_Scheduler = Annotated[Scheduler, typer.Option(help="The name that pods put in schedulerName.")]
_Timeout = Annotated[
    int, typer.Option(min=1, max=86400, metavar="SECONDS", help="The time limit for each Helm command.")
]
_DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would be done.")]


def _settings(
    scheduler: _Scheduler = DEFAULT_SCHEDULER,
    namespace: Annotated[
        _Text, typer.Option(metavar="NAME", help="Default: numa-scheduler, or volcano-system.")
    ] = None,
    policy: Annotated[
        Policy, typer.Option(help="The kubelets' policy, which Volcano's pods must also name.")
    ] = Policy.SINGLE_NUMA_NODE,
    gpu_node_selector: Annotated[
        _Texts,
        typer.Option(
            metavar="KEY=VALUE",
            help=f"The GPU nodes. Default: {NVIDIA.node_label}, or {AMD.node_label} if install finds only AMD GPUs.",
        ),
    ] = None,
    infra_node_selector: Annotated[_Texts, typer.Option(metavar="KEY=VALUE", help="Where the scheduler runs.")] = None,
    infra_toleration: Annotated[
        _Texts, typer.Option(metavar="KEY[=VALUE][:EFFECT]", help="A taint that the scheduler's pod tolerates.")
    ] = None,
    scheduler_image: Annotated[
        _Text, typer.Option(metavar="IMAGE:TAG", help="The scheduler's image, in place of the chart's.")
    ] = None,
    exporter_image: Annotated[
        _Text, typer.Option(metavar="IMAGE:TAG", help="The image of NFD, or of Volcano's resource-exporter.")
    ] = None,
    volcano_gpus: Annotated[
        bool, typer.Option("--volcano-gpus", help="The two images have Volcano's unmerged GPU support.")
    ] = False,
    kubelet_config: Annotated[
        _Text, typer.Option(metavar="PATH", help="The kubelet's file on the GPU nodes, which NFD reads before 1.33.")
    ] = None,
    nfd_chart: Annotated[_Text, typer.Option(metavar="PATH", help="A local copy or mirror of NFD's chart.")] = None,
    scheduler_chart: Annotated[
        _Text, typer.Option(metavar="PATH", help="A local copy or mirror of the scheduler's chart.")
    ] = None,
    chart_version: Annotated[
        _Text,
        typer.Option(
            metavar="VERSION", help="The version of the scheduler's chart. Default: one that suits the cluster."
        ),
    ] = None,
) -> InstallSettings:
    """The flags that `render` and `install` share."""
    return InstallSettings(
        scheduler,
        namespace or PROFILES[scheduler].default_namespace,
        policy,
        parse_selector(gpu_node_selector or [], "--gpu-node-selector"),
        parse_selector(infra_node_selector or [], "--infra-node-selector"),
        tuple(map(parse_toleration, infra_toleration or [])),
        Image.parse(scheduler_image, "--scheduler-image") if scheduler_image else None,
        Image.parse(exporter_image, "--exporter-image") if exporter_image else None,
        volcano_gpus,
        kubelet_config,
        nfd_chart,
        scheduler_chart,
        chart_version,
    )


_with_settings = flag_group("settings", _settings)


@_with_settings
def render(
    folder: Annotated[Path, typer.Argument(help="Where the files go.")] = Path("numa-cluster"),
    kubernetes_version: Annotated[_Text, typer.Option(metavar="1.N", help="Decides the scheduler's version.")] = None,
    *,
    settings: InstallSettings,
    force: Annotated[bool, typer.Option("--force", help="Overwrite files that differ.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write the Helm values and kubelet settings, for GitOps. Needs no cluster.

    \b
    Example:
      nemo-numa cluster render numa-cluster --kubernetes-version 1.33
    """
    rendering = render_files(settings, kubernetes_version)
    paths = list(map(str, save_in_folder(folder, rendering.files, overwrite=force)))
    if as_json:
        print_json({"files": paths, "commands": rendering.commands, **warnings_as_causes(rendering.warnings)})
        return
    for path in paths:
        say(f"wrote {path}")
    say(f"Configure the kubelets; then, in {folder}:")
    for command in rendering.commands:
        say(f"  {command}")
    warn(rendering.warnings)


@with_target
@_with_settings
def install(
    runtime: Annotated[
        _Texts, typer.Option(metavar="[NAMESPACE/]NAME", help="Clone this training runtime for use_numa_scheduler.")
    ] = None,
    runtime_only: Annotated[
        bool, typer.Option("--runtime-only", help="Clone the runtimes and do nothing else.")
    ] = False,
    *,
    settings: InstallSettings,
    reset: Annotated[bool, typer.Option("--reset", help="Drop the earlier installation's flags.")] = False,
    timeout: _Timeout = helm.DEFAULT_TIMEOUT,
    dry_run: _DryRun = False,
    yes: Yes = False,
    target: ClusterTarget,
    as_json: JsonFlag = False,
) -> None:
    """Install or upgrade a NUMA-aware scheduler. Only pods that name that scheduler are affected.

    \b
    Example:
      nemo-numa cluster install --runtime torch-distributed
    """
    if runtime_only and not runtime:
        raise InputError("invalid-option", "--runtime-only names no runtime", "add --runtime NAME")
    cluster = connect(target)
    changes = Changes()
    if not runtime_only:
        add_components(changes, cluster, helm.Helm(cluster, timeout), settings, reset)
    add_runtimes(changes, cluster, settings, runtime or [])
    closing = "Done. Once the pods have started, check with: nemo-numa cluster doctor"
    carry_out(changes, cluster, yes=yes, dry_run=dry_run, as_json=as_json, closing=closing)


@with_target
def uninstall(
    scheduler: _Scheduler = DEFAULT_SCHEDULER,
    timeout: _Timeout = helm.DEFAULT_TIMEOUT,
    dry_run: _DryRun = False,
    yes: Yes = False,
    *,
    target: ClusterTarget,
    as_json: JsonFlag = False,
) -> None:
    """Remove what install made, and nothing else. Refuses while any job still needs it.

    \b
    Example:
      nemo-numa cluster uninstall --scheduler volcano
    """
    cluster = connect(target)
    changes = plan_uninstall(cluster, helm.Helm(cluster, timeout), scheduler)
    closing = f"Done. Pods that name {scheduler.value} will now stay Pending."
    carry_out(changes, cluster, yes=yes, dry_run=dry_run, as_json=as_json, closing=closing)
