"""`bind()` and `follow()`, for a program that has already begun. `follow.calls` does the work."""

import dataclasses
import importlib
import sys
from typing import Any

from ..errors import EXIT_USAGE, InputError, NumaError
from ..idsets import parse_id
from ..public import Options, Placement, option_texts


def bind(device: object = None, options: Options | None = None) -> Placement:
    """Bind this process beside its GPU. Call it first, before anything starts threads or fills memory.

    `device` is an index among the visible GPUs, `"cuda:N"`, a `torch.device`, or a list of those. By default it is the
    GPU that the program has started to use, or else the local rank's. If there is neither, the call acts like
    `follow()`. Raises `NumaError`, and leaves the process as it was, if the rank can't be bound.

    Example:
        placement = nemo_numa.bind()
        print(placement.gpu_pci, placement.numa, placement.cpus)
    """
    fields = _call("bind", _indices(device), options)
    return Placement(**{field.name: fields[field.name] for field in dataclasses.fields(Placement)})


def follow(options: Options | None = None) -> None:
    """Keep this process and its Python descendants beside the GPUs that they use.

    Call it first in a program, or in a framework's set-up hook. A rank binds at once, and any other process when it
    selects a GPU or gives one a model. Raises `NumaError` if this process is a rank that can't be bound.

    Example:
        nemo_numa.follow(nemo_numa.Options(memory="host"))
    """
    _call("follow", (), options)


def _call(function: str, gpus: tuple[int, ...], options: Options | None) -> dict[str, Any]:
    """A carried task has brought its own copy of this package, and that copy then owns the process's binding."""
    package = getattr(sys, "_nemo_numa_package", "nemo_numa._rank")
    calls = importlib.import_module(f"{package}.follow.calls")
    try:
        return dict(calls.bind_or_follow(function, gpus, option_texts(options)))
    except importlib.import_module(f"{package}.errors").NumaError as error:
        # The other copy has its own error classes, which the program's `except nemo_numa.NumaError` would miss.
        kind = InputError if error.exit_code == EXIT_USAGE else NumaError
        raise kind(*error.args) from None


def _indices(device: object) -> tuple[int, ...]:
    if device is None or str(device) == "cuda":
        return ()
    devices = list(device) if isinstance(device, list | tuple | range) else [device]
    try:
        indices = [parse_id(str(each).removeprefix("cuda:")) for each in devices]
    except ValueError:
        indices = []
    if not indices:
        raise InputError("bad-option", f"device is {device!r}", "pass a GPU's index, 'cuda:N', or a list of those")
    return tuple(dict.fromkeys(indices))
