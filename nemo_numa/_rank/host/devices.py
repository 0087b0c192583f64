"""PCI devices, from /sys/bus/pci: where each device sits, and which devices are GPUs."""

from ..errors import NumaError
from ..idsets import parse_id
from ..machine import Gpu, Location
from ..pci import AMD, HABANA, INTEL, NVIDIA, address_order, is_gpu, normalize_address
from .tree import Tree

DEVICES = "/sys/bus/pci/devices"
NVIDIA_GPUS = "/proc/driver/nvidia/gpus"
_GPU_BASE_CLASSES = (0x03, 0x12)  # Display controllers and accelerators.


def as_address(name: str) -> str | None:
    try:
        return normalize_address(name) if name.count(":") == 2 else None
    except ValueError:
        return None


def read_location(tree: Tree, address: str | None, folder: str | None = None) -> Location:
    """A device's node, local CPUs and bridges. `folder` is read instead if /sys/bus/pci doesn't list the device."""
    link = tree.link(f"{DEVICES}/{address}")
    if link or folder is None:
        folder = f"{DEVICES}/{address}"
    path = _bridges(link or "")
    node = None
    try:
        node = tree.value(f"{folder}/numa_node", _parse_node)
        return Location(address, node, tree.cpus(f"{folder}/local_cpulist", f"{folder}/local_cpus"), path)
    except NumaError as error:
        return Location(address, node, path=path, fault=error.cause)


def _bridges(link: str) -> tuple[str, ...]:
    """The folders between the host bridge, such as pci0000:16, and the device that `link` leads to."""
    parents = link.split("/")[:-1]
    for place, name in enumerate(parents):
        if name.startswith("pci") and ":" in name:
            return tuple(parents[place:])
    return ()


def _parse_node(text: str) -> int | None:
    return None if text == "-1" else parse_id(text)


def read_id(tree: Tree, folder: str, name: str) -> int | None:
    return tree.optional(f"{folder}/{name}", lambda text: int(text, 16))


def gpus_by_vendor(tree: Tree) -> dict[int, set[str]]:
    """The addresses of the GPUs on the bus, whether or not the driver shows them to this process."""
    found = {NVIDIA: set(filter(None, map(as_address, tree.names(NVIDIA_GPUS)))), AMD: set(), INTEL: set()}
    for name in tree.names(DEVICES):
        folder = f"{DEVICES}/{name}"
        pci_class = (read_id(tree, folder, "class") or 0) >> 8
        if pci_class >> 8 in _GPU_BASE_CLASSES and (address := as_address(name)):
            vendor = read_id(tree, folder, "vendor") or 0
            if is_gpu(vendor, pci_class, read_id(tree, folder, "device")):
                found[vendor].add(address)
            elif vendor in (INTEL, HABANA):  # Intel's Gaudi accelerators have Habana's id.
                found[INTEL].add(address)
    return found


def scan_gpus(tree: Tree, first: int = NVIDIA) -> tuple[Gpu, ...]:
    """The GPUs in address order. If the vendor `first` has any, another vendor's are taken for display chips."""
    found = gpus_by_vendor(tree)
    return tuple(Gpu(read_location(tree, address)) for address in sorted(found[first] or found[AMD], key=address_order))
