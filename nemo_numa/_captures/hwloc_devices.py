"""Reads the GPUs and RDMA ports from the PCI tree of hwloc XML."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from nemo_numa._captures.pci_devices import check_unique, in_order, is_dpu, is_efa
from nemo_numa._captures.topology import unnamed_port
from nemo_numa._captures.xml_document import Element, attribute, required, speed
from nemo_numa._rank.idsets import parse_id
from nemo_numa._rank.machine import Gpu, Location, Port
from nemo_numa._rank.pci import NVIDIA, is_gpu, normalize_address

_PCI_TYPE = re.compile(r"([0-9a-f]{4}) +\[([0-9a-f]{4}):([0-9a-f]{4})\]", re.IGNORECASE)
_PORT_STATE = re.compile(r"Port(\d{1,3})State")
_STATES = {"1": "DOWN", "2": "INIT", "3": "ARMED", "4": "ACTIVE", "5": "ACTIVE_DEFER"}
# hwloc names an "OS device" for each library that sees a GPU, such as cuda3. CUDA's number outranks NVML's.
_NVIDIA_NAMES = ("cuda", "nvml")
_RSMI_NAME, _OPENCL_NAME = "rsmi", r"opencl\d+d"
_INFINIBAND_CLASSES = (0x0207, 0x0C06)
_OPENFABRICS, _OPENFABRICS_BIT = 3, 1 << 5  # Version 3 turned the kinds of OS device into bits.


@dataclass(frozen=True)
class _HwlocDevice:
    location: Location
    pci_class: int
    vendor: int
    device: int
    link_rate: float | None
    os_devices: list[Element]

    @property
    def kind(self) -> str | None:
        if is_efa(self.vendor, self.device):
            return "efa"
        return "infiniband" if self.pci_class in _INFINIBAND_CLASSES else None

    def as_gpu(self) -> Gpu:
        """Only a GPU's first partition has the model's name, so blank values are passed over."""
        infos = {name: value for each in self.os_devices for name, value in _infos(each).items() if value}
        return Gpu(self.location, infos.get("GPUModel"), tuple(infos.get("NVIDIAUUID", "").split()))


class HwlocDevices:
    def __init__(self, root: Element, local_to: Callable[[Element], frozenset[int] | None], version: int) -> None:
        self._root = root
        self._local_to = local_to
        self._version = version
        self._devices = list(self._walk(root, root, ()))

    def _walk(self, element: Element, holder: Element, path: tuple[str, ...]) -> Iterator[_HwlocDevice]:
        """`holder` is the nearest object above that has CPUs. hwloc found those CPUs local to the devices below it."""
        kind = element.get("type")
        if kind == "PCIDev":
            location = Location(required(element, "pci_busid", normalize_address), None, self._local_to(holder), path)
            gigabytes = attribute(element, "pci_link_speed", speed)
            link_rate = round(gigabytes * 8, 1) if gigabytes else None
            os_devices = element.findall("object[@type='OSDev']")
            yield _HwlocDevice(location, *required(element, "pci_type", _pci_ids), link_rate, os_devices)
        elif kind == "Bridge":
            path = (*path, attribute(element, "pci_busid", normalize_address) or _host_bridge(element))
        elif element.get("cpuset"):
            holder = element
        for child in element.findall("object"):
            yield from self._walk(child, holder, path)

    def gpus(self) -> tuple[Gpu, ...]:
        found = [each for each in self._devices if is_gpu(each.vendor, each.pci_class, each.device)]
        nvidia = [each for each in found if each.vendor == NVIDIA]
        amd = [each for each in found if each.vendor != NVIDIA]
        # Where there are two vendors' GPUs, NVIDIA's count, unless only AMD's library saw any.
        seen_by_nvidia = any(_numbers(each.os_devices, name) for each in nvidia for name in _NVIDIA_NAMES)
        seen_by_amd = any(_numbers(each.os_devices, _RSMI_NAME) for each in amd)
        if nvidia and (seen_by_nvidia or not seen_by_amd):
            name = "cuda" if all(_numbers(each.os_devices, "cuda") for each in nvidia) else "nvml"
            return in_order((each.as_gpu(), _numbers(each.os_devices, name)[:1]) for each in nvidia)
        return self._amd_gpus(amd, _RSMI_NAME if seen_by_amd else _OPENCL_NAME)

    def _amd_gpus(self, packages: list[_HwlocDevice], name: str) -> tuple[Gpu, ...]:
        """A partitioned GPU has one OS device for each partition: rsmi0 to rsmi5 for an MI300A in CPX mode."""
        numbers = [_numbers(package.os_devices, name) for package in packages]
        # hwloc hangs a partition above the PCI devices if it finds no device with the partition's address. The
        # partitions of a GPU are numbered in a row, so a stray rsmi7 belongs to the GPU that has rsmi6.
        owners = {number: own for own in numbers for number in own}
        for stray in _numbers(self._root.iter("object"), _RSMI_NAME) if name == _RSMI_NAME else ():
            if stray not in owners and stray - 1 in owners:
                owners[stray] = owners[stray - 1]
                owners[stray].append(stray)
        return in_order((package.as_gpu(), own) for package, own in zip(packages, numbers, strict=True))

    def why_no_gpus(self) -> str:
        if not self._devices:
            return "it lacks the PCI devices, which lstopo leaves out under --no-io"
        return f"none of its {len(self._devices)} PCI devices is an NVIDIA or AMD GPU"

    def ports(self) -> tuple[Port, ...]:
        if not any(each.os_devices for each in self._devices):  # lstopo left out the NICs' names.
            return tuple(unnamed_port(each.location, each.kind, each.link_rate) for each in self._devices if each.kind)
        ports = []
        for each in self._devices:
            for os_device in filter(self._is_rdma, each.os_devices):
                name = required(os_device, "name", str)
                for number, state in _port_states(os_device).items():
                    port = Port(name, number, each.location, each.kind, state, link_rate=each.link_rate)
                    port.dpu = is_dpu(each.vendor, each.device)
                    ports.append(port)
        check_unique((port.label for port in ports), "port")
        return tuple(ports)

    def _is_rdma(self, os_device: Element) -> bool:
        kind = attribute(os_device, "osdev_type", parse_id) or 0
        return bool(kind & _OPENFABRICS_BIT) if self._version > 2 else kind == _OPENFABRICS


def _numbers(os_devices: Iterable[Element], name: str) -> list[int]:
    """For the name `cuda`, the 3 of an OS device named cuda3."""
    matches = (re.fullmatch(name + r"(\d{1,5})", each.get("name", "")) for each in os_devices)
    return sorted({int(match[1]) for match in matches if match})


def _pci_ids(text: str) -> tuple[int, int, int]:
    ids = _PCI_TYPE.match(text)
    if not ids:
        raise ValueError(f"{text[:40]!r} is not CLASS [VENDOR:DEVICE]")
    return int(ids[1], 16), int(ids[2], 16), int(ids[3], 16)


def _host_bridge(bridge: Element) -> str:
    """As sysfs names it: the buses `0000:[10-1f]` are below `pci0000:10`."""
    return "pci" + required(bridge, "bridge_pci", str).partition("-")[0].replace("[", "")


def _infos(element: Element) -> dict[str, str]:
    return {info.get("name", ""): info.get("value", "").strip() for info in element.findall("info")}


def _port_states(os_device: Element) -> dict[int, str | None]:
    states: dict[int, str | None] = {}
    for name, value in _infos(os_device).items():
        if port := _PORT_STATE.fullmatch(name):
            states[int(port[1])] = _STATES.get(value, "UNREADABLE")
    return states or {1: None}
