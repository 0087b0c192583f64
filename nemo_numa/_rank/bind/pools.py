"""Fitting a running program's thread pools to the CPUs that a binding leaves it.

Libraries size their pools when they are imported. If torch starts 96 threads for the whole host and the process is
then bound to 48 CPUs, the threads wait for each other, and small operations become hundreds of times slower.
"""

import functools
import importlib.machinery
import importlib.util
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

from ..errors import raise_if_from_program
from ..interpreter import library_path

# The variables by which a user sizes each kind of pool. OMP_NUM_THREADS sizes them all.
_SIZE_VARIABLES = {
    "torch": ("MKL_NUM_THREADS",),
    "mkl": ("MKL_NUM_THREADS",),
    "openblas": ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS"),
    "blis": ("BLIS_NUM_THREADS",),
}
_OPENBLAS_LIMIT = 64  # numpy's build of OpenBLAS starts no more threads than this.
# Older releases call Python while they hold the dynamic loader's lock, and so deadlock with a thread that imports.
_FIRST_SAFE_THREADPOOLCTL = (3, 7)

# The sizes that the program has given to `torch.set_num_threads`. `follow.torch_hooks` adds them.
torch_sizes_given: set[object] = set()


@dataclass
class _Pool:
    first_size: int  # The size that the library chose.
    first_cpus: int  # The number of CPUs that it chose that size for.
    sizes: set[int]  # The first size, and each size that we have set. Any other size is the program's choice.


class ThreadPools:
    """OpenMP keeps a pool size for each thread, so a call affects only the calling thread and later threads."""

    def __init__(self) -> None:
        self._pools: dict[str, _Pool] = {}

    def fit(self, before: int, cpus: int) -> None:
        """Resize the pools of a process that had `before` CPUs, and now has `cpus`."""
        if before == cpus and not self._pools:
            return
        for fit in (self._fit_torch, self._fit_others):
            try:
                fit(before, cpus)
            except Exception as error:  # A pool that can't be resized is slow, but an exception would end the program.
                raise_if_from_program(error)

    def _fit_torch(self, before: int, cpus: int) -> None:
        torch = sys.modules.get("torch")
        if torch and not _user_sized_torch() and (pool := self._pool("torch", torch.get_num_threads(), before)):
            # torch starts one thread for each core. With 96 threads for 192 CPUs, 96 CPUs get 48 threads.
            size = min(max(pool.first_size * cpus // pool.first_cpus, 1), cpus)
            _resize(pool, torch.get_num_threads(), size, torch._C.set_num_threads)

    def _fit_others(self, before: int, cpus: int) -> None:
        threadpoolctl = load_threadpoolctl()
        for library in threadpoolctl.ThreadpoolController().lib_controllers if threadpoolctl else ():
            kind = library.internal_api
            is_sized_with_torch = kind in ("openmp", "mkl") and ("torch" in self._pools or _user_sized_torch())
            if is_sized_with_torch or _is_sized_by_variable(kind):
                continue
            if pool := self._pool(library.filepath, library.num_threads, before):
                _resize(pool, library.num_threads, min(pool.first_size, cpus), library.set_num_threads)

    def _pool(self, name: str, size: int, before: int) -> _Pool | None:
        """None for a pool whose size the program has chosen."""
        if name not in self._pools and size in _default_sizes(before):
            self._pools[name] = _Pool(size, before, {size})
        pool = self._pools.get(name)
        return pool if pool and size in pool.sizes else None


def _resize(pool: _Pool, size: int, new_size: int, set_size: Callable[[int], None]) -> None:
    if new_size != size:
        pool.sizes.add(new_size)
        set_size(new_size)


def _default_sizes(cpus: int) -> set[int]:
    """Libraries start a thread for each CPU or each core, of either the process's mask or the host."""
    counts = {cpus, os.cpu_count() or 1}
    return counts | {count // 2 for count in counts} | {min(cpus, _OPENBLAS_LIMIT)}


def _is_sized_by_variable(kind: str) -> bool:
    return any(os.environ.get(name) for name in ("OMP_NUM_THREADS", *_SIZE_VARIABLES.get(kind, ())))


def _user_sized_torch() -> bool:
    """Several different sizes are no choice. A library may set the size to 1 for a while, and then restore it."""
    return "torch" in sys.modules and (_is_sized_by_variable("torch") or len(torch_sizes_given) == 1)


@functools.cache
def load_threadpoolctl() -> ModuleType | None:
    """The image's threadpoolctl, if it is safe to call.

    Importing it sets a variable. So we load a copy under a name of our own and undo that, and the program's own import
    still has its usual effect.
    """
    found = importlib.machinery.PathFinder.find_spec("threadpoolctl", library_path())
    spec = found and importlib.util.spec_from_file_location("_nemo_numa_threadpoolctl", found.origin)
    if not (spec and spec.loader):
        return None
    had_variable = "KMP_DUPLICATE_LIB_OK" in os.environ
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    finally:
        if not had_variable:
            os.environ.pop("KMP_DUPLICATE_LIB_OK", None)
    version = tuple(map(int, re.findall(r"\d+", module.__version__)[:2]))
    return module if version >= _FIRST_SAFE_THREADPOOLCTL else None
