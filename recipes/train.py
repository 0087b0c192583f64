"""A small data-parallel training job for the recipes. It knows nothing of nemo_numa."""

import argparse
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

# If DDP is the first to import this module, the module keeps the process group alive, and gloo can abort at exit.
import torch.distributed.nn
from torch import nn


def say(line):
    sys.stdout.write(f"{line}\n")  # One write, so that the ranks' lines stay whole.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["gloo", "nccl"], default="nccl")
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()

    device = torch.device("cpu")
    if args.backend == "nccl":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group(args.backend)
    rank = dist.get_rank()
    # A line is an address, a policy such as "prefer (many):0", and the file that is mapped there.
    policy = Path("/proc/self/numa_maps").read_text().partition(" ")[2].partition(" file=")[0]
    say(f"rank {rank}: the kernel reports {len(os.sched_getaffinity(0))} CPUs and memory policy {policy}")

    torch.manual_seed(0)
    teacher = torch.randn(32, 10, device=device)
    layers = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 10))
    model = nn.parallel.DistributedDataParallel(layers.to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    torch.manual_seed(1 + rank)
    for step in range(1, args.steps + 1):
        inputs = torch.randn(256, 32, device=device)
        loss = nn.functional.cross_entropy(model(inputs), (inputs @ teacher).argmax(dim=1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0 and (step == 1 or step % 50 == 0):
            say(f"step {step}: loss {loss.item():.3f}")
    dist.barrier()
    del model  # The model holds the process group too.
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
