"""DDP on gloo in two spawned workers, which select no GPU. gloo leaves an empty context on GPU 0 in each."""

import os

import torch

# DDP imports this module, whose default arguments keep alive any process group that exists at that time. The group's
# threads would then run while Python shuts down, and now and then abort the process. So we import the module first.
import torch.distributed.nn
from training import new_model
from truth import FIRST, LAST, report


def work(rank, meeting_place):
    gpu = (LAST, FIRST)[rank]
    torch.distributed.init_process_group("gloo", f"file://{meeting_place}", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(new_model().to(gpu), device_ids=[gpu])
    model(torch.ones(8, 64)).sum().backward()
    report(f"worker {rank}", uses=[gpu])
    del model  # The model holds the process group too.
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, [os.path.abspath("meeting")], nprocs=2)
    report("parent", uses=[])
