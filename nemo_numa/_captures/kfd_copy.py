"""Reads a copy of /sys/class/kfd, the topology of AMD's compute driver (KFD).

Such a copy has the GPUs in the runtime's order, with their nodes. It has no CPU lists or NICs.
"""

from nemo_numa._captures import bounds
from nemo_numa._captures.copied_tree import CopiedTree, Steps, Storage
from nemo_numa._captures.pci_devices import check_unique
from nemo_numa._captures.topology import USE_A_CAPTURE, Topology, lacks
from nemo_numa._notices import some
from nemo_numa._rank.errors import Notice
from nemo_numa._rank.host import kfd
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.machine import Gpu, Machine, Node


def kfd_copy_at(storage: Storage, top: Steps) -> CopiedTree | None:
    """People copy `kfd`, `topology` or `nodes`, with or without the folders above."""
    has_first_node = "0" in storage.names(top) and storage.link((*top, "0")) is None
    if has_first_node and "properties" in storage.names((*top, "0")):
        return CopiedTree(storage, top, kfd.NODES)
    return None


def check_kfd_size(tree: Tree) -> None:
    bounds.check_count(len(tree.numbered(kfd.NODES, "")), bounds.NODES + bounds.GPUS, "KFD nodes")


def read_kfd_copy(tree: CopiedTree) -> Topology:
    check_kfd_size(tree)
    listed = kfd.read_kfd_nodes(tree)
    nodes = {number: Node() for number, node in listed.items() if node.properties.get("cpu_cores_count")}
    if not nodes:
        raise lacks("the properties of the KFD topology's CPU nodes")
    gpus, notes = read_kfd_gpus(tree)
    return Topology(Machine(nodes, gpus), "kfd", notes, "its KFD topology has none")


def read_kfd_gpus(tree: Tree) -> tuple[tuple[Gpu, ...], tuple[Notice, ...]]:
    """The GPUs, and a warning if a cgroup hid some of them from whoever made the copy."""
    nodes = kfd.read_kfd_nodes(tree)
    gpus = tuple(kfd.read_gpu(tree, node) for node in nodes.values() if node.is_gpu and node.properties)
    check_unique((gpu.location.address for gpu in gpus), "GPU")
    empty = [str(number) for number, node in nodes.items() if not node.properties]
    if not empty:
        return gpus, ()
    cause = f"the copy lacks the properties of KFD nodes {some(empty)}, whose GPUs are left out"
    return gpus, (Notice("devices-missing", cause, f"make the copy outside any container or job, or {USE_A_CAPTURE}"),)
