"""What `capture` saves, and the guard that keeps `plan` from drawing over its input."""

import os
from collections.abc import Mapping

from nemo_numa._captures.capture_write import capture_text
from nemo_numa._captures.live import read_live
from nemo_numa._commands.plan.request import source_warnings
from nemo_numa._files.outputs import save_text
from nemo_numa._rank import options
from nemo_numa._rank.errors import InputError, Notice
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.machine import Machine


def save_capture(path: str, environ: Mapping[str, str]) -> tuple[Machine, list[Notice]]:
    """Write this machine's capture to `path`. Returns the machine, and the warnings about it."""
    # The other options play no part, so an invalid one must not stop the capture.
    timeout = {name: value for name, value in options.from_environment(environ).items() if name == "driver_timeout"}
    settings = options.resolve(timeout, {})
    machine = read_live(settings, environ, Tree())
    save_text(path, capture_text(machine))
    warnings = list(source_warnings(machine, settings))
    if machine.no_driver and not warnings:
        warnings.append(machine.no_driver)
    return machine, warnings


def check_apart(output: str, source: str | None) -> None:
    """Refuse an output file that is the input file."""
    if not (source and os.path.exists(source) and os.path.exists(output)):
        return
    if os.path.samefile(output, source):
        raise InputError("bad-option", f"{output} is the topology file, and would be overwritten", "name another file")
