"""The on/off flag and the options: where their values come from, and what the values may be.

An option is declared once, as a field of `Settings`. Its variable, command-line flag and help follow from that field.
A value stays text until `resolve` parses it in the rank, since flags, variables and stored experiments all hold text.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from .errors import InputError, counted
from .idsets import parse_id, parse_list
from .pci import normalize_address
from .variables import FLAG as FLAG
from .variables import OFF_WORDS, ON_WORDS

Parser = Callable[[str], object]

MOST_RANKS = 1024  # On one host.
_LARGEST_NUMBER = 1e6


# The parsers of values that are more than a word. Each raises ValueError.


def _parse_cpu_lists(text: str) -> tuple[frozenset[int], ...]:
    lists = tuple(map(parse_list, text.split("/")))
    if not all(lists):
        raise ValueError(text)
    return lists


def _parse_nodes(text: str) -> tuple[int, ...] | dict[str, int]:
    if "=" not in text:
        return tuple(map(parse_id, text.split(",")))
    by_address: dict[str, int] = {}
    for pair in text.split(","):
        address, number = pair.split("=")
        node = parse_id(number)
        if by_address.setdefault(normalize_address(address), node) != node:
            raise ValueError(pair)
    return by_address


def _parse_nic_names(text: str, most_numbers: int = 1) -> tuple[str, ...]:
    """Entries such as mlx5_0:1."""
    entries = tuple(map(str.strip, text.split(",")))
    for entry in entries:
        name, *numbers = entry.split(":")
        letters = name.replace("_", "").replace("-", "").replace(".", "")
        if not (letters.isascii() and letters.isalnum()) or len(numbers) > most_numbers:
            raise ValueError(entry)
        for number in numbers:
            parse_id(number)
    return entries


def _parse_nic_filter(text: str) -> str:
    if names := text.removeprefix("^").removeprefix("="):
        _parse_nic_names(names, most_numbers=3)  # Port, rail and plane.
    return text


def _parse_libraries(text: str) -> tuple[str, ...]:
    if text.lower() in ("", "none"):
        return ()
    names = dict.fromkeys(map(str.strip, text.lower().split(",")))
    if not names.keys() <= {"ucx", "nvshmem", "nccl"}:
        raise ValueError(text)
    return tuple(names)


def _number(parse: Callable[[str], float], least: float, most: float = _LARGEST_NUMBER) -> Parser:
    def parse_within_bounds(text: str) -> float:
        number = parse(text)
        if not least <= number <= most:
            raise ValueError(text)
        return number

    return parse_within_bounds


@dataclass
class Option:
    """One option's flag, variable and allowed values."""

    flag: str
    variable: str
    words: tuple[str, ...]
    parser: Parser | None  # Parses any value other than `words`.
    example: str

    @property
    def help(self) -> str:
        *choices, last = [*self.words, self.example] if self.parser else self.words
        return f"{', '.join(choices)} or {last}" if choices else last

    def parse(self, text: str) -> object:
        """The value that `text` stands for. Raises ValueError."""
        if text.lower() in self.words:
            return text.lower()
        if not self.parser:
            raise ValueError(text)
        return self.parser(text)


def _option(variable: str, default: object, *words: str, parser: Parser | None = None, example: str = "") -> Any:
    return field(default=default, metadata={"variable": variable, "words": words, "parser": parser, "example": example})


# fmt: off
@dataclass
class Settings:
    """A checked value for each option. A list with an entry for each local rank is a tuple."""

    cpus: str | tuple[frozenset[int], ...] = _option(
        "NEMO_NUMA_CPUS", "node", "node", "socket", "exclusive", "core-complex", "priority", "none",
        parser=_parse_cpu_lists, example="one list per local rank such as 0-7/8-15")
    memory: str = _option(
        "NEMO_NUMA_MEMORY", "auto", "auto", "bind", "preferred", "host", "none")
    numa_nodes: tuple[int, ...] | dict[str, int] | None = _option(
        "NEMO_NUMA_NODES", None,
        parser=_parse_nodes,
        example="one node per local rank such as 0,0,1,1, or ADDRESS=NODE,... such as 0000:18:00.0=0")
    nic: str | tuple[str, ...] = _option(
        "NEMO_NUMA_NIC", "nearest", "nearest", "spread", "none",
        parser=_parse_nic_names, example="one NIC per local rank such as mlx5_0:1,mlx5_3:1")
    nic_filter: str = _option(
        "NEMO_NUMA_NIC_FILTER", "",
        parser=_parse_nic_filter, example="a list in NCCL_IB_HCA syntax such as =mlx5_0,mlx5_1:1 or ^mlx5_bond")
    nic_min_rate: float | None = _option(
        "NEMO_NUMA_NIC_MIN_RATE", None,
        parser=_number(float, least=0), example="a rate in Gb/s such as 200")
    nic_export: tuple[str, ...] = _option(
        "NEMO_NUMA_NIC_EXPORT", (),
        parser=_parse_libraries, example="any of ucx,nvshmem,nccl, or none")
    on_error: str = _option(
        "NEMO_NUMA_ON_ERROR", "fail", "fail", "warn")
    driver_timeout: float = _option(
        "NEMO_NUMA_DRIVER_TIMEOUT", 20.0,
        parser=_number(float, least=0.001), example="a number of seconds above 0")
    follow: str = _option(
        "NEMO_NUMA_FOLLOW", "on", "on", "off")
    gpus_per_rank: int | None = _option(
        "NEMO_NUMA_GPUS_PER_RANK", None,
        parser=_number(parse_id, least=1), example="a number of GPUs from 1")
    ranks_per_gpu: int | None = _option(
        "NEMO_NUMA_RANKS_PER_GPU", None,
        parser=_number(parse_id, least=1, most=MOST_RANKS), example=f"a number of ranks from 1 to {MOST_RANKS}")
    helper_cpus: str | None = _option(
        "NEMO_NUMA_HELPER_CPUS", None, "rank", "node")

    @property
    def helpers_get_node(self) -> bool:
        """A rank's few priority cores are too precious for its data loaders, so there `node` is the default."""
        return self.helper_cpus == "node" if self.helper_cpus else self.cpus == "priority"

    @property
    def nodes_by_rank(self) -> tuple[int, ...]:
        """One node per local rank, which replaces the GPUs. Empty unless `numa_nodes` has that form."""
        return self.numa_nodes if isinstance(self.numa_nodes, tuple) else ()
# fmt: on


OPTIONS = {each.name: Option("--" + each.name.replace("_", "-"), **each.metadata) for each in fields(Settings)}


def read_flag(environment: Mapping[str, object]) -> bool | None:
    """Whether binding is switched on. None if the flag is not set."""
    word = _text_of(environment, FLAG).lower()
    if word and word not in ON_WORDS + OFF_WORDS:
        remedy = "use 1, on, true or yes; or 0, off, false or no"
        raise InputError("bad-option", f"{FLAG} is {environment[FLAG]!r}", remedy)
    return word in ON_WORDS if word else None


def from_environment(environment: Mapping[str, object]) -> dict[str, str]:
    """The options that have a NEMO_NUMA_* variable in `environment`, by their field names."""
    values = {}
    for name, option in OPTIONS.items():
        if text := _text_of(environment, option.variable):
            values[name] = text
    return values


def _text_of(environment: Mapping[str, object], variable: str) -> str:
    value = environment.get(variable)
    return "" if value is None else str(value).strip()


def merge(arguments: Mapping[str, str], environ: Mapping[str, str], submitted: Mapping[str, str]) -> dict[str, str]:
    """The options as text. An argument outranks the rank's environment, which outranks the submitter's."""
    return {**submitted, **from_environment(environ), **arguments}


def says(values: Mapping[str, str], name: str, word: str) -> bool:
    """Whether the option `name` is `word`. Unlike `resolve`, this works while another option is invalid."""
    return values.get(name, "").strip().lower() == word


def resolve(values: Mapping[str, str], environ: Mapping[str, str]) -> Settings:
    """Parse and check the options. Raises InputError."""
    parsed: dict[str, Any] = {"nic_filter": environ.get("NCCL_IB_HCA", "").strip()}
    for name, text in values.items():
        if name not in OPTIONS:
            raise InputError(
                "bad-option", f"{name} is not an option in this release of nemo_numa", "use a known option"
            )
        option = OPTIONS[name]
        try:
            parsed[name] = option.parse(text.strip())
        except ValueError:
            cause = f"{name} ({option.variable}) cannot be {text[:200]!r}"
            raise InputError("bad-option", cause, f"use {option.help}") from None
    settings = Settings(**parsed)
    if settings.nic == "none" and settings.nic_export:
        raise InputError("bad-option", "nic_export needs a NIC, and nic is none", "drop one of the two")
    return settings


def entry_for(local_rank: int, name: str, entries: tuple[Any, ...]) -> Any:
    """A rank's entry in a per-rank list."""
    if local_rank >= len(entries):
        variable, ranks = OPTIONS[name].variable, counted(len(entries), "rank")
        cause = f"{name} ({variable}) has entries for {ranks}, and none for local rank {local_rank}"
        raise InputError("list-too-short", cause, "give one entry for each rank on a host")
    return entries[local_rank]
