"""Rank 0 of two works on the first GPU, and spawns a worker for the last. Rank 1 takes the last GPU for itself."""

import multiprocessing
import os

import torch
from truth import FIRST, LAST, report


def work_on(gpu, name):
    _weights = torch.nn.Linear(64, 64).to(gpu)
    report(name, uses=[gpu])


if __name__ == "__main__":
    if os.environ["LOCAL_RANK"] == "0":
        worker = multiprocessing.get_context("spawn").Process(target=work_on, args=[LAST, "worker"])
        worker.start()
        work_on(FIRST, "rank 0")
        worker.join()
    else:
        work_on(LAST, "rank 1")
