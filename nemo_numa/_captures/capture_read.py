"""Reads the JSON that `nemo-numa capture` writes. Keys that this release doesn't know are passed over."""

import json
import re
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator, StrictBool

from nemo_numa._captures import bounds
from nemo_numa._captures.capture_write import KIND, SCHEMA
from nemo_numa._captures.pci_devices import check_unique
from nemo_numa._captures.topology import USE_A_CAPTURE, Topology, lacks
from nemo_numa._files.validation import EMPTY, Expected, Many, Schema, validate
from nemo_numa._rank.errors import InputError, Notice
from nemo_numa._rank.idsets import ID_LIMIT, parse_id
from nemo_numa._rank.machine import Gpu, Limits, Location, Machine, Node, Port, PriorityCores
from nemo_numa._rank.pci import normalize_address

OBJECT_START = re.compile(r'\{\s{0,200}"')
_LARGEST = 1 << 62


def _number(value: Any) -> Any:
    if type(value) not in (int, float) or not 0 <= value < _LARGEST:
        raise Expected("a number from 0 up")
    return value


def _whole(value: Any) -> int:
    if _number(value) % 1:
        raise Expected("a whole number")
    return int(value)


def _at_most(limit: int, what: str) -> BeforeValidator:
    def check(entries: object) -> object:
        if isinstance(entries, list):
            bounds.check_count(len(entries), limit, what)
        return entries

    return BeforeValidator(check)


_Whole = Annotated[int, PlainValidator(_whole)]
_CpuGroups = Annotated[Many[str], _at_most(ID_LIMIT, "groups of CPUs")]


class _Header(Schema):
    version: _Whole = Field(alias="schema")

    @classmethod
    def refusal(cls, place: str, path: str, found: str | None, expected: str) -> InputError:
        if found is None:
            return lacks(f'"{path}" in {place}')
        cause = f'"{path}" in {place} holds {found}, and needs {expected}'
        return InputError("bad-file", cause, "copy or save it again, whole and unedited")


class _Node(Schema):
    id: _Whole
    cpus: str
    memory: _Whole | None = None
    distances: dict[str, _Whole] = EMPTY


class _Device(Schema):
    pci: str | None = None
    node: _Whole | None = None
    local_cpus: str | None = None
    path: Annotated[Many[str], _at_most(bounds.NESTING, "bridges above a device")] = ()
    fault: str | None = None


class _Gpu(_Device):
    pci: str
    model: str | None = None
    memory_node: _Whole | None = None


class _Port(_Device):
    name: str
    port: _Whole
    kind: str | None = None
    state: str | None = None
    rate: Annotated[float, PlainValidator(_number)] | None = None
    can_open: StrictBool | None = None
    defect: str | None = None
    dpu: StrictBool = False
    subnet: str | None = None


class _Limits(Schema):
    affinity: str | None = None
    cpuset: str | None = None
    memory_nodes: str | None = None
    memory: _Whole | None = None


class _Notice(Schema):
    code: str
    cause: str
    remedy: str


class _PriorityCores(Schema):
    cpus: str
    source: str


class _Capture(_Header):
    """Schema 1, as `capture_write` writes it."""

    nodes: Annotated[Many[_Node], _at_most(bounds.NODES, "NUMA nodes")]
    gpus: Annotated[Many[_Gpu], _at_most(bounds.GPUS, "GPUs")]
    ports: Annotated[Many[_Port], _at_most(bounds.PORTS, "NIC ports")]
    hidden_gpus: Annotated[Many[_Gpu], _at_most(bounds.GPUS, "GPUs")] = ()
    visible: Annotated[Many[_Whole], _at_most(bounds.GPUS, "visible GPUs")] | None = None
    cores: _CpuGroups = ()
    caches: _CpuGroups = ()
    sockets: _CpuGroups = ()
    isolated: str | None = None
    priority_cores: _PriorityCores | None = None
    gpu_memory_nodes: StrictBool = False
    preferred_many: StrictBool = True
    gvisor: StrictBool = False
    nccl_filter: str = ""
    limits: _Limits = EMPTY
    order_known: StrictBool = True
    no_driver: _Notice | None = None


def read_capture(text: str) -> Topology:
    bounds.check_count(text.count("{") + text.count("["), bounds.ITEMS, "JSON objects and lists")
    try:
        document, end = json.JSONDecoder(object_pairs_hook=_without_repeats).raw_decode(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"its JSON is damaged or cut short ({error})") from None
    if document.get("kind") != KIND:
        raise InputError("unknown-format", f'it is JSON, but no capture: its "kind" is not {KIND}', USE_A_CAPTURE)
    if OBJECT_START.search(text, end):
        raise InputError("several-machines", "it holds more than one JSON object", "keep one capture in a file")
    version = validate(_Header, document, "the capture").version
    if version != SCHEMA:
        cause = f"it is a capture of schema {version}, and this release reads schema {SCHEMA}"
        raise InputError("unknown-version", cause, "upgrade nemo-numa")
    return Topology(_machine(validate(_Capture, document, "the capture")), "capture")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        check_unique((key for key, _ in pairs), "key")
    return fields


def _machine(capture: _Capture) -> Machine:
    sets = bounds.CpuSets()
    nodes = _nodes(capture.nodes, sets)

    gpus = tuple(Gpu(_location(gpu, sets), gpu.model, memory_node=gpu.memory_node) for gpu in capture.gpus)
    hidden_gpus = tuple(Gpu(_location(gpu, sets), gpu.model) for gpu in capture.hidden_gpus)
    check_unique((gpu.location.address for gpu in gpus + hidden_gpus), "GPU")
    if capture.visible and max(capture.visible) >= len(gpus):
        raise ValueError(f'"visible" names a GPU beyond the {len(gpus)} in "gpus"')

    ports = tuple(_port(port, sets) for port in capture.ports)
    check_unique((port.label for port in ports), "port")

    limits, driver, priority = capture.limits, capture.no_driver, capture.priority_cores
    return Machine(
        nodes,
        gpus,
        ports,
        cores=_groups(capture.cores, "cores", sets),
        caches=_groups(capture.caches, "caches", sets),
        sockets=_groups(capture.sockets, "sockets", sets),
        limits=Limits(
            _ids(limits.affinity, sets), _ids(limits.cpuset, sets), _ids(limits.memory_nodes, sets), limits.memory
        ),
        isolated=_ids(capture.isolated, sets) or frozenset(),
        priority=PriorityCores(_ids(priority.cpus, sets) or frozenset(), priority.source) if priority else None,
        reports_gpu_memory=capture.gpu_memory_nodes,
        has_preferred_many=capture.preferred_many,
        is_gvisor=capture.gvisor,
        nccl_filter=capture.nccl_filter,
        visible=capture.visible,
        order_known=capture.order_known,
        hidden_gpus=hidden_gpus,
        no_driver=Notice(driver.code, driver.cause, driver.remedy) if driver else None,
    )


def _ids(text: str | None, sets: bounds.CpuSets) -> frozenset[int] | None:
    return None if text is None else sets.from_list(text)


def _groups(texts: tuple[str, ...], key: str, sets: bounds.CpuSets) -> tuple[frozenset[int], ...] | None:
    groups = [group for group in map(sets.from_list, texts) if group]
    seen: set[int] = set()
    for group in groups:
        if group & seen:
            raise ValueError(f'a CPU is in more than one entry of "{key}"')
        seen |= group
    return tuple(groups) or None


def _nodes(listed: tuple[_Node, ...], sets: bounds.CpuSets) -> dict[int, Node]:
    check_unique((str(node.id) for node in listed), "node")
    nodes = {}
    for node in listed:
        distances = {parse_id(other): distance for other, distance in node.distances.items()}
        nodes[parse_id(str(node.id))] = Node(sets.from_list(node.cpus), node.memory, distances or None)
    if not any(node.cpus for node in nodes.values()):
        raise lacks("a node with CPUs")
    return nodes


def _location(device: _Device, sets: bounds.CpuSets) -> Location:
    address = None if device.pci is None else normalize_address(device.pci)
    return Location(address, device.node, _ids(device.local_cpus, sets), device.path, device.fault)


def _port(port: _Port, sets: bounds.CpuSets) -> Port:
    if not port.name:
        raise lacks("the name of a port")
    found = Port(port.name, port.port, _location(port, sets), port.kind, port.state, port.rate, can_open=port.can_open)
    return replace(found, defect=port.defect, dpu=port.dpu, subnet=port.subnet)
