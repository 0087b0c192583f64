"""The limits on a topology file, which keep a wrong or hostile one from taking much time or memory."""

from collections.abc import Callable

from nemo_numa._files.inputs import MIB
from nemo_numa._rank.idsets import parse_list, parse_mask
from nemo_numa._rank.machine import Machine

FILE_BYTES = 128 * MIB  # Of a tarball, unpacked.
TEXT_BYTES = 8 * MIB
ITEMS = 100_000  # Archive entries, XML tags, JSON objects or lines of pasted text.
NESTING = 64
TABLES = 64
NODES, GPUS, PORTS = 1024, 256, 1024
CPU_SET_MEMBERS = 1_000_000
CPU_SET_TEXT = 65_536


class PastLimit(Exception):
    """A limit was passed. This is not a ValueError, which `Tree` would take for one garbled file and pass over."""


def check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise PastLimit(f"it has more than the limit of {limit:,} {what}")


def check_machine(machine: Machine) -> None:
    check_count(len(machine.nodes), NODES, "NUMA nodes")
    check_count(len(machine.gpus) + len(machine.hidden_gpus), GPUS, "GPUs")
    check_count(len(machine.ports), PORTS, "NIC ports")


class CpuSets:
    """Parses the CPU and node sets of one file, and limits their total size: `0-16383` alone makes 16,384 members."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, str], frozenset[int]] = {}
        self._members = 0

    def from_list(self, text: str) -> frozenset[int]:
        return self._parse(parse_list, text)

    def from_mask(self, text: str) -> frozenset[int]:
        return self._parse(parse_mask, text)

    def _parse(self, parse: Callable[[str], frozenset[int]], text: str) -> frozenset[int]:
        if (parse, text) not in self._known:
            check_count(len(text), CPU_SET_TEXT, "characters in one CPU set")
            members = self._known[parse, text] = parse(text)
            self._members += len(members)
            check_count(self._members, CPU_SET_MEMBERS, "members in all its CPU sets together")
        return self._known[parse, text]
