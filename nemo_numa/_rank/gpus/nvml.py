"""The GPUs that NVIDIA's driver shows to this process, from pynvml or else nvidia-smi. Asking doesn't start CUDA."""

import copy
import json
import os

from ..errors import NumaError, raise_if_from_program
from ..interpreter import run_companion
from ..machine import Gpu, Location
from ..pci import address_order, normalize_address

_CORRUPT_INFOROM = 14  # An exit code of nvidia-smi that comes with the whole output.

_known_gpus: list[Gpu] = []  # The GPUs of a healthy host don't change, so a process asks only once.


class _NoAnswer(Exception):
    """The driver has not answered in time."""


def query_gpus(timeout: float) -> list[Gpu]:
    """The GPUs in the order of their PCI addresses. Each source has `timeout` seconds. Raises NumaError."""
    gpus = _known_gpus[:] or _by_address(_ask_each_source(timeout))
    if not any(gpu.lost for gpu in gpus):
        _known_gpus[:] = gpus
    return list(map(copy.copy, gpus))


def _ask_each_source(timeout: float) -> list[Gpu]:
    failures, has_timed_out = [], False
    for source, ask in (("pynvml", _ask_pynvml), ("nvidia-smi", _ask_nvidia_smi)):
        try:
            return ask(timeout)
        except _NoAnswer:
            failures.append(f"{source} timed out after {timeout:g} s")
            has_timed_out = True
        except (OSError, ValueError) as error:
            raise_if_from_program(error)
            failures.append(f"{source}: {error}")
    cause = f"the NVIDIA driver gave no answer ({'; '.join(failures)})"
    if has_timed_out:
        raise NumaError("driver-timeout", cause, "check the GPUs with nvidia-smi, or raise NEMO_NUMA_DRIVER_TIMEOUT")
    remedy = (
        "give the container the driver's utility files, with nvidia-smi or the package nvidia-ml-py, "
        "or name each rank's node with --numa-nodes"
    )
    raise NumaError("no-driver", cause, remedy)


def _ask_pynvml(timeout: float) -> list[Gpu]:
    answer = _output_of(timeout, "pynvml")[-1:]
    if not (answer and answer[0].startswith("[") and answer[0].endswith("]")):
        raise OSError("it printed no list of GPUs")
    gpus = []
    for entry in json.loads(answer[0]):
        if entry:
            location = Location(normalize_address(entry["address"]))
            gpus.append(Gpu(location, entry["model"], tuple(entry["ids"]), partitioned=entry["partitioned"]))
        else:
            gpus.append(Gpu(Location(), lost=True))
    return gpus


def _ask_nvidia_smi(timeout: float) -> list[Gpu]:
    listing = _output_of(timeout, "nvidia-smi", "--query-gpu=pci.bus_id,uuid,name", "--format=csv,noheader")
    instances = _mig_ids(_output_of(timeout, "nvidia-smi", "-L"))
    gpus = []
    for line in listing:
        if line.count(",") < 2:
            raise ValueError(f"it printed {line[:200]!r}")
        address, uuid, model = map(str.strip, line.split(",", 2))
        ids = (uuid, *instances.get(uuid, ()))
        gpus.append(Gpu(Location(normalize_address(address)), model, ids, partitioned=uuid in instances))
    return gpus


def _mig_ids(lines: list[str]) -> dict[str, list[str]]:
    """`nvidia-smi -L` lists the MIG instances under their GPU."""
    instances: dict[str, list[str]] = {}
    parent = ""
    for line in lines:
        uuid = line.partition("(UUID: ")[2].partition(")")[0]
        if line.startswith("GPU "):
            parent = uuid
        elif uuid:
            instances.setdefault(parent, []).append(uuid)
    return instances


def _output_of(timeout: float, *question: str) -> list[str]:
    """The lines that a child prints for `question`, without its warnings. Raises OSError or _NoAnswer."""
    child = run_companion("ask_driver", str(os.getpid()), *question, environment=os.environ, timeout=timeout)
    if child.exit_code is None:
        raise _NoAnswer
    if child.exit_code not in (0, _CORRUPT_INFOROM):
        raise OSError(f"exit code {child.exit_code}: {' '.join((child.errors + child.output).split())[:200]}")
    return [line for line in child.output.splitlines() if line.strip() and not line.startswith("WARNING")]


def _by_address(gpus: list[Gpu]) -> list[Gpu]:
    """Sort the GPUs. A lost GPU has no address, and keeps its place in the driver's list."""
    ordered = sorted((gpu for gpu in gpus if not gpu.lost), key=lambda gpu: address_order(gpu.location.address))
    for place, gpu in enumerate(gpus):
        if gpu.lost:
            ordered.insert(place, gpu)
    return ordered
