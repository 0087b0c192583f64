"""Following the GPUs that a Python program names, from inside the program's own calls.

The hook is code that Python loads as it starts. `pythonpath` hands the hook to a process's descendants. `watch` is its
first step, which only waits for a GPU runtime to be imported. `runtimes` and `torch_hooks` then wrap the few functions
that name a GPU. `process` holds the process's one `Binding`, and `calls` does the work of `bind()` and `follow()`.
"""

import os

TORCH, JAX = "torch", "jax._src.xla_bridge"
# These runtimes have no Python function through which a program names its GPU. The last two are the names of NVIDIA's
# bindings before their release 12.6.
SILENT_RUNTIMES = ("cupy", "numba.cuda", "tensorflow", "warp", "cuda.bindings", "cuda.core", "cuda.cuda", "cuda.cudart")
RUNTIMES = frozenset({TORCH, JAX, *SILENT_RUNTIMES})

# The process as it was before the program's first line.
START_ENVIRON = dict(os.environ)
START_MASK = frozenset(os.sched_getaffinity(0))
