"""`nemo-numa submit`."""

from typing import Annotated

import typer

from nemo_numa._cli.binding_options import with_binding_options
from nemo_numa._submit.command import become_command


@with_binding_options
def submit(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    binding: dict[str, str],
    delivery: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="carried (the default), or installed if the job's image has nemo_numa."),
    ] = None,
) -> None:
    """Run a NeMo-Run submit script, unedited, and bind every task that it adds to an experiment.

    COMMAND is a Python script, module or console script. The exit status is COMMAND's, or 1 if COMMAND added no task.

    \b
    Examples:
      nemo-numa submit -- python submit.py --nodes 8
      nemo-numa submit --cpus exclusive -- python -m my_project.launch
      nemo-numa submit -- automodel finetune.yaml
    """
    become_command(command, binding, delivery)
