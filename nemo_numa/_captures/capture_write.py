"""Writes a capture: JSON with one line for each node and device, and nothing that identifies the host."""

import json
import os
import re
from collections.abc import Iterable

from nemo_numa._rank.idsets import format_list
from nemo_numa._rank.machine import Gpu, Limits, Location, Machine, Port

KIND = "nemo-numa-capture"
SCHEMA = 1

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_GUID_IN_NAME = re.compile(r"(?<=x)[0-9a-f]{12,16}")  # udev can name an RDMA device after its GUID or MAC.


def capture_text(machine: Machine) -> str:
    limits = machine.limits or Limits()
    driver, priority = machine.no_driver, machine.priority
    fields: dict[str, object] = {
        "schema": SCHEMA,
        "kind": KIND,
        "nodes": [
            {"id": number, "cpus": _ids(node.cpus), "memory": node.memory, "distances": node.distances}
            for number, node in sorted(machine.nodes.items())
        ],
        "sockets": _groups(machine.sockets),
        "caches": _groups(machine.caches),
        "cores": _groups(machine.cores),
        **({"isolated": format_list(machine.isolated)} if machine.isolated else {}),
        **({"priority_cores": {"cpus": _ids(priority.cpus), "source": priority.source}} if priority else {}),
        **({"gpu_memory_nodes": True} if machine.reports_gpu_memory else {}),
        **({} if machine.has_preferred_many else {"preferred_many": False}),
        **({"gvisor": True} if machine.is_gvisor else {}),
        "limits": {
            "affinity": _ids(limits.affinity),
            "cpuset": _ids(limits.cpuset),
            "memory_nodes": _ids(limits.memory_nodes),
            "memory": limits.memory,
        },
        "gpus": [_gpu(gpu) for gpu in machine.gpus],
        "visible": machine.visible,
        "order_known": machine.order_known,
        "hidden_gpus": [_gpu(gpu) for gpu in machine.hidden_gpus],
        "no_driver": driver and {"code": driver.code, "cause": _anonymous(driver.cause), "remedy": driver.remedy},
        **({"nccl_filter": machine.nccl_filter} if machine.nccl_filter else {}),
        "ports": [_port(port) for port in machine.ports],
    }
    return "{\n" + ",\n".join(f'  "{key}": {_value_text(value)}' for key, value in fields.items()) + "\n}\n"


def _value_text(value: object) -> str:
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(f"    {json.dumps(entry)}" for entry in value) + "\n  ]"
    return json.dumps(value)


def _ids(ids: Iterable[int] | None) -> str | None:
    return None if ids is None else format_list(ids)


def _groups(groups: tuple[frozenset[int], ...] | None) -> tuple[str, ...] | None:
    return tuple(map(format_list, groups)) if groups else None


def _anonymous(message: str) -> str:
    """A driver's error message is free text, and may hold the host's name or a GPU's UUID."""
    host = re.escape(os.uname().nodename)
    return re.sub(rf"(?<![\w.-]){host}(?![\w-])", "HOST", _UUID.sub("UUID", message))


def _location(location: Location) -> dict[str, object]:
    fields = {"pci": location.address, "node": location.node, "local_cpus": _ids(location.local_cpus)}
    return {**fields, "path": location.path, **({"fault": location.fault} if location.fault else {})}


def _gpu(gpu: Gpu) -> dict[str, object]:
    memory = {} if gpu.memory_node is None else {"memory_node": gpu.memory_node}
    return {"model": gpu.model, **memory, **_location(gpu.location)}


def _port(port: Port) -> dict[str, object]:
    return {
        "name": _GUID_IN_NAME.sub((port.location.address or "").replace(":", "-"), port.name),
        "port": port.number,
        "kind": port.kind,
        "state": port.state,
        "rate": port.rate,
        "can_open": port.can_open,
        **({"defect": port.defect} if port.defect else {}),
        **({"dpu": True} if port.dpu else {}),
        **({"subnet": port.subnet} if port.subnet else {}),
        **_location(port.location),
    }
