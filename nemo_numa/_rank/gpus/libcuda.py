"""Asking the CUDA driver that the program has loaded about this very process. Asking loads and starts nothing."""

import ctypes
import os

from ..errors import raise_if_from_program
from ..pci import normalize_address

_BUS_ID_BYTES = 32


def addresses() -> tuple[str, ...]:
    """The address of each GPU, in CUDA's own order. Empty before the program has started CUDA."""
    found = []
    for cuda, device in _devices():
        bus_id = ctypes.create_string_buffer(_BUS_ID_BYTES)
        if cuda.cuDeviceGetPCIBusId(bus_id, _BUS_ID_BYTES, device):
            return ()
        found.append(normalize_address(bus_id.value.decode()))
    return tuple(found)


def gpus_with_context() -> tuple[int, ...]:
    """The GPUs on which the program has opened the primary context, which every common runtime works in."""
    found = []
    for index, (cuda, device) in enumerate(_devices()):
        flags, is_active = ctypes.c_uint(), ctypes.c_int()
        cuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(is_active))
        if is_active.value:
            found.append(index)
    return tuple(found)


def _devices() -> list[tuple[ctypes.CDLL, ctypes.c_int]]:
    """For each GPU, the driver and its handle for that GPU. Empty if the program has not loaded the driver."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError as error:
        raise_if_from_program(error)
        return []
    count = ctypes.c_int()
    cuda.cuDeviceGetCount(ctypes.byref(count))  # Before CUDA has started, this fails and leaves the count at 0.
    devices = [ctypes.c_int() for _ in range(count.value)]
    for ordinal, device in enumerate(devices):
        cuda.cuDeviceGet(ctypes.byref(device), ordinal)
    return [(cuda, device) for device in devices]
