"""Reads the nodes and CPUs of hwloc XML, versions 1 to 3. `hwloc_devices` reads the PCI tree."""

import re
from collections.abc import Iterator

from nemo_numa._captures import bounds
from nemo_numa._captures.hwloc_devices import HwlocDevices
from nemo_numa._captures.topology import Topology, lacks
from nemo_numa._captures.xml_document import Element, attribute, required, speed
from nemo_numa._rank.discovery import has_preferred_many
from nemo_numa._rank.errors import InputError
from nemo_numa._rank.idsets import parse_id
from nemo_numa._rank.machine import Limits, Machine, Node

_NODE = re.compile("NUMANode|Node")
_SOCKET = re.compile("Package|Socket")
_CORE = re.compile("Core|PU")
_CACHE = re.compile(r"(L\d)?Cache")  # Not L1iCache or MemCache.
_INSTRUCTION_CACHE = "2"


def read_hwloc(document: Element) -> Topology:
    version = document.get("version", "1").partition(".")[0].strip()
    if version not in ("1", "2", "3"):
        cause = f"it is hwloc XML of version {version[:20]}, and versions 1 to 3 can be read"
        raise InputError("unknown-version", cause, "export it with `lstopo --export-xml-flags v2`")
    root = document.find("object")
    if root is None or not root.get("cpuset"):
        raise lacks("hwloc's Machine object and its cpuset")
    if sum(each.get("type") == "Machine" for each in root.iter("object")) > 1:
        raise InputError("several-machines", "it describes more than one machine", "run lstopo on one of them")
    processors = _Processors(root)
    nodes = processors.nodes(_distances(document, processors.node_numbers))
    devices = HwlocDevices(root, processors.local_to, int(version))
    machine = Machine(
        nodes,
        devices.gpus(),
        devices.ports(),
        cores=processors.groups(_CORE),
        caches=processors.groups(_CACHE),
        sockets=processors.groups(_SOCKET),
        limits=processors.limits(),
        reports_gpu_memory=any(each.get("subtype") == "GPUMemory" for each in root.iter("object")),
        has_preferred_many=has_preferred_many(_kernel_release(document)),
    )
    return Topology(machine, "hwloc", no_gpus=devices.why_no_gpus())


class _Processors:
    """The CPUs of the file, and how nodes, cores, caches and sockets group them."""

    def __init__(self, root: Element) -> None:
        self._root = root
        self._sets = bounds.CpuSets()
        self._node_objects = [each for each in root.iter("object") if _NODE.fullmatch(each.get("type", ""))]
        bounds.check_count(len(self._node_objects), bounds.NODES, "NUMA nodes")
        self.node_numbers = [required(each, "os_index", parse_id) for each in self._node_objects]
        if len(set(self.node_numbers)) < len(self.node_numbers):
            raise ValueError("it lists a NUMA node more than once")

    def _ids(self, element: Element, name: str) -> frozenset[int]:
        if element.get(name, "").startswith("0xf...f"):  # hwloc's "all", for the nodes of a machine without NUMA.
            return frozenset()
        return attribute(element, name, self._sets.from_mask) or frozenset()

    def _online(self, element: Element) -> frozenset[int]:
        return self._ids(element, "online_cpuset" if element.get("online_cpuset") else "cpuset")

    def cpus_of(self, element: Element) -> frozenset[int]:
        """Inside a cgroup, hwloc leaves the CPUs that it may not use out of all but the complete sets."""
        return self._online(element) or self._ids(element, "complete_cpuset")

    def local_to(self, holder: Element) -> frozenset[int] | None:
        """The CPUs beside the devices below `holder`. hwloc hangs the devices that it can't place on the root."""
        return None if holder is self._root else self._ids(holder, "complete_cpuset") or self.cpus_of(holder)

    def nodes(self, distances: dict[int, dict[int, int]]) -> dict[int, Node]:
        if not self._node_objects:  # Version 1, on a machine without NUMA.
            return {0: Node(self.cpus_of(self._root), _memory(self._root))}
        has_sizes = any(map(_memory, self._node_objects))
        numbered = zip(self.node_numbers, self._node_objects, strict=True)
        nodes = {}
        claimed: set[int] = set()
        # hwloc lists the nearby CPUs for a node that has none (HBM, CXL or a GPU's memory), so DRAM node 0 and HBM
        # node 2 can both list CPUs 0-15. The owner is the DRAM node, then the smaller node, then the lower number.
        for number, each in sorted(numbered, key=self._order_of_claim):
            cpus = self.cpus_of(each)
            if each.get("subtype") == "GPUMemory" or not claimed.isdisjoint(cpus):
                cpus = frozenset()
            claimed |= cpus
            nodes[number] = Node(cpus, _memory(each) or (0 if has_sizes else None), distances.get(number))
        if not claimed:
            raise lacks("the NUMA nodes' CPUs")
        return dict(sorted((self._forbidden_nodes() | nodes).items()))

    def _order_of_claim(self, numbered: tuple[int, Element]) -> tuple[bool, int, int]:
        number, node = numbered
        is_special = node.get("subtype", "DRAM") != "DRAM"
        return is_special, len(self.cpus_of(node)), number

    def _forbidden_nodes(self) -> dict[int, Node]:
        """The nodes that cpuset.mems hid from hwloc. Without these, their GPUs would seem to be on another node."""
        listed = frozenset().union(*(self._ids(each, "complete_cpuset") for each in self._node_objects))
        unowned_cpus = self._ids(self._root, "complete_cpuset") - listed
        hidden = self._ids(self._root, "complete_nodeset").difference(self.node_numbers)
        if not (unowned_cpus and hidden):
            return {}
        cpus = dict.fromkeys(hidden, frozenset[int]())
        for each in self._root.iter("object"):
            own_nodes = self._ids(each, "complete_nodeset")
            if len(own_nodes) == 1 and own_nodes <= hidden:
                cpus[min(own_nodes)] |= self.cpus_of(each) & unowned_cpus
        fallback = unowned_cpus if len(hidden) == 1 else None
        return {number: Node(cpus[number] or fallback) for number in hidden}

    def groups(self, kind: re.Pattern[str]) -> tuple[frozenset[int], ...] | None:
        """The CPUs of the outermost objects of one kind, unless the file has dropped some."""

        def outermost(element: Element) -> Iterator[frozenset[int]]:
            if kind.fullmatch(element.get("type", "")) and element.get("cache_type") != _INSTRUCTION_CACHE:
                yield self.cpus_of(element)
            else:
                for child in element.findall("object"):
                    yield from outermost(child)

        groups = sorted(filter(None, set(outermost(self._root))), key=min)
        return tuple(groups) if groups and frozenset().union(*groups) >= self._online(self._root) else None

    def limits(self) -> Limits:
        cpus = self._ids(self._root, "allowed_cpuset") or None
        return Limits(cpus, cpus, self._ids(self._root, "allowed_nodeset") or None)


def _kernel_release(document: Element) -> str:
    releases = (info.get("value", "") for info in document.iter("info") if info.get("name") == "OSRelease")
    return next(releases, "")


def _memory(element: Element) -> int | None:
    return attribute(element, "local_memory", lambda text: parse_id(text, 1 << 62))


def _distances(document: Element, numbers: list[int]) -> dict[int, dict[int, int]]:
    for matrix in document.findall("distances2"):
        latency = matrix.get("name", "NUMALatency") == "NUMALatency"
        if latency and matrix.get("type") == "NUMANode" and matrix.get("indexing") == "os":
            return _rows(_numbers_in(matrix, "indexes"), _numbers_in(matrix, "u64values"))
    for matrix in document.findall("object/distances"):  # Version 1: relative values, in the order of the file.
        base = attribute(matrix, "latency_base", speed) or 1
        return _rows(numbers, [round((attribute(each, "value", speed) or 0) * base) for each in matrix])
    return {}


def _numbers_in(matrix: Element, tag: str) -> list[int]:
    """hwloc spreads a long list over several elements."""
    text = " ".join(part.text or "" for part in matrix.findall(tag))
    return [parse_id(word, 1 << 62) for word in text.split()]


def _rows(order: list[int], values: list[int]) -> dict[int, dict[int, int]]:
    if len(values) != len(order) ** 2:
        return {}
    size = len(order)
    return {
        node: dict(zip(order, values[row * size : (row + 1) * size], strict=True)) for row, node in enumerate(order)
    }
