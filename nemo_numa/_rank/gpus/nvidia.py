"""NVIDIA's GPUs. The driver lists them, and CUDA_VISIBLE_DEVICES chooses among them."""

from collections.abc import Mapping
from dataclasses import replace

from ..errors import Notice, NumaError
from ..host.devices import gpus_by_vendor, read_location, scan_gpus
from ..host.tree import Tree
from ..machine import Gpu, Machine
from ..pci import AMD, INTEL, NVIDIA
from . import libcuda, nvml

LIST_VARIABLES = "CUDA_VISIBLE_DEVICES"
DEVICE_FILES = ("dev", "nvidia")
THREAD_VARIABLES: dict[str, str] = {}
host_gpus = scan_gpus
runtime_addresses = libcuda.addresses


def device_list(environ: Mapping[str, str]) -> str | None:
    return environ.get("CUDA_VISIBLE_DEVICES")


def with_gpus(machine: Machine, tree: Tree, environ: Mapping[str, str], timeout: float) -> Machine:
    devices = device_list(environ)
    try:
        gpus = nvml.query_gpus(timeout)
    except NumaError as error:
        return replace(machine, no_driver=_why_no_driver(error, tree))
    models = set()
    for gpu in gpus:
        if not gpu.lost:
            gpu.location = read_location(tree, gpu.location.address)
            models.add(gpu.model)
    # By default CUDA puts the fastest GPU first, which agrees with the order of addresses only for GPUs of one model.
    order_known = environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len(models) < 2
    machine = replace(machine, gpus=tuple(gpus), order_known=order_known)
    machine.visible = visible_indices(devices, machine.gpus)
    if names_ids(devices):
        machine.by_id = machine.order_known = True
    if any(gpu.lost or gpu.partitioned for gpu in gpus):
        machine = with_doubts(machine, tree)
    return machine


def _why_no_driver(error: NumaError, tree: Tree) -> Notice:
    """Every host without AMD's driver is taken for NVIDIA's. Don't blame NVIDIA's driver for another vendor's GPUs."""
    on_bus = gpus_by_vendor(tree)
    if on_bus[NVIDIA] or error.code != "no-driver":
        return Notice(*error.args)
    if on_bus[AMD]:
        cause = "this host's GPUs are AMD's, and their driver does not list them in /sys/class/kfd"
        return Notice("no-driver", cause, "load the amdgpu module, or name each rank's node with --numa-nodes")
    if on_bus[INTEL]:
        cause = "this host has no supported GPU: its GPUs are Intel's, and nemo_numa finds only NVIDIA's and AMD's"
        return Notice("no-gpu", cause, "name each rank's node with --numa-nodes, such as 0,0,1,1")
    return Notice(*error.args)


def names_ids(devices: str | None) -> bool:
    """Whether a list of visible devices holds UUIDs and not indices. The first entry decides for the whole list."""
    return (devices or "").lstrip().startswith(("GPU-", "MIG-"))


def visible_indices(devices: str | None, gpus: tuple[Gpu, ...]) -> tuple[int, ...] | None:
    """The GPUs that CUDA shows for a value of CUDA_VISIBLE_DEVICES. None, for an unset variable, means all GPUs.

    The first invalid entry ends the list, so "0,2,-1,1" shows GPUs 0 and 2. A duplicate empties the list.
    """
    if devices is None:
        return None
    entries = list(map(str.strip, devices.split(",")))
    kind = entries[0][:4] if names_ids(devices) else ""
    chosen: dict[object, int] = {}  # From what makes a device distinct, to its GPU.
    for entry in entries:
        if not entry.startswith(kind):
            break
        found = _find_id(entry, gpus) if kind else _find_index(entry, gpus)
        if found is None:
            break
        device, index = found
        if device in chosen:
            return ()
        chosen[device] = index
    return tuple(chosen.values())


def _find_index(entry: str, gpus: tuple[Gpu, ...]) -> tuple[object, int] | None:
    entry = entry.removeprefix("+")
    digits = entry.removesuffix(entry.lstrip("0123456789"))  # `1gpu2` is 1.
    if 0 < len(digits) < 10 and int(digits) < len(gpus):
        return int(digits), int(digits)
    return None


def _find_id(entry: str, gpus: tuple[Gpu, ...]) -> tuple[object, int] | None:
    """An id may be cut short, as long as it stays unique."""
    old_mig = entry.startswith("MIG-GPU-")  # MIG-<GPU's UUID>/<GPU instance>/<compute instance>
    prefix = entry.removeprefix("MIG-").partition("/")[0] if old_mig else entry
    matches: list[tuple[object, int]] = []
    for index, gpu in enumerate(gpus):
        for uuid in gpu.ids:
            if uuid.lower().startswith(prefix.lower()):
                matches.append((entry if old_mig else uuid, index))
    return matches[0] if len(matches) == 1 else None


def with_doubts(machine: Machine, tree: Tree) -> Machine:
    """`machine` with a warning about GPUs that upset CUDA's numbering: lost GPUs, and those that MIG has divided."""
    doubts = []
    lost = [index for index, gpu in enumerate(machine.gpus) if gpu.lost]
    answered = {gpu.location.address for gpu in machine.gpus}
    unanswered = [gpu.location for gpu in scan_gpus(tree) if gpu.location.address not in answered]
    for place, index in enumerate(lost):
        name = f"GPU {index}"
        if len(unanswered) == len(lost):  # Then no other GPU is hidden, and the bus tells where the lost ones are.
            machine.gpus[index].location = unanswered[place]
            name += f" ({unanswered[place].address})"
        doubts.append(Notice("gpu-lost", f"the driver has lost {name}", "reset that GPU, or reboot or drain the host"))

    partitioned = [str(index) for index, gpu in enumerate(machine.gpus) if gpu.partitioned]
    if partitioned and len(machine.gpus) > 1 and not machine.by_id:
        cause = (
            f"MIG is on for GPU {', '.join(partitioned)}, so CUDA may hide the other GPUs and number the instances "
            "instead, and the rank may use another GPU than it is bound beside"
        )
        doubts.append(Notice("mig-order", cause, "list the rank's GPU or MIG device by UUID in CUDA_VISIBLE_DEVICES"))
    return replace(machine, doubts=tuple(doubts))
