"""The data classes of the public interface."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TypedDict

from .errors import InputError


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to bind. `None` leaves an option to its `NEMO_NUMA_*` variable, then to its default."""

    cpus: str | Sequence[str] | None = None
    memory: str | None = None
    numa_nodes: str | Sequence[int] | Mapping[str, int] | None = None
    nic: str | Sequence[str] | None = None
    nic_filter: str | None = None
    nic_min_rate: str | float | None = None
    nic_export: str | Sequence[str] | None = None
    on_error: str | None = None
    driver_timeout: str | float | None = None


class Memory(TypedDict):
    policy: str
    nodes: list[int]


class Nic(TypedDict):
    name: str
    port: int
    pci: str | None
    distance: str


@dataclass(frozen=True)
class Placement:
    """Where a rank runs: the fields of one rank in `plan --json`, and `status` (bound, partial or unbound)."""

    local_rank: int
    gpu_pci: str | None
    numa: int | None
    cpus: str | None
    memory: Memory = field(hash=False)
    nics: list[Nic] = field(hash=False)
    status: str


def option_texts(options: Options | None) -> dict[str, str]:
    """The options that were said, spelt as in a flag or variable."""
    if options is None:
        return {}
    if not isinstance(options, Options):
        raise InputError("bad-option", f"options is a {type(options).__name__}", "pass nemo_numa.Options(...)")
    return {name: _text(name, value) for name, value in asdict(options).items() if value is not None}


def _text(name: str, value: object) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{address}={node}" for address, node in value.items())
    if isinstance(value, Iterable) and not isinstance(value, str):
        if name != "cpus":
            return ",".join(map(str, value))
        # [0, 1] could mean one rank's CPUs, or one CPU for each of two ranks.
        return "/".join(value) if all(isinstance(entry, str) for entry in value) else repr(value)
    return "".join(str(value).split()) if "," in str(value) else str(value).strip()
