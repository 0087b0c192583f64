"""Threads and buffers that `bench` places on chosen NUMA nodes."""

import ctypes
import mmap
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from nemo_numa._rank.bind import kernel
from nemo_numa._rank.errors import InputError
from nemo_numa._rank.host.numa_maps import own_pages_at, share_on
from nemo_numa._rank.placement import RankPlacement

T = TypeVar("T")
_WAKE_SECONDS = 0.1


def run_placed(cpus: frozenset[int], memory_node: int, work: Callable[[], T]) -> T:
    """Do `work` in a new thread that is bound as a rank would be. The caller's placement stays as it is."""

    def placed() -> T:
        placement = RankPlacement(0, cpus=cpus, memory_policy="bind", memory_nodes=frozenset({memory_node}))
        kernel.apply(placement, memory_required=False)
        return work()

    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(placed)
        # Python runs signal handlers only in the main thread, and only while that thread is awake. A Ctrl-C that
        # comes just before the wait, or that the kernel gives to another thread, does not end a wait.
        while not outcome.done():
            wait([outcome], timeout=_WAKE_SECONDS)
        return outcome.result()


class PlacedBuffer:
    """A buffer in one node's memory.

    A thread on `cpus`, the node's own CPUs, fills the buffer. The kernel puts a page beside the CPU that first touches
    it, so the buffer is placed even in a container that forbids memory policies.
    """

    def __init__(self, size: int, node: int, cpus: frozenset[int]) -> None:
        self.size, self.node = size, node
        try:
            self.memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        except OSError as error:
            raise InputError("too-little-memory", f"cannot map the buffer ({error.strerror})", "lower --size") from None
        self.memory.madvise(mmap.MADV_DONTFORK)  # The flag stops the kernel from merging neighbouring mappings.
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        run_placed(cpus, node, lambda: ctypes.memset(self.address, 1, size))

    def share_on_node(self) -> float | None:
        """The share of the buffer's pages that the kernel reports on the node, or None if the kernel doesn't say."""
        try:
            return share_on({self.node}, own_pages_at(self.address))
        except OSError:
            return None

    def close(self) -> None:
        self.memory.close()
