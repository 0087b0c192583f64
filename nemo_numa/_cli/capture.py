"""The arguments and the printed output of `nemo-numa capture`."""

import os
from typing import Annotated

import typer

from nemo_numa._cli.output import JsonFlag, print_json, print_notices, say
from nemo_numa._commands.plan.saving import save_capture
from nemo_numa._commands.plan.wording import summary
from nemo_numa._notices import warnings_as_sentences


def capture(
    out: Annotated[str, typer.Argument(metavar="OUT.json", help="The file to write; - prints the capture.")] = "-",
    as_json: JsonFlag = False,
) -> None:
    """Save this machine, for `plan` elsewhere or for a bug report.

    The file holds no host name, serial number, UUID or hardware address.

    \b
    Example:
      nemo-numa capture host.json
      nemo-numa plan --topology host.json
    """
    machine, warnings = save_capture(out, os.environ)
    if as_json and out != "-":
        counts = {"nodes": len(machine.cpu_nodes), "gpus": len(machine.gpus), "ports": len(machine.ports)}
        print_json({"path": out, **counts, **warnings_as_sentences(warnings)})
        return
    if out != "-":
        say(f"Wrote {out}: {summary(machine)}.")
    print_notices((), warnings, stderr=True)
