"""AMD's GPUs: the kernel lists them, and access to their render nodes and then ROCm's variables choose among them.

HIP is never asked, because any call of it starts the runtime.
"""

import os
from collections.abc import Mapping
from dataclasses import replace

from ..errors import Notice, NumaError
from ..host import kfd
from ..host.devices import NVIDIA_GPUS, gpus_by_vendor, scan_gpus
from ..host.tree import Tree
from ..machine import Gpu, Machine
from ..pci import AMD, NVIDIA

LIST_VARIABLES = "ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES"
DEVICE_FILES = ("dev/dri", "renderD")
THREAD_VARIABLES = {"HSA_OVERRIDE_CPU_AFFINITY_DEBUG": "0"}  # Otherwise ROCm gives its helper threads every CPU.
_MOST_PARTITIONS = 8


def drives_host(tree: Tree) -> bool:
    """Whether the host's GPUs are AMD's. KFD also lists a mere display chip, which NVIDIA's GPUs outrank."""
    if tree.names(NVIDIA_GPUS):
        return False
    try:
        count = len(_gpu_nodes(tree))
    except NumaError:
        count = 1  # If the host is AMD's, `with_gpus` says what is wrong.
    return count > 1 or (count == 1 and not gpus_by_vendor(tree)[NVIDIA])


def _gpu_nodes(tree: Tree) -> list[kfd.KfdNode]:
    return [node for node in kfd.read_kfd_nodes(tree).values() if node.is_gpu]


def with_gpus(machine: Machine, tree: Tree, environ: Mapping[str, str], timeout: float) -> Machine:
    """The runtime counts only the GPUs that it may open."""
    nodes = [node for node in _gpu_nodes(tree) if node.properties and tree.can_open(node.render_node) is not False]
    gpus = tuple(kfd.read_gpu(tree, node) for node in nodes)
    if not gpus:
        cause = "no AMD GPU's render node under /dev/dri can be opened"
        remedy = "give the job /dev/kfd and /dev/dri, and the group that owns them (render or video)"
        return replace(machine, no_driver=Notice("no-driver", cause, remedy))
    visible = visible_indices(environ, gpus)
    by_id = all(entry.strip().upper().startswith("GPU-") for entry in (device_list(environ) or "").split(","))
    return replace(machine, gpus=gpus, visible=visible, by_id=by_id, list_variables=LIST_VARIABLES)


def host_gpus(tree: Tree) -> tuple[Gpu, ...]:
    """All the host's GPUs, counting each partition as a GPU.

    A cgroup hides the addresses of other jobs' GPUs, but not their number. If KFD counts 24 GPUs and the PCI bus has
    4 packages, each package is taken to have 6 partitions.
    """
    nodes = _gpu_nodes(tree)
    if all(node.properties for node in nodes):
        return tuple(kfd.read_gpu(tree, node) for node in nodes)
    packages = scan_gpus(tree, AMD)
    if not 0 < len(packages) < len(nodes):
        return packages
    each = min((len(nodes) + len(packages) - 1) // len(packages), _MOST_PARTITIONS)
    partitions = []
    for package in packages:
        for number in range(each):
            address = f"{str(package.location.address)[:-1]}{number}"
            partitions.append(Gpu(replace(package.location, address=address)))
    return tuple(partitions)


def runtime_addresses() -> tuple[str, ...]:
    """ROCm's order follows from the variables as the program has them now."""
    machine = with_gpus(Machine({}), Tree(), os.environ, timeout=0)
    return tuple(str(gpu.location.address) for gpu in machine.visible_gpus)


def _lists(environ: Mapping[str, str]) -> tuple[str | None, str | None]:
    return environ.get("ROCR_VISIBLE_DEVICES"), environ.get("HIP_VISIBLE_DEVICES", environ.get("CUDA_VISIBLE_DEVICES"))


def device_list(environ: Mapping[str, str]) -> str | None:
    """ROCR's list and HIP's list as one. ROCR_VISIBLE_DEVICES=4,6 with HIP_VISIBLE_DEVICES=1 gives "6"."""
    outer, inner = _lists(environ)
    if outer is None or inner is None:
        return inner if outer is None else outer
    entries = {str(place): entry for place, entry in enumerate(outer.split(","))}
    return ",".join(entries.get(entry, entry) for entry in inner.split(","))


def visible_indices(environ: Mapping[str, str], gpus: tuple[Gpu, ...]) -> tuple[int, ...] | None:
    """The GPUs that ROCm shows. None means all GPUs.

    The lower runtime, ROCr, applies ROCR_VISIBLE_DEVICES. HIP then applies HIP_VISIBLE_DEVICES, or else
    CUDA_VISIBLE_DEVICES, to what is left. In both, an empty list shows nothing and an invalid entry ends the list.
    """
    outer, inner = _lists(environ)
    if outer is None and inner is None:
        return None
    uuids = ["".join(gpu.ids) for gpu in gpus]
    left = list(range(len(gpus))) if outer is None else _as_rocr(outer, uuids)
    if inner is not None:
        left = [left[place] for place in _as_hip(inner, [uuids[index] for index in left])]
    return tuple(left)


def _as_rocr(devices: str, uuids: list[str]) -> list[int]:
    """ROCr ignores case and spaces. A repeat ends the list, as does a UUID prefix that several GPUs have."""
    chosen: list[int] = []
    for entry in map(str.strip, devices.upper().split(",")):
        matches = []
        for index, uuid in enumerate(uuids):
            is_number = entry.isdecimal() and entry.lstrip("0") == str(index).lstrip("0")
            if is_number or (len(entry) > len("GPU-") and uuid.upper().startswith(entry)):
                matches.append(index)
        if len(matches) != 1 or matches[0] in chosen:
            break
        chosen += matches
    return chosen


def _as_hip(devices: str, uuids: list[str]) -> list[int]:
    """HIP takes only exact entries. It skips a repeat, and a UUID prefix means the first GPU that has it."""
    chosen: dict[int, None] = {}
    for entry in devices.split(","):
        for index, uuid in enumerate(uuids):
            if entry == str(index) or (entry.startswith("GPU-") and uuid.startswith(entry)):
                chosen[index] = None
                break
        else:
            break
    return list(chosen)
