"""What the quick tests' programs import. They name their GPUs through the small stand-in for torch."""

import ctypes
import importlib
import os
import subprocess
import sys
import threading
import time


def small_torch():
    if "torch" not in sys.modules:
        sys.path.insert(0, os.path.join(os.path.dirname(__file__), "small_torch"))
    return importlib.import_module("torch")


def select(gpu):
    small_torch().cuda.set_device(gpu)


def use(gpu):
    small_torch().nn.Module().to(gpu)


def import_silent_runtime():
    """An empty module stands in for CuPy. Its import is all that we see of it."""
    importlib.import_module("cupy")


def open_gpu(gpu):
    cuda = ctypes.CDLL("libcuda.so.1")
    assert (cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(None, gpu)) == (0, 0)


def cpus(thread=0):
    return sorted(os.sched_getaffinity(thread))


def threads():
    return os.listdir("/proc/self/task")


def capture_log():
    """Redirect stderr. Returns a function that reads what has been written there."""
    log = os.memfd_create("log")
    os.dup2(log, 2)
    return lambda: os.pread(log, 1 << 16, 0).decode()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def record():
    """The fields of the record that the process's children would inherit."""
    return dict(pair.split("=", 1) for pair in os.environ.get("NEMO_NUMA_BOUND", "").split())


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()
    wait_until(lambda: str(thread.native_id) not in threads())


def idle_thread(before=lambda: None):
    """Start a thread that calls `before`, and then lives as long as the process. Returns the thread's ID."""
    is_ready = threading.Event()

    def work():
        before()
        is_ready.set()
        threading.Event().wait()

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    is_ready.wait()
    return thread.native_id


def in_child(function):
    """Call `function` in a forked child, and wait for that child."""
    if (child := os.fork()) == 0:
        function()
        sys.stdout.flush()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def memory_policy():
    """The calling thread's policy, as the kernel spells it."""
    with open("/proc/thread-self/numa_maps") as maps:
        return maps.readline().partition(" ")[2].partition(" file=")[0]


def set_memory_policy(mode, *nodes):
    """`mode` is one of the kernel's MPOL_* numbers."""
    mask = ctypes.c_ulong(sum(1 << node for node in nodes))
    assert ctypes.CDLL("libnuma.so.1").set_mempolicy(mode, ctypes.byref(mask), ctypes.c_ulong(64)) == 0


def run_python(code, **variables):
    """Run `code` in a new interpreter that has these functions too."""
    command = [sys.executable, "-c", f"from driver_program import *\n{code}"]
    subprocess.run(command, env={**os.environ, **variables}, check=True)
