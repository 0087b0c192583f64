"""Programs that a question to torch's allocator from another thread would deadlock, freeze or break."""

import ctypes
import faulthandler
import os
import subprocess
import threading
import time

import torch
from training import new_model
from truth import LAST, report, run_side_by_side, say

LIBRARY = os.path.abspath("allocator.so")
subprocess.run(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-o", LIBRARY, "allocator.c", "-ldl"], check=True)


def new_pool():
    faulthandler.dump_traceback_later(200, exit=True)  # This ends even a deadlock that holds the GIL.
    allocator = torch.cuda.memory.CUDAPluggableAllocator(LIBRARY, "python_malloc", "waiting_free")
    return allocator, torch.cuda.MemPool(allocator.allocator())


def allocator_takes_the_gil():
    torch.cuda.set_device(LAST)
    _allocator, pool = new_pool()
    with torch.cuda.use_mem_pool(pool):
        # Each allocation is too large to share a block with another, so each goes to the allocator.
        layers = [
            torch.nn.Parameter(torch.empty(11 << 20, dtype=torch.uint8, device="cuda"), False) for _ in range(900)
        ]
        model = torch.nn.ParameterList(layers)
    say("Allocations:", len(model))
    report("allocator_takes_the_gil", uses=[LAST])
    os._exit(0)


def watchdog_runs_while_memory_is_freed():
    """The main thread holds the allocator's mutex until the watchdog has run, and has named a GPU too."""
    torch.cuda.set_device(LAST)
    model = new_model().cuda()
    _allocator, pool = new_pool()
    with torch.cuda.use_mem_pool(pool):
        torch.empty(11 << 20, device="cuda")
    library = ctypes.CDLL(LIBRARY)
    is_freeing, may_free = (ctypes.c_int.in_dll(library, name) for name in ("is_freeing", "may_free"))

    def watchdog():
        while not is_freeing.value:
            time.sleep(0.01)
        torch.cuda.set_device(LAST)
        model.to(LAST)
        for _beat in range(100):
            time.sleep(0.01)
        say("The watchdog has run")
        may_free.value = 1

    may_free.value = 0
    thread = threading.Thread(target=watchdog)
    thread.start()
    free_without_the_gil(pool)
    thread.join()
    report("watchdog_runs_while_memory_is_freed", uses=[LAST])
    os._exit(0)


def free_without_the_gil(pool):
    """`empty_cache` is the one call that frees with the GIL released, and it skips a pool that is still in use."""
    torch._C._cuda_releasePool(LAST, pool.id)
    torch.cuda.empty_cache()


def nobody_asks_the_allocator():
    """With backend:cudaMallocAsync, any such question invalidates a graph capture in another thread."""
    questions = []
    for name in ("_cuda_memoryStats", "_cuda_memorySnapshot", "_accelerator_getDeviceStats"):
        setattr(torch._C, name, lambda *_, name=name: questions.append(name))
    torch.cuda.set_device(LAST)
    torch.optim.SGD(new_model().cuda().parameters(), lr=0.1)
    say("Questions to the allocator:", questions)
    report("nobody_asks_the_allocator", uses=[LAST])


run_side_by_side(allocator_takes_the_gil, watchdog_runs_while_memory_is_freed, nobody_asks_the_allocator)
