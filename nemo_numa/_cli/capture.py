"""The arguments and the printed output of `nemo-numa capture`."""

import os
from typing import Annotated

import typer

from nemo_numa._captures.capture_write import capture_text
from nemo_numa._cli.output import JsonFlag, print_json, print_notices, say
from nemo_numa._commands.plan.plan import summary
from nemo_numa._commands.plan.request import machine_to_capture
from nemo_numa._files.outputs import save_text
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
    machine, warnings = machine_to_capture(os.environ)
    save_text(out, capture_text(machine))
    if as_json and out != "-":
        counts = {"nodes": len(machine.cpu_nodes), "gpus": len(machine.gpus), "ports": len(machine.ports)}
        print_json({"path": out, **counts, **warnings_as_sentences(warnings)})
        return
    if out != "-":
        say(f"Wrote {out}: {summary(machine)}.")
    print_notices((), warnings, stderr=True)
