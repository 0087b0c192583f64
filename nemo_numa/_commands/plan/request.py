"""What `plan` or `capture` was asked: which machine, with which options and what-ifs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from nemo_numa._captures.device_details import with_device_details
from nemo_numa._captures.reader import read_topology
from nemo_numa._captures.topology import USE_A_CAPTURE, Topology
from nemo_numa._commands.plan.plan import Plan, distinct, make_plan
from nemo_numa._files.inputs import display_name
from nemo_numa._rank import options
from nemo_numa._rank.discovery import discover
from nemo_numa._rank.errors import InputError, Notice, NumaError
from nemo_numa._rank.gpus import DEVICE_LIST, device_list
from nemo_numa._rank.gpus.nvidia import names_ids, visible_indices
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.idsets import parse_list
from nemo_numa._rank.machine import Limits, Machine
from nemo_numa._rank.options import MOST_RANKS
from nemo_numa._rank.plan.memory import why_auto_means_host


@dataclass(frozen=True)
class Request:
    topology: str | None = None  # None: this machine.
    binding: Mapping[str, str] = field(default_factory=dict)
    ranks: int | None = None
    visible_devices: str | None = None
    allowed_cpus: str | None = None


def answer(request: Request, environ: Mapping[str, str]) -> tuple[Plan, str]:
    """The plan, and the format of the source."""
    settings = options.resolve(options.merge(request.binding, environ, {}), environ)
    if request.ranks is not None and not 1 <= request.ranks <= MOST_RANKS:
        raise InputError("bad-option", f"--ranks cannot be {request.ranks}", f"use a number from 1 to {MOST_RANKS}")
    topology = _read(request, settings, environ)
    machine = topology.machine
    if request.visible_devices is not None:
        machine = _with_visible_devices(machine, request.visible_devices)
    if request.allowed_cpus is not None:
        machine = _with_cpuset(machine, request.allowed_cpus)
    if settings.nic_export and not all(port.named for port in machine.ports):
        raise InputError("missing-data", "nic_export needs the NICs' names, which the file lacks", USE_A_CAPTURE)
    try:
        plan = make_plan(machine, settings, request.ranks, tolerant=settings.on_error == "warn")
    except NumaError as error:
        if error.code == "cpuset-misses-node" and request.topology and request.allowed_cpus is None:
            remedy = f"replace the file's cpuset with --allowed-cpus, or {error.remedy}"
            raise NumaError(error.code, error.cause, remedy) from None
        raise
    warnings = distinct([*topology.notes, *source_warnings(machine, settings), *plan.warnings])
    return replace(plan, warnings=warnings), topology.format


def machine_to_capture(environ: Mapping[str, str]) -> tuple[Machine, list[Notice]]:
    """This machine, and the warnings about it."""
    # The other options play no part, so an invalid one must not stop the capture.
    timeout = {name: value for name, value in options.from_environment(environ).items() if name == "driver_timeout"}
    settings = options.resolve(timeout, {})
    machine = read_live(settings, environ, Tree())
    warnings = list(source_warnings(machine, settings))
    if machine.no_driver and not warnings:
        warnings.append(machine.no_driver)
    return machine, warnings


def _read(request: Request, settings: options.Settings, environ: Mapping[str, str]) -> Topology:
    if request.topology is None:
        if request.visible_devices is not None:  # The driver is asked for MIG ids only if the variable names one.
            environ = {**environ, DEVICE_LIST: request.visible_devices}
        return Topology(read_live(settings, environ, Tree()), "live")
    topology = read_topology(request.topology)
    if topology.no_gpus and not topology.machine.gpus and not settings.nodes_by_rank:
        cause = f"{display_name(request.topology)}: no GPU can be found, since {topology.no_gpus}"
        raise InputError("no-gpu", cause, f"name each rank's node with --numa-nodes 0,0,1,1, or {USE_A_CAPTURE}")
    return topology


def read_live(settings: options.Settings, environ: Mapping[str, str], tree: Tree) -> Machine:
    """If the driver gives no answer, as in a container that lacks it, the GPUs on the PCI bus stand in."""
    machine = discover(settings, environ, tree, whole=True)
    if machine.no_driver and machine.hidden_gpus:
        devices = device_list(environ)
        visible = None if names_ids(devices) else visible_indices(devices, machine.hidden_gpus)  # The bus has no UUIDs.
        machine = replace(machine, gpus=machine.hidden_gpus, hidden_gpus=(), visible=visible)
    return with_device_details(machine, tree)


def _with_visible_devices(machine: Machine, devices: str) -> Machine:
    """Apply --visible-devices. CUDA would silently drop a wrong entry, but here it is more useful to report it."""
    visible = visible_indices(devices, machine.gpus) or ()
    if len(visible) < len(devices.strip().removesuffix(",").split(",")):
        cause = f"--visible-devices {devices[:200]!r} repeats a GPU, or has one outside the {len(machine.gpus)} known"
        ids = ", or UUIDs" if any(gpu.ids for gpu in machine.gpus) else " (this source has no UUIDs)"
        raise InputError("bad-option", cause, f"list GPU indices such as 0,1{ids}")
    return replace(machine, visible=visible, order_known=machine.order_known or names_ids(devices))


def _with_cpuset(machine: Machine, allowed: str) -> Machine:
    try:
        cpus = parse_list(allowed)
    except ValueError:
        cpus = frozenset()
    if not cpus:
        raise InputError("bad-option", f"--allowed-cpus cannot be {allowed[:200]!r}", "use a list such as 0-15,64-79")
    return replace(machine, limits=replace(machine.limits or Limits(), affinity=cpus, cpuset=cpus))


def source_warnings(machine: Machine, settings: options.Settings) -> Iterator[Notice]:
    """Warnings about gaps in the source, through which the plan may differ from what real ranks will get."""
    if machine.no_driver and machine.gpus and not settings.nodes_by_rank:
        cause = f"the GPUs are those on the PCI bus, but a rank needs the driver, and {machine.no_driver.cause}"
        yield Notice(machine.no_driver.code, cause, machine.no_driver.remedy)
    if not machine.nodes_numbered:
        yield Notice("nodes-unnumbered", "the file lacks the numbers of the GPUs' NUMA nodes", USE_A_CAPTURE)
    means_host = settings.memory == "host" or (settings.memory == "auto" and why_auto_means_host(machine))
    if not machine.all_nodes and means_host:
        cause = "the file lists only the nodes that have devices, so memory=host may take in more than are shown"
        yield Notice("nodes-missing", cause, USE_A_CAPTURE)
    if isinstance(settings.numa_nodes, dict):
        devices = [*(gpu.location for gpu in machine.gpus + machine.hidden_gpus), *(p.location for p in machine.ports)]
        if unknown := sorted(settings.numa_nodes.keys() - {device.address for device in devices}):
            cause = f"numa_nodes names {','.join(unknown)}, where there is no GPU or NIC"
            yield Notice("unknown-address", cause, "correct --numa-nodes (NEMO_NUMA_NODES)")
