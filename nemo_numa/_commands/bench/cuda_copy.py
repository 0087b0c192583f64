"""A GPU's host-to-device bandwidth and kernel-launch rate, from the calling thread."""

import statistics
import time
from collections.abc import Callable
from typing import Any

from nemo_numa._commands.bench.host_copy import GB
from nemo_numa._commands.bench.placed_memory import PlacedBuffer

_LAUNCHES = 2000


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
        bandwidth = buffer.size / seconds(lambda: target.copy_(source, non_blocking=True)) / GB
    finally:
        runtime.cudaHostUnregister(buffer.address)
    return bandwidth, _LAUNCHES / seconds(launch)
