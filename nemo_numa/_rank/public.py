"""The data classes of the public interface. NeMo-Run's stored experiments name this module, so don't move it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TypedDict

from .errors import InputError


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to bind. `None` leaves an option to its `NEMO_NUMA_*` variable, then to its default.

    Example:
        options = nemo_numa.Options(cpus="exclusive", memory="host", nic_export=["ucx"])
    """

    cpus: str | Sequence[str] | None = None
    memory: str | None = None
    numa_nodes: str | Sequence[int] | Mapping[str, int] | None = None
    nic: str | Sequence[str] | None = None
    nic_filter: str | None = None
    nic_min_rate: str | float | None = None
    nic_export: str | Sequence[str] | None = None
    on_error: str | None = None
    driver_timeout: str | float | None = None
    follow: str | bool | None = None
    gpus_per_rank: str | int | None = None
    ranks_per_gpu: str | int | None = None
    helper_cpus: str | None = None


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
    """Where a rank runs: the fields of one rank in `plan --json`, and `status`.

    `status` is bound, partial, unbound, or following for a process that is no rank and has picked no GPU yet.

    Example:
        placement: nemo_numa.Placement = nemo_numa.bind()
        print(placement.numa, placement.cpus, placement.memory["policy"], placement.status)
    """

    local_rank: int
    gpu_pci: str | None
    numa: int | None
    cpus: str | None
    memory: Memory = field(hash=False)
    nics: list[Nic] = field(hash=False)
    status: str
    room: int | None = None  # Bytes, under a strict bind.
    gpus: list[str] = field(default_factory=list, hash=False)  # `gpu_pci` is the first of these.
    numa_nodes: list[int] = field(default_factory=list, hash=False)  # `numa` is the first of these.
    helper_cpus: str | None = None  # The CPUs of the rank's data loaders, where those differ from `cpus`.


def option_texts(options: Options | None) -> dict[str, str]:
    """The options that are set, spelt as in a flag or variable."""
    if options is None:
        return {}
    if not isinstance(options, Options):
        raise InputError("bad-option", f"options is a {type(options).__name__}", "pass nemo_numa.Options(...)")
    return {name: _text(name, value) for name, value in asdict(options).items() if value is not None}


def _text(name: str, value: object) -> str:
    if isinstance(value, bool) and name == "follow":
        return "on" if value else "off"
    if isinstance(value, Mapping):
        return ",".join(f"{address}={node}" for address, node in value.items())
    if isinstance(value, Iterable) and not isinstance(value, str):
        if name != "cpus":
            return ",".join(map(str, value))
        if all(isinstance(entry, str) for entry in value):
            return "/".join(value)
        return repr(value)  # This will be refused. [0, 1] could be one rank's CPUs, or one CPU each for two ranks.
    text = str(value).strip()
    return "".join(text.split()) if "," in text else text
