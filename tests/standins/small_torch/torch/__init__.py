"""A stand-in for torch where the real one is too slow to import, as in the guest. It makes the same inner calls.

tests/real_programs runs every hook on the real torch too.
"""

from types import SimpleNamespace

from torch import _C, cuda, nn, optim
from torch._C import Tensor, get_num_threads, set_num_threads

version = SimpleNamespace(cuda="13.0")
__all__ = ["_C", "Tensor", "cuda", "get_num_threads", "nn", "optim", "set_num_threads", "version"]
