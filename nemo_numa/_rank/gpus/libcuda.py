"""Asking the CUDA driver that the program has loaded about this very process. Asking loads and starts nothing."""

import ctypes
import os

from ..errors import raise_if_from_program
from ..pci import normalize_address

_BUS_ID_BYTES = 32


def addresses() -> tuple[str, ...]:
    """The address of each GPU, in CUDA's own order. Empty before the program has started CUDA."""
    cuda = _loaded_driver()
    if cuda is None:
        return ()
    found = []
    for device in _devices(cuda):
        bus_id = ctypes.create_string_buffer(_BUS_ID_BYTES)
        if cuda.cuDeviceGetPCIBusId(bus_id, _BUS_ID_BYTES, device):
            return ()
        found.append(normalize_address(bus_id.value.decode()))
    return tuple(found)


def gpus_with_context() -> tuple[int, ...]:
    """The GPUs on which the program has opened the primary context, which every common runtime works in."""
    cuda = _loaded_driver()
    if cuda is None:
        return ()
    found = []
    for index, device in enumerate(_devices(cuda)):
        flags, is_active = ctypes.c_uint(), ctypes.c_int()
        cuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(is_active))
        if is_active.value:
            found.append(index)
    return tuple(found)


def _devices(cuda: ctypes.CDLL) -> list[ctypes.c_int]:
    count = ctypes.c_int()
    cuda.cuDeviceGetCount(ctypes.byref(count))  # Before CUDA has started, this fails and leaves the count at 0.
    devices = [ctypes.c_int() for _ in range(count.value)]
    for ordinal, device in enumerate(devices):
        cuda.cuDeviceGet(ctypes.byref(device), ordinal)
    return devices


def _loaded_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError as error:
        raise_if_from_program(error)
        return None
