"""The three system calls of a binding, through py-libnuma where the image has libnuma, and otherwise directly.

py-libnuma's own wrappers report no failure, and crash on a CPU or node that isn't allowed. So we call its `LIBNUMA`
with masks that we build. Failures are OSError.
"""

import builtins
import ctypes
import errno
import functools
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from ..errors import raise_if_from_program
from ..idsets import from_bits
from ..interpreter import FOLDER, library_path

CARRIED_COPY = "py-libnuma"  # The folder in a task's zip that holds the package `numa`.
_NODE_BITS = 4096  # Linux allows 1024 nodes.
_WORD_BITS = 64
_SYSCALLS = {
    "x86_64": {"set_mempolicy": 238, "get_mempolicy": 239},
    "aarch64": {"set_mempolicy": 237, "get_mempolicy": 236},
    "ppc64le": {"set_mempolicy": 261, "get_mempolicy": 260},
}


def set_affinity(thread: int, cpus: frozenset[int]) -> None:
    """Pass 0 for the calling thread."""
    if numa := py_libnuma():
        words = _mask(cpus, max(cpus) + 1)
        bitmask = numa.bitmask_t(len(words) * _WORD_BITS, words)
        if _succeeds(numa, "numa_sched_setaffinity", thread, ctypes.byref(bitmask)):
            return
    os.sched_setaffinity(thread, cpus)


def set_policy(mode: int, nodes: frozenset[int]) -> None:
    """Set the calling thread's memory policy."""
    _call("set_mempolicy", ctypes.c_long(mode), _mask(nodes, _NODE_BITS), ctypes.c_ulong(_NODE_BITS))


def get_policy() -> tuple[int, frozenset[int]]:
    """The mode of the calling thread's memory policy, with its flags, and its nodes."""
    mode, nodes = ctypes.c_int(), _mask(frozenset(), _NODE_BITS)
    _call("get_mempolicy", ctypes.byref(mode), nodes, ctypes.c_ulong(_NODE_BITS), None, ctypes.c_ulong(0))
    return mode.value, from_bits(int.from_bytes(bytes(nodes), "little"))


def _mask(members: frozenset[int], bits: int) -> ctypes.Array[ctypes.c_ulong]:
    words = (ctypes.c_ulong * ((bits + _WORD_BITS - 1) // _WORD_BITS))()
    for member in members:
        words[member // _WORD_BITS] |= 1 << member % _WORD_BITS
    return words


def _call(name: str, *arguments: object) -> None:
    """`LIBNUMA` doesn't keep errno, so a call that fails there is made again directly, to learn why."""
    if (numa := py_libnuma()) and _succeeds(numa, name, *arguments):
        return
    numbers = _SYSCALLS.get(os.uname().machine)
    if not numbers:
        raise OSError(errno.ENOSYS, f"{name}: this architecture's system calls are unknown")
    if ctypes.CDLL(None, use_errno=True).syscall(ctypes.c_long(numbers[name]), *arguments) < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def _succeeds(numa: ModuleType, name: str, *arguments: object) -> bool:
    function = getattr(numa.LIBNUMA, name, None)
    return function is not None and function(*arguments) == 0


@functools.cache
def py_libnuma() -> ModuleType | None:
    """The image's py-libnuma, or else the one that the task carries. None where it can't work."""
    if "numa" in sys.modules:  # The program has imported it, or another module of that name.
        return sys.modules["numa"] if hasattr(sys.modules["numa"], "LIBNUMA") else None
    installed = [folder for folder in library_path() if os.path.isfile(f"{folder}/numa/schedule.py")]
    carried = os.path.normpath(f"{FOLDER}/../../{CARRIED_COPY}")
    spec = importlib.machinery.PathFinder.find_spec("numa", [*installed, carried])
    if not (spec and spec.loader):
        return None
    try:
        numa = sys.modules["numa"] = importlib.util.module_from_spec(spec)
        vars(numa)["__builtins__"] = {**vars(builtins), "__import__": _import_with_known_library}
        spec.loader.exec_module(numa)
        return numa
    except (OSError, AttributeError) as error:
        raise_if_from_program(error)
        return None
    finally:
        # The program's own `import numa` must find what it would have found, which may be another module, or none.
        for name in [name for name in list(sys.modules) if name.partition(".")[0] == "numa"]:
            del sys.modules[name]


def _import_with_known_library(name: str, *arguments: Any) -> object:
    """py-libnuma's `find_library` would run ldconfig through `subprocess`, which can hang; see `interpreter`."""
    if name == "ctypes.util":
        return SimpleNamespace(find_library=lambda _name: "libnuma.so.1")
    return __import__(name, *arguments)
