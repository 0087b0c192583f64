"""`nemo-numa cluster`: the group of Kubernetes commands."""

import typer

from nemo_numa._cli.cluster import checks, claim, fit, images, lab, setup

_HELP = """Get NUMA-aligned pods from Kubernetes.

\b
Example:
  nemo-numa cluster fit --gpus 4 --cpu 32 --memory 256Gi
"""


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help=_HELP)
    for command in (
        setup.render,
        setup.install,
        setup.uninstall,
        checks.doctor,
        checks.verify,
        images.images,
        fit.fit,
        claim.claim,
    ):
        group.command()(command)
    group.add_typer(lab.group(), name="lab")
    app.add_typer(group, name="cluster")
