"""The flags that `monitor` takes, and that `site` checks and writes into the monitor's command line."""

import re
from collections.abc import Sequence
from typing import Annotated

import typer

from nemo_numa._commands.monitor import DEFAULT_ADDRESS
from nemo_numa._rank.errors import InputError

Partitions = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Bind only the jobs of these Slurm partitions. Default: all.")
]
Namespaces = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Bind only the pods of these namespaces. Default: all.")
]


def partition_names(values: Sequence[str] | None) -> list[str]:
    return _names("--partition", values, r"\S+", "give names that sinfo lists")


def namespace_names(values: Sequence[str] | None, flag: str = "--namespace") -> list[str]:
    return _names(flag, values, r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "give names that kubectl get namespaces lists")


def _names(flag: str, values: Sequence[str] | None, pattern: str, remedy: str) -> list[str]:
    """The flag may be repeated, or hold a list with commas. An empty name must not turn a trial into a roll-out."""
    names = [name.strip() for value in values or () for name in value.split(",")]
    for name in names:
        if not (re.fullmatch(pattern, name) and name.isprintable()):
            raise InputError("invalid-option", f"{flag} holds {name!r}", remedy)
    return names


def parse_address(text: str) -> tuple[str, int]:
    """A port alone, as in 9847 or :9847, is on loopback."""
    host, _, port = text.rpartition(":")
    if not (text.isprintable() and re.fullmatch(r"[0-9]{1,5}", port)) or int(port) > 65535:
        raise InputError("usage", f"--listen {text!r} does not end in a port", f"write it like {DEFAULT_ADDRESS}")
    return host.strip("[]") or "127.0.0.1", int(port)
