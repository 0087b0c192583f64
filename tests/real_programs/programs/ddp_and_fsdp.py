"""The usual rank under torchrun: one GPU for each local rank, NCCL, and DDP followed by FSDP."""

import ctypes
import os

CLONE_THREAD = 0x10000
has_one_thread = ctypes.CDLL(None).unshare(CLONE_THREAD) == 0  # As for any unshare, a second thread makes it fail.

import torch  # noqa: E402
from torch.distributed.fsdp import fully_shard  # noqa: E402
from training import new_model, train  # noqa: E402
from truth import CPUS_AT_START, report, say  # noqa: E402

rank = int(os.environ["LOCAL_RANK"])
say("Rank", rank, "could unshare in its first line:", has_one_thread)

# A library saves the current device, selects the rank's, and later restores the one that it saved.
saved = torch.cuda.current_device()
torch.cuda.set_device(rank)
torch.distributed.init_process_group("nccl")
replicated = train(torch.nn.parallel.DistributedDataParallel(new_model().cuda(), device_ids=[rank]), rank)
report(f"ddp {rank}", uses=[rank], notes=lambda: {"cpus_at_start": CPUS_AT_START})

sharded = train(fully_shard(new_model()), rank)
report(f"fsdp {rank}", uses=[rank])

torch.cuda.set_device(saved)
report(f"restored {rank}", uses=[rank])
torch.distributed.destroy_process_group()
