"""The rates that `bench` times from the calling thread's CPUs: host copies, copies to a GPU, and kernel launches."""

import ctypes
import mmap
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from nemo_numa._commands.bench.placed_memory import PlacedBuffer

_GB = 1e9
_LAUNCHES = 2000


def copy_bandwidth(buffer: PlacedBuffer, threads: int, rounds: int) -> float:
    """The median GB/s of copying the buffer's first half to its second. The threads inherit the caller's CPUs."""
    half = buffer.size // 2
    piece = half // threads // mmap.PAGESIZE * mmap.PAGESIZE
    start_line = threading.Barrier(threads)
    unfinished = set(range(threads))

    def copy(place: int) -> list[float]:
        """One thread's GB/s in each round.

        Each thread times its own copies, because waking a hundred threads takes a fifth as long as a round.
        """
        source = buffer.address + place * piece
        rates = []
        start_line.wait()
        while unfinished:  # A thread that is done keeps up the load, or slower threads would seem fast.
            began = time.perf_counter()
            ctypes.memmove(source + half, source, piece)  # ctypes releases the GIL for the call.
            rates.append(piece / (time.perf_counter() - began) / _GB)
            if len(rates) > rounds:
                unfinished.discard(place)
        return rates[1 : rounds + 1]  # In the first round, other threads are still waking.

    with ThreadPoolExecutor(threads) as pool:
        try:
            rates_by_thread = list(pool.map(copy, range(threads)))
        finally:
            start_line.abort()  # If a thread could not start, the others would wait for ever.
    totals: list[float] = [sum(rates) for rates in zip(*rates_by_thread, strict=True)]
    return statistics.median(totals)


def measure_gpu(torch: Any, index: int, buffer: PlacedBuffer, rounds: int) -> tuple[float, float]:
    """Return host-to-device GB/s and kernel launches a second. A failure raises torch's own error."""
    torch.cuda.set_device(index)
    device = f"cuda:{index}"
    target = torch.empty(buffer.size, dtype=torch.uint8, device=device)
    counter = torch.zeros(1, device=device)

    def seconds(work: Callable[[], object]) -> float:
        times = []
        for _ in range(rounds + 1):
            torch.cuda.synchronize(index)
            began = time.perf_counter()
            work()
            torch.cuda.synchronize(index)
            times.append(time.perf_counter() - began)
        return statistics.median(times[1:])  # The first round loads the kernels.

    def launch() -> None:
        for _ in range(_LAUNCHES):
            counter.add_(1)

    # pin_memory() would reuse a cached block from whichever node came first, so our own pages are pinned.
    runtime = torch.cuda.cudart()
    torch.cuda.check_error(runtime.cudaHostRegister(buffer.address, buffer.size, 0))
    try:
        source = torch.frombuffer(buffer.memory, dtype=torch.uint8)
        bandwidth = buffer.size / seconds(lambda: target.copy_(source, non_blocking=True)) / _GB
    finally:
        runtime.cudaHostUnregister(buffer.address)
    return bandwidth, _LAUNCHES / seconds(launch)
