"""Copy bandwidth from a set of CPUs, within one buffer."""

import ctypes
import mmap
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from nemo_numa._commands.bench.placed_memory import PlacedBuffer

GB = 1e9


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
            rates.append(piece / (time.perf_counter() - began) / GB)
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
