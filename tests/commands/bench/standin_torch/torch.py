"""The little of torch that bench uses, for the guest, where the real one takes minutes to import.

Each copy is noted in $TORCH_NOTES, with where its pages and its thread were.
"""

import ctypes
import json
import os
from types import SimpleNamespace

uint8 = "uint8"
_pinned = set()


class Tensor:
    def __init__(self, device, address=None):
        self.device, self.address = device, address

    def copy_(self, source, non_blocking):
        assert source.address in _pinned
        node = ctypes.c_int()
        node_of_address = 3  # MPOL_F_NODE | MPOL_F_ADDR
        ctypes.CDLL("libnuma.so.1").get_mempolicy(
            ctypes.byref(node), None, ctypes.c_ulong(0), ctypes.c_void_p(source.address), node_of_address
        )
        with open(os.environ["TORCH_NOTES"], "a") as notes:
            print(json.dumps([self.device, sorted(os.sched_getaffinity(0)), node.value]), file=notes)

    def add_(self, value):
        return self


def empty(size, dtype=None, device=None):
    return Tensor(device)


def frombuffer(buffer, dtype):
    return Tensor("cpu", ctypes.addressof(ctypes.c_char.from_buffer(buffer)))


zeros = empty
cuda = SimpleNamespace(
    is_available=lambda: True,
    set_device=int,
    synchronize=int,
    check_error=bool,
    cudart=lambda: SimpleNamespace(
        cudaHostRegister=lambda address, size, flags: _pinned.add(address), cudaHostUnregister=_pinned.remove
    ),
)
