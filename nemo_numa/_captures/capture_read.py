"""Reading our own capture. Keys that this release doesn't know are passed over."""

from __future__ import annotations

import json
import re
import reprlib
from typing import Any

from nemo_numa._captures import bounds
from nemo_numa._captures.capture_write import KIND, SCHEMA
from nemo_numa._captures.pci_devices import check_unique
from nemo_numa._captures.topology import USE_A_CAPTURE, Topology, lacks
from nemo_numa._rank.errors import InputError, Notice
from nemo_numa._rank.idsets import ID_LIMIT, parse_id
from nemo_numa._rank.machine import Gpu, Limits, Location, Machine, Node, Port
from nemo_numa._rank.pci import normalize_address

_START = re.compile(r'\{\s{0,200}"')
_KIND_NAMES = {int: "a whole number", float: "a number", str: "text", bool: "true or false", list: "a list"}
_LARGEST = 1 << 62


def find_start(text: str) -> int | None:
    """Where a JSON object starts, after any prompt or code fence."""
    found = _START.search(text)
    return found.start() if found else None


def read_capture(text: str) -> Topology:
    bounds.check_count(text.count("{") + text.count("["), bounds.ITEMS, "JSON objects and lists")
    try:
        document, end = json.JSONDecoder(object_pairs_hook=_without_repeats).raw_decode(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"its JSON is damaged or cut short ({error})") from None
    if document.get("kind") != KIND:
        raise InputError("unknown-format", f'it is JSON, but no capture: its "kind" is not {KIND}', USE_A_CAPTURE)
    if find_start(text[end:]) is not None:
        raise InputError("several-machines", "it holds more than one JSON object", "keep one capture in a file")
    top = _Fields(document, "the capture", bounds.CpuSets())
    if (schema := top.required("schema", int)) != SCHEMA:
        cause = f"it is a capture of schema {schema}, and this release reads schema {SCHEMA}"
        raise InputError("unknown-version", cause, "upgrade nemo-numa")
    return Topology(_machine(top), "capture")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        check_unique((key for key, _ in pairs), "key")
    return fields


class _Fields:
    """One JSON object, whose values are checked as they are taken. An absent key reads as null."""

    def __init__(self, values: dict[str, Any], owner: str, sets: bounds.CpuSets) -> None:
        self._values = values
        self._owner = owner
        self._sets = sets

    def checked(self, key: str, value: Any, kind: type) -> Any:
        if kind is float and type(value) is int:
            kind = int
        elif kind is int and type(value) is float and value.is_integer():
            value = int(value)
        if (isinstance(value, int | float) and not 0 <= value < _LARGEST) or type(value) is not kind:
            expected = _KIND_NAMES.get(kind, "an object") + (" from 0 up" if kind in (int, float) else "")
            raise ValueError(f'"{key}" in {self._owner} holds {reprlib.repr(value)}, and needs {expected}')
        return value

    def required(self, key: str, kind: type) -> Any:
        if self._values.get(key) is None:
            raise lacks(f'"{key}" in {self._owner}')
        return self.checked(key, self._values[key], kind)

    def optional(self, key: str, kind: type) -> Any:
        return None if self._values.get(key) is None else self.required(key, kind)

    def entries(self, key: str, kind: type, limit: int) -> tuple[Any, ...]:
        values = self.optional(key, list) or ()
        bounds.check_count(len(values), limit, f'entries in "{key}"')
        return tuple(self.checked(key, value, kind) for value in values)

    def child(self, key: str) -> _Fields:
        return _Fields(self.optional(key, dict) or {}, f'"{key}"', self._sets)

    def children(self, key: str, limit: int) -> list[_Fields]:
        values = self.entries(key, dict, limit)
        return [_Fields(value, f'entry {place} of "{key}"', self._sets) for place, value in enumerate(values)]

    def ids(self, key: str) -> frozenset[int] | None:
        text = self.optional(key, str)
        return None if text is None else self._sets.from_list(text)

    def groups(self, key: str) -> tuple[frozenset[int], ...] | None:
        groups = tuple(filter(None, map(self._sets.from_list, self.entries(key, str, ID_LIMIT))))
        if sum(map(len, groups)) > len(frozenset().union(*set(groups))):
            raise ValueError(f'a CPU is in more than one entry of "{key}"')
        return groups or None


def _machine(top: _Fields) -> Machine:
    for key in ("nodes", "gpus", "ports"):
        top.required(key, list)
    listed = top.children("nodes", bounds.NODES)
    check_unique((str(node.required("id", int)) for node in listed), "node")
    nodes = {parse_id(str(node.required("id", int))): _node(node) for node in listed}
    if not any(node.cpus for node in nodes.values()):
        raise lacks("a node with CPUs")
    gpus, hidden = (tuple(map(_gpu, top.children(key, bounds.GPUS))) for key in ("gpus", "hidden_gpus"))
    check_unique((gpu.location.address for gpu in gpus + hidden), "GPU")
    ports = tuple(map(_port, top.children("ports", bounds.PORTS)))
    check_unique((port.label for port in ports), "port")
    visible = None if top.optional("visible", list) is None else top.entries("visible", int, bounds.GPUS)
    if any(index >= len(gpus) for index in visible or ()):
        raise ValueError(f'"visible" names a GPU beyond the {len(gpus)} in "gpus"')
    limits, driver = top.child("limits"), top.child("no_driver")
    no_driver = None
    if top.optional("no_driver", dict):
        no_driver = Notice(*(driver.required(key, str) for key in ("code", "cause", "remedy")))
    return Machine(
        nodes,
        gpus,
        ports,
        cores=top.groups("cores"),
        caches=top.groups("caches"),
        sockets=top.groups("sockets"),
        limits=Limits(
            limits.ids("affinity"), limits.ids("cpuset"), limits.ids("memory_nodes"), limits.optional("memory", int)
        ),
        visible=visible,
        order_known=top.optional("order_known", bool) is not False,
        hidden_gpus=hidden,
        no_driver=no_driver,
    )


def _node(node: _Fields) -> Node:
    node.required("cpus", str)
    stated = node.optional("distances", dict) or {}
    distances = {parse_id(other): node.checked("distances", distance, int) for other, distance in stated.items()}
    return Node(node.ids("cpus"), node.optional("memory", int), distances or None)


def _location(device: _Fields) -> Location:
    address = device.optional("pci", str)
    return Location(
        None if address is None else normalize_address(address),
        device.optional("node", int),
        device.ids("local_cpus"),
        device.entries("path", str, bounds.NESTING),
        device.optional("fault", str),
    )


def _gpu(gpu: _Fields) -> Gpu:
    gpu.required("pci", str)
    return Gpu(_location(gpu), gpu.optional("model", str))


def _port(port: _Fields) -> Port:
    if not port.required("name", str):
        raise lacks("the name of a port")
    return Port(
        port.required("name", str),
        port.required("port", int),
        _location(port),
        port.optional("kind", str),
        port.optional("state", str),
        port.optional("rate", float),
        can_open=port.optional("can_open", bool),
    )
