"""The help page of `run`. `nemo_numa.run` takes the real arguments, without typer."""

from typing import Annotated

import typer

from nemo_numa._cli.binding_options import with_binding_options
from nemo_numa._rank.errors import InputError


@with_binding_options
def run(command: Annotated[list[str], typer.Argument(metavar="-- CMD...")], binding: dict[str, str]) -> None:
    """Run CMD with each rank bound beside its GPU.

    It goes after srun or mpirun, and before or after any other launcher. A rank that can't be bound exits with 78.

    \b
    Examples:
      nemo-numa run -- bash train.sh
      torchrun --nproc-per-node 8 -m nemo_numa.run -- train.py --lr 3e-4
      srun nemo-numa run --cpus exclusive -- python train.py
    """
    raise InputError("usage", "run must be the first argument", "use nemo-numa run [options] -- CMD...")
