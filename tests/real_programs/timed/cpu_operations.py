"""Turns to its last GPU as $1 says, by "select" or by "use". Then it times small CPU operations for each input line."""

import os
import sys
import time

import torch

gpu = torch.cuda.device_count() - 1
if sys.argv[1] == "select":
    torch.cuda.set_device(gpu)
else:
    model = torch.nn.Linear(64, 64).to(gpu)
values = torch.ones(256, 256)  # Large enough for torch to use its thread pool.
print(*os.sched_getaffinity(0), flush=True)

for _ in sys.stdin:
    start = time.perf_counter()
    for _ in range(20):
        (values + 1).sum()
    print(time.perf_counter() - start, flush=True)
