"""A process's record of its binding, which its children and `audit` read.

The record is `key=value` pairs, and is published in two places. Children inherit it in NEMO_NUMA_BOUND. But /proc shows
only the environment that a process started with, so other processes can't see that variable. /proc does show the names
of mapped files, so the record also becomes the names of empty mappings. Those hold no memory and no descriptor.
"""

import ctypes
import os
from collections.abc import Mapping
from dataclasses import astuple, dataclass

from ..gpus import device_list
from ..host.process import Process
from ..identity import Identity
from ..idsets import format_list, parse_id, parse_list
from ..placement import NicLink, RankPlacement
from ..variables import RECORD_VARIABLE, parse_pairs
from .log import as_word, pairs

_MAPPING_NAME = "nemo_numa"
_PIECE = 200  # Characters of the record in one mapping's name. A memfd's name holds 249 bytes.
_PROT_NONE, _MAP_PRIVATE, _MFD_CLOEXEC = 0, 2, 1


@dataclass
class Record:
    placement: RankPlacement
    rank: int | None
    host: str
    devices: str  # The process's list of visible GPUs, as `devices_word` spells it.
    original_mask: frozenset[int]  # The CPUs that the process had before any binding of ours.
    given: str  # The `Identity.signature` that the launcher gave.
    pid: int | None  # None while only a shell or a compiled program has the binding.
    by_hook: bool  # Whether the hook made the binding, so that the program's own options outrank it.
    options: dict[str, str]
    can_be_erased: bool  # Whether this is a pod on a kernel that forgets masks when the cpuset is rewritten.

    def __str__(self) -> str:
        placement = self.placement
        return pairs(
            host=self.host,
            rank=self.rank,
            local_rank=placement.local_rank,
            devices=self.devices,
            cpus=format_list(placement.cpus or ()),
            helper_cpus=format_list(placement.helper_cpus),
            memory=placement.memory,
            keeps_policy=placement.keeps_policy,
            nics=",".join("/".join(map(str, astuple(nic))).replace(",", "_") for nic in placement.nics),
            status=placement.status,
            gpu_indices=",".join(map(str, placement.gpu_indices)),
            gpus=",".join(placement.gpu_addresses),
            nodes=",".join(map(str, placement.nodes)),
            room=placement.room,
            gpu_from=placement.gpu_from,
            inherited=format_list(self.original_mask),
            given=self.given,
            pid=self.pid,
            by_hook=self.by_hook,
            erasable=self.can_be_erased,
            **{f"option.{name}": _without_spaces(value) for name, value in self.options.items()},
        )

    @property
    def is_own(self) -> bool:
        """Whether this process is the one that was bound, rather than one of its descendants."""
        return self.pid in (None, os.getpid())

    @property
    def sets_cpus(self) -> bool:
        return self.options.get("cpus", "").lower() != "none"

    def has_same_launcher_ids(self, given: Identity) -> bool:
        """Whether the launcher's rank numbers in `given` are the same as when the binding was made."""
        return self.given == given.signature

    def is_numbered_as(self, identity: Identity) -> bool:
        return (self.rank, self.placement.local_rank) == (identity.rank, identity.local_rank)

    def unapplied(self, arguments: Mapping[str, str]) -> list[str]:
        """The names of those options among `arguments` that the binding was not made with."""
        recorded = {name: _without_spaces(value) for name, value in self.options.items()}
        return [name for name, value in arguments.items() if recorded.get(name) != _without_spaces(value)]


def _without_spaces(option: str) -> str:
    return "".join(option.split())


def devices_word(environ: Mapping[str, str]) -> str:
    listed = device_list(environ)
    return "all" if listed is None else as_word(listed)


def parse_record(text: str) -> Record | None:
    """The record that `text` holds, or None if the text is not a record."""
    fields = parse_pairs(text)
    try:
        return Record(
            _parse_placement(fields),
            rank=_number(fields, "rank"),
            host=fields["host"],
            devices=fields["devices"],
            original_mask=parse_list(fields["inherited"]),
            given=fields["given"],
            pid=_number(fields, "pid"),
            by_hook=fields.get("by_hook") == "True",
            options=parse_pairs(text, "option."),
            can_be_erased=fields.get("erasable") == "True",
        )
    except (KeyError, ValueError):
        return None


def _parse_placement(fields: dict[str, str]) -> RankPlacement:
    policy, _, memory_nodes = fields["memory"].partition(":")
    return RankPlacement(
        parse_id(fields["local_rank"]),
        tuple(map(parse_id, _entries(fields, "gpu_indices"))),
        tuple(_entries(fields, "gpus")),
        tuple(map(parse_id, _entries(fields, "nodes"))),
        parse_list(fields["cpus"]),
        policy,
        parse_list(memory_nodes),
        tuple(map(_parse_nic, _entries(fields, "nics"))),
        status=fields["status"],
        room=_number(fields, "room"),
        gpu_from=_optional(fields, "gpu_from"),
        keeps_policy=fields.get("keeps_policy") == "True",
        helper_cpus=parse_list(fields.get("helper_cpus", "")),
    )


def _optional(fields: dict[str, str], key: str) -> str | None:
    text = fields.get(key, "None")
    return None if text == "None" else text


def _number(fields: dict[str, str], key: str) -> int | None:
    text = _optional(fields, key)
    return None if text is None else parse_id(text, 1 << 63)


def _entries(fields: dict[str, str], key: str) -> list[str]:
    return fields[key].split(",") if fields[key] else []


def _parse_nic(entry: str) -> NicLink:
    name, port, pci, distance = entry.split("/")
    return NicLink(name, parse_id(port), None if pci == "None" else pci, distance)


def inherited_record(environ: Mapping[str, str]) -> Record | None:
    """The record in the environment, unless srun or ssh has brought that from another host."""
    found = parse_record(environ.get(RECORD_VARIABLE, ""))
    return found if found and found.host == as_word(os.uname().nodename) else None


def own_record_of(process: Process) -> Record | None:
    """The record of a process that has bound itself. A forked child shows its parent's record, which doesn't count."""
    found = parse_record(posted_by(process))
    return found if found and found.pid == process.pid else None


def post_claim() -> None:
    """Show that this process has named a GPU although it is not bound, so that its parent doesn't take it along."""
    post(f"pid={os.getpid()} status=unbound")


def has_posted_itself(process: Process) -> bool:
    """Whether a process shows its own record or claim, and not one that it has from a fork."""
    return f"pid={process.pid}" in posted_by(process).split()


def posted_by(process: Process) -> str:
    """The record that a process shows in the names of its mappings. Empty if there is none."""
    pieces = {start: piece for _address, start, piece in _mappings(process)}
    return "".join(pieces[start] for start in sorted(pieces))


def post(text: str) -> None:
    """Show `text` in this process's mappings, in place of an earlier record.

    A failure is ignored, because `audit` can still judge the process by the GPUs that it holds.
    """
    try:
        libc = ctypes.CDLL(None)  # The mmap module won't do, because it keeps a descriptor open.
        length = ctypes.c_size_t(1)
        for address, _start, _piece in _mappings(Process()):
            libc.munmap(ctypes.c_void_p(address), length)
        for start in range(0, len(text), _PIECE):
            name = os.fsencode(f"{_MAPPING_NAME}:{start}:{text[start : start + _PIECE]}")
            descriptor = libc.memfd_create(name, _MFD_CLOEXEC)  # conda's builds of Python lack os.memfd_create.
            libc.mmap(None, length, _PROT_NONE, _MAP_PRIVATE, descriptor, ctypes.c_long(0))
            libc.close(descriptor)
    except AttributeError:  # glibc before 2.27 lacks that function too.
        return


def _mappings(process: Process) -> list[tuple[int, int, str]]:
    """Each of our mappings: its address, where its piece starts in the record, and that piece."""
    mappings = []
    for line in (process.read("maps") or "").splitlines():
        head, is_ours, name = line.partition(f" /memfd:{_MAPPING_NAME}:")
        start, _, piece = name.removesuffix(" (deleted)").partition(":")
        if is_ours and start.isdecimal():
            mappings.append((int(head.partition("-")[0], 16), int(start), piece))
    return mappings
