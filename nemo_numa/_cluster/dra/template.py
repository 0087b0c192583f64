"""Writing a ResourceClaimTemplate for some GPUs and their nearest NICs, for `cluster claim`."""

import json
from dataclasses import dataclass, replace

from nemo_numa._cluster.admission.alignment import Verdict
from nemo_numa._cluster.dra.allocator import allocate
from nemo_numa._cluster.dra.claims import MOST_IN_A_CLAIM, read_claim
from nemo_numa._cluster.dra.devices import DeviceCatalog, DraDevice
from nemo_numa._cluster.dra.kinds import SAVE_COMMAND, TEMPLATE
from nemo_numa._cluster.dra.pairing import NIC_NODE, Pairing, by_address, by_attribute
from nemo_numa._cluster.dra.selectors import class_members
from nemo_numa._cluster.gpus import VENDORS
from nemo_numa._cluster.model.objects import as_object
from nemo_numa._cluster.names import Object
from nemo_numa._notices import some
from nemo_numa._rank.errors import InputError, Notice, counted
from nemo_numa._rank.machine import Machine

_RDMA = "dra.net/rdma"


@dataclass(frozen=True)
class TemplateOptions:
    """The flags of `cluster claim`."""

    gpus: int
    name: str
    node: str | None = None  # The node whose devices stand for those of all nodes.
    gpu_class: str | None = None
    nic_class: str | None = None
    machine: Machine | None = None
    first_gpu: int | None = None


@dataclass(frozen=True)
class GeneratedTemplate:
    template: Object
    node: str
    paired_by: str  # An attribute, or "address".
    warnings: list[Notice]


def _known_class(catalog: DeviceCatalog, name: str | None, flag: str) -> str:
    if name is not None and name in catalog.classes:
        return name
    cause = f"there is no DeviceClass {name}" if name else f"no DeviceClass is clearly the one for {flag}"
    choice = f"set {flag} to one of {some(sorted(catalog.classes), 10)}"
    raise InputError("no-device-class", cause, choice if catalog.classes else f"save the classes too: {SAVE_COMMAND}")


def _gpus(catalog: DeviceCatalog, options: TemplateOptions) -> tuple[str, str, list[DraDevice]]:
    """The GPUs' class, the first node that has enough GPUs, and that node's GPUs."""
    usual = next((vendor.device_class for vendor in VENDORS if vendor.device_class in catalog.classes), None)
    gpu_class = _known_class(catalog, options.gpu_class or usual, "--gpu-class")
    most = 0
    for node, offered in catalog.local.items():
        if options.node not in (None, node):
            continue
        gpus = list(class_members(catalog, gpu_class, offered.devices))
        if len(gpus) >= options.gpus:
            return gpu_class, node, gpus
        most = max(most, len(gpus))
    where = f"the slices of {options.node} have" if options.node else "the largest node has"
    raise InputError(
        "too-few-devices", f"{where} {counted(most, 'device')} of the class {gpu_class}", "check --gpus and --node"
    )


def _nics(catalog: DeviceCatalog, options: TemplateOptions, node: str) -> tuple[str, list[DraDevice]]:
    """The NICs' class, and the node's NICs.

    The default class has the most RDMA devices. Among equals it has the fewest other devices.
    """
    devices = catalog.local[node].devices
    ranking = []
    for name in catalog.classes:
        members = list(class_members(catalog, name, devices))
        if rdma := sum(device.value(_RDMA) is True for device in members):
            ranking.append((-rdma, len(members), name))
    best_class = min(ranking)[2] if ranking else None
    nic_class = _known_class(catalog, options.nic_class or best_class, "--nic-class")
    nics = [device for device in class_members(catalog, nic_class, devices) if device.value(_RDMA) is not False]
    if not nics:
        raise InputError("too-few-devices", f"{node} has no RDMA NIC of the class {nic_class}", "check --nic-class")
    return nic_class, nics


def _read(attribute: str, default: object) -> str:
    """A CEL expression that reads the attribute, and gives `default` for a device without the attribute."""
    domain, _, name = attribute.partition("/")
    return f'device.attributes["{domain}"].?{name}.orValue({json.dumps(default)})'


def _request(name: str, class_name: str, devices: list[DraDevice], address_attribute: str) -> Object:
    """With an `address_attribute`, the request names these very devices. Otherwise it only asks for as many."""
    exactly: Object = {"deviceClassName": class_name, "count": len(devices)}
    if address_attribute:
        addresses = [device.value(address_attribute) for device in devices]
        expression = f"{_read(address_attribute, '')} in {json.dumps(addresses)}"
        exactly["selectors"] = [{"cel": {"expression": expression}}]
    elif all(device.value(_RDMA) for device in devices):
        exactly["selectors"] = [{"cel": {"expression": f"{_read(_RDMA, False)} == true"}}]
    return {"name": name, "exactly": exactly}


def _pair(gpus: list[DraDevice], nics: list[DraDevice], node: str, options: TemplateOptions) -> Pairing:
    """An attribute is better than addresses, because it lets the scheduler pick any devices that are free."""
    if options.first_gpu is None and (pairing := by_attribute(gpus, nics, options.gpus)):
        return pairing
    if options.machine is None:
        cause = f"no attribute in the slices of {node} tells which NICs are near {options.gpus} of its GPUs"
        remedy = "run `nemo-numa capture host.json` on that node, and add --topology host.json"
        raise InputError("needs-topology", cause, remedy)
    return by_address(gpus, nics, options.gpus, options.machine, options.first_gpu or 0)


def write_template(catalog: DeviceCatalog, options: TemplateOptions) -> GeneratedTemplate:
    gpu_class, node, gpus = _gpus(catalog, options)
    nic_class, nics = _nics(catalog, options, node)
    pairing = _pair(gpus, nics, node, options)

    requests, constraints = [], []
    for number, group in enumerate(pairing.groups):
        letter = chr(ord("a") + number)  # A number would read like a device's name.
        names = [f"gpus-{letter}", f"nics-{letter}"]
        requests.append(_request(names[0], gpu_class, group.gpus, pairing.gpu_address))
        requests.append(_request(names[1], nic_class, group.nics, pairing.nic_address))
        if pairing.attribute:
            constraints.append({"requests": names, "matchAttribute": pairing.attribute})
    if pairing.on_one_node:
        nic_requests = [request["name"] for request in requests if request["name"].startswith("nics-")]
        constraints.append({"requests": nic_requests, "matchAttribute": NIC_NODE})
    devices = {"requests": requests, "constraints": constraints} if constraints else {"requests": requests}
    template = {
        "apiVersion": TEMPLATE.api_version,
        "kind": TEMPLATE.name,
        "metadata": {"name": options.name},
        "spec": {"spec": {"devices": devices}},
    }

    # Check the template as `cluster fit` would, on the node with all its devices free.
    remedy = "ask for fewer GPUs; a pod can name several claims"
    if len(requests) > MOST_IN_A_CLAIM:
        raise InputError("claim-cannot-fit", f"the claim would have {len(requests)} requests", remedy)
    claim = read_claim(as_object(template, "the template"), options.name)
    outcome = allocate([claim], replace(catalog, taken=set(), knows_use=True), node)
    if outcome.answer is Verdict.NEVER:
        raise InputError("claim-cannot-fit", f"on {node}, {outcome.reason}", remedy)
    warnings = list(pairing.warnings)
    if outcome.answer is Verdict.UNCHECKED:
        warnings.append(Notice("claims-caveat", f"on {node}, {outcome.reason}", "try the template with one pod"))
    return GeneratedTemplate(template, node, pairing.attribute or "address", warnings)
