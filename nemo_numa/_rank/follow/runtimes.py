"""What the hook does once the program has imported a GPU runtime.

All that a binding needs is imported here, inside the program's own import. An import inside `set_device` could lose the
exception of a signal handler, or wait for another thread's import.
"""

import os
import sys
from typing import Any

from ..bind import libnuma, pools
from ..bind.decision import Kind
from ..errors import Notice
from ..gpus import thread_variables
from . import JAX, SILENT_RUNTIMES, TORCH, torch_hooks
from .process import current_binding, runs_our_own_command
from .wrapping import after_each_call, guarded, report

_JAX_GPU_PLATFORMS = ("cuda", "rocm", "gpu")


@guarded
def runtime_imported(name: str) -> None:
    if runs_our_own_command():
        return
    if name in SILENT_RUNTIMES:
        report(Kind.RUNTIME, is_silent=True)
        return
    module = sys.modules[name]
    if name == TORCH and not torch_hooks.is_gpu_build(module):
        return
    os.environ.update(thread_variables(os.environ))  # ROCm reads its variable before we can know the process's GPU.
    if name == TORCH:
        missing = torch_hooks.hook_torch(module)
    else:
        missing = [] if after_each_call(module, "_init_backend", _jax_opened_backend) else ["_init_backend"]
    libnuma.py_libnuma()
    pools.load_threadpoolctl()
    if missing:
        cause = f"this {name.partition('.')[0]} lacks {' and '.join(missing)}, so its choice of a GPU may go unnoticed"
        notice = Notice("hook-missing", cause, "call nemo_numa.bind(device=N) first, or upgrade nemo_numa")
        current_binding().placer.warn(current_binding().view.given, notice)


def hook_earlier_imports() -> None:
    """Handle the runtimes that the program had imported before it called `bind()` or `follow()`."""
    for name in (TORCH, JAX):
        if name in sys.modules:
            runtime_imported(name)


def _jax_opened_backend(backend: Any, *_arguments: object) -> None:
    """JAX takes memory on every GPU that it opens."""
    if backend.platform in _JAX_GPU_PLATFORMS:
        report(Kind.USE, tuple(sorted(device.local_hardware_id for device in backend.local_devices())))
