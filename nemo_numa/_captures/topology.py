"""What every reader returns, and the error for a file that is sound but doesn't say enough.

A reader raises ValueError for a malformed file. `reader.read_topology` adds the file's name to either error.
"""

from __future__ import annotations

from dataclasses import dataclass

from nemo_numa._rank.errors import InputError, Notice
from nemo_numa._rank.machine import Location, Machine, Port

USE_A_CAPTURE = "run `nemo-numa capture host.json` on that machine, and plan from host.json"


@dataclass(frozen=True)
class Topology:
    machine: Machine
    format: str
    notes: tuple[Notice, ...] = ()  # What the source leaves in doubt.
    # Why no GPU can be told. None for a live machine and its capture, where having no GPU is a fact.
    no_gpus: str | None = None


def lacks(what: str, remedy: str = USE_A_CAPTURE) -> InputError:
    return InputError("missing-data", f"it lacks {what}", remedy)


def unnamed_port(location: Location, kind: str | None, link_rate: float | None) -> Port:
    """A NIC known only by its address, under a name that `--nic` and `--nic-filter` accept."""
    name = f"nic-{location.address}".replace(":", "-")
    return Port(name, 1, location, kind, link_rate=link_rate, named=False)
