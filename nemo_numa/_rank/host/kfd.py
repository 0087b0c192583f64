"""AMD's compute driver, from /sys/class/kfd. Its nodes are the host's NUMA nodes, and then each GPU or partition."""

from dataclasses import dataclass

from ..errors import NumaError
from ..machine import Gpu, Location
from ..pci import normalize_address
from .devices import DEVICES, read_location
from .tree import Tree

NODES = "/sys/class/kfd/kfd/topology/nodes"


@dataclass
class KfdNode:
    folder: str
    properties: dict[str, int]  # Empty for a GPU that the device cgroup keeps from this process.

    @property
    def is_gpu(self) -> bool:
        return self.properties.get("simd_count") != 0

    @property
    def address(self) -> str:
        """The GPU's PCI address. A partition has its own number in place of the PCI function."""
        domain, place = self.properties.get("domain", 0), self.properties["location_id"]
        return normalize_address(f"{domain:x}:{place >> 8 & 255:x}:{place >> 3 & 31:x}.{place & 7}")

    @property
    def render_node(self) -> str:
        return f"/dev/dri/renderD{self.properties['drm_render_minor']}"


def read_kfd_nodes(tree: Tree) -> dict[int, KfdNode]:
    """KFD's nodes by their numbers. ROCm counts the GPUs in this order."""
    nodes = {}
    for number in tree.numbered(NODES, ""):
        folder = f"{NODES}/{number}"
        try:
            properties = tree.value(f"{folder}/properties", _node_properties)
        except NumaError as error:
            if not isinstance(error.__cause__, PermissionError):
                raise
            properties = None
        nodes[number] = KfdNode(folder, properties or {})
    return nodes


def _properties(text: str) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, filter(str.strip, text.splitlines()))}


def _node_properties(text: str) -> dict[str, int]:
    properties = _properties(text)
    needed = ("location_id", "drm_render_minor") if properties.get("simd_count") else ("simd_count",)
    for name in needed:
        if properties and name not in properties:
            raise ValueError(f"it has no {name}")
    return properties


def read_gpu(tree: Tree, node: KfdNode) -> Gpu:
    unique_id = node.properties.get("unique_id")
    return Gpu(_location(tree, node), ids=(f"GPU-{unique_id:016x}",) if unique_id else ())


def _location(tree: Tree, node: KfdNode) -> Location:
    """Prefer the PCI device's own numa_node, because KFD links a GPU whose node is unknown to node 0."""
    address = node.address
    for device in (address, address[:-1] + "0"):
        if tree.names(f"{DEVICES}/{device}"):
            location = read_location(tree, device)
            location.address = address
            return location
    link = tree.optional(f"{node.folder}/io_links/0/properties", _properties) or {}
    return Location(address, link.get("node_to"))
