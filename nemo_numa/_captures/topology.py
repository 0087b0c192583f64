"""What every reader returns, and the error for a file that is sound but doesn't say enough.

A reader raises ValueError for a malformed file. `reader.read_topology` adds the file's name to either error.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from nemo_numa._rank.errors import InputError, Notice
from nemo_numa._rank.idsets import format_list
from nemo_numa._rank.machine import Location, Machine, Node, Port

USE_A_CAPTURE = "run `nemo-numa capture host.json` on that machine, and plan from host.json"


@dataclass(frozen=True)
class Topology:
    machine: Machine
    format: str
    notes: tuple[Notice, ...] = ()  # What the source leaves in doubt.
    # Why the source shows no GPU. None for a live machine and its capture, where having no GPU is a fact.
    no_gpus: str | None = None


def lacks(what: str, remedy: str = USE_A_CAPTURE) -> InputError:
    """The error for a file that says too little. Its "it" is the file, whose name `read_topology` puts first."""
    return InputError("missing-data", f"it lacks {what}", remedy)


def refuse_shared_cpus(nodes: Mapping[int, Node], remedy: str) -> None:
    """A CPU belongs to one node. In a file that people write or paste, the fault is the file's, not the firmware's."""
    owners: dict[int, int] = {}
    for number, node in sorted(nodes.items()):
        for cpu in sorted(node.cpus or ()):
            other = owners.setdefault(cpu, number)
            if other != number:
                shared = format_list((node.cpus or frozenset()) & (nodes[other].cpus or frozenset()))
                raise InputError("bad-topology", f"it gives CPUs {shared} to both node {other} and {number}", remedy)


def unnamed_port(location: Location, kind: str | None, link_rate: float | None) -> Port:
    """A NIC known only by its address, under a name that `--nic` and `--nic-filter` accept."""
    name = f"nic-{location.address}".replace(":", "-")
    return Port(name, 1, location, kind, link_rate=link_rate, named=False)
