"""The flag and the options: where their values come from, and what they may be."""

from __future__ import annotations

from .errors import InputError
from .idsets import parse_id, parse_list
from .pci import normalize_address
from .records import record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

FLAG = "NEMO_KUBEFLOW_NUMA_BINDING"
VARIABLES = {
    "cpus": "NEMO_NUMA_CPUS",
    "memory": "NEMO_NUMA_MEMORY",
    "numa_nodes": "NEMO_NUMA_NODES",
    "nic": "NEMO_NUMA_NIC",
    "nic_filter": "NEMO_NUMA_NIC_FILTER",
    "nic_min_rate": "NEMO_NUMA_NIC_MIN_RATE",
    "nic_export": "NEMO_NUMA_NIC_EXPORT",
    "on_error": "NEMO_NUMA_ON_ERROR",
    "driver_timeout": "NEMO_NUMA_DRIVER_TIMEOUT",
}
VALUES = {
    "cpus": "node, socket, exclusive, core-complex, none, or one list per local rank such as 0-7/8-15",
    "memory": "auto, bind, preferred, host or none",
    "numa_nodes": "one node per local rank such as 0,0,1,1, or ADDRESS=NODE,... such as 0000:18:00.0=0",
    "nic": "nearest, spread, none, or one NIC per local rank such as mlx5_0:1,mlx5_3:1",
    "nic_filter": "a list in NCCL_IB_HCA syntax such as =mlx5_0,mlx5_1:1 or ^mlx5_bond",
    "nic_min_rate": "a rate in Gb/s such as 200",
    "nic_export": "any of ucx,nvshmem,nccl, or none",
    "on_error": "fail or warn",
    "driver_timeout": "a number of seconds above 0",
}


@record
class Settings:
    """Options that have been checked. Where one is a word or a per-rank list, the list is a tuple."""

    cpus: str | tuple[frozenset[int], ...] = "node"
    memory: str = "auto"
    numa_nodes: tuple[int, ...] | dict[str, int] | None = None
    nic: str | tuple[str, ...] = "nearest"
    nic_filter: str = ""
    nic_min_rate: float | None = None
    nic_export: tuple[str, ...] = ()
    on_error: str = "fail"
    driver_timeout: float = 20.0

    @property
    def nodes_by_rank(self) -> tuple[int, ...]:
        """One node per local rank, which replaces the GPUs. Empty unless `numa_nodes` has that form."""
        return self.numa_nodes if isinstance(self.numa_nodes, tuple) else ()


def read_flag(*environments: Mapping[str, object]) -> bool | None:
    """The flag from the first environment that sets it."""
    for environment in environments:
        value = environment.get(FLAG)
        word = "" if value is None else str(value).strip().lower()
        if word in ("1", "on", "true", "yes"):
            return True
        if word in ("0", "off", "false", "no"):
            return False
        if word:
            raise InputError("bad-option", f"{FLAG} is {value!r}", "use 1, on, true or yes; or 0, off, false or no")
    return None


def from_environment(environment: Mapping[str, object]) -> dict[str, str]:
    values = {name: environment.get(variable) for name, variable in VARIABLES.items()}
    return {name: str(value).strip() for name, value in values.items() if value is not None and str(value).strip()}


def merge(arguments: Mapping[str, str], environ: Mapping[str, str], submitted: Mapping[str, str]) -> dict[str, str]:
    """Argument, then the rank's environment, then the submitter's."""
    return {**submitted, **from_environment(environ), **arguments}


def resolve(values: Mapping[str, str], environ: Mapping[str, str]) -> Settings:
    parsed: dict[str, Any] = {"nic_filter": environ.get("NCCL_IB_HCA", "").strip()}
    for name, value in values.items():
        try:
            parsed[name] = _PARSERS[name](value.strip())
        except (ValueError, KeyError):
            cause = f"{name} ({VARIABLES.get(name, 'an unknown option')}) cannot be {value[:200]!r}"
            raise InputError("bad-option", cause, f"use {VALUES.get(name, 'a known option')}") from None
    settings = Settings(**parsed)
    if settings.nic == "none" and settings.nic_export:
        raise InputError("bad-option", "nic_export needs a NIC, and nic is none", "drop one of the two")
    return settings


def entry_for(local_rank: int, name: str, entries: tuple[Any, ...]) -> Any:
    """A rank's entry in a per-rank list."""
    if local_rank >= len(entries):
        cause = f"{name} ({VARIABLES[name]}) has entries for {len(entries)} ranks, and none for local rank {local_rank}"
        raise InputError("list-too-short", cause, "give one entry for each rank on a host")
    return entries[local_rank]


def _word(value: str, *words: str) -> str:
    return words[words.index(value.lower())]


def _cpus(value: str) -> str | tuple[frozenset[int], ...]:
    if not value[:1].isdigit():
        return _word(value, "node", "socket", "exclusive", "core-complex", "none")
    lists = tuple(parse_list(part) for part in value.split("/"))
    if not all(lists):
        raise ValueError
    return lists


def _numa_nodes(value: str) -> tuple[int, ...] | dict[str, int]:
    if "=" not in value:
        return tuple(parse_id(part) for part in value.split(","))
    nodes: dict[str, int] = {}
    for address, node in (part.split("=") for part in value.split(",")):
        if nodes.setdefault(normalize_address(address), parse_id(node)) != parse_id(node):
            raise ValueError
    return nodes


def _nic_names(value: str, numbers: int) -> tuple[str, ...]:
    entries = tuple(entry.strip() for entry in value.split(","))
    for name, *suffixes in (entry.split(":") for entry in entries):
        plain = name.replace("_", "").replace("-", "").replace(".", "")
        if not (plain.isascii() and plain.isalnum()) or len([parse_id(suffix) for suffix in suffixes]) > numbers:
            raise ValueError
    return entries


def _nic(value: str) -> str | tuple[str, ...]:
    return value.lower() if value.lower() in ("nearest", "spread", "none") else _nic_names(value, 1)


def _nic_filter(value: str) -> str:
    if names := value.removeprefix("^").removeprefix("="):
        _nic_names(names, 3)  # Port, rail and plane.
    return value


def _nic_export(value: str) -> tuple[str, ...]:
    if value.lower() in ("", "none"):
        return ()
    return tuple(dict.fromkeys(_word(part.strip(), "ucx", "nvshmem", "nccl") for part in value.split(",")))


def _number(value: str, least: float) -> float:
    if not least <= float(value) <= 1e6:
        raise ValueError
    return float(value)


_PARSERS: dict[str, Callable[[str], object]] = {
    "cpus": _cpus,
    "memory": lambda value: _word(value, "auto", "bind", "preferred", "host", "none"),
    "numa_nodes": _numa_nodes,
    "nic": _nic,
    "nic_filter": _nic_filter,
    "nic_min_rate": lambda value: _number(value, 0),
    "nic_export": _nic_export,
    "on_error": lambda value: _word(value, "fail", "warn"),
    "driver_timeout": lambda value: _number(value, 0.001),
}
