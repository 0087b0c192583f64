"""The help page of `run`. `nemo_numa.run` takes the real arguments, without typer."""

from __future__ import annotations

from typing import Annotated

import typer

from nemo_numa._cli.binding_options import with_binding_options
from nemo_numa._rank.errors import InputError


@with_binding_options
def run(command: Annotated[list[str], typer.Argument(metavar="-- CMD...")], binding: dict[str, str]) -> None:
    """Bind this rank beside its GPU, then run CMD. Goes under torchrun, srun or mpirun.

    Exits with 78, and starts nothing, if the rank can't be bound.

    \b
    Examples:
      torchrun --nproc-per-node 8 -m nemo_numa.run -- train.py --lr 3e-4
      srun nemo-numa run --cpus exclusive -- python train.py
    """
    raise InputError("usage", "run must be the first argument", "use nemo-numa run [options] -- CMD...")


def register(app: typer.Typer) -> None:
    app.command()(run)
