"""A benchmark in nccl-tests' format. Each rank writes its arguments, environment and affinity to $NCCL_STANDIN_NOTES.

NCCL_STANDIN is `wrong`, `fail`, `hang`, `silent`, `alone`, `crash`, `few-gpus` or `no-mpi`.
Bound, it claims a tenth more bandwidth.
"""

import json
import os
import sys
import time


def table(name, ranks, busbw, wrong=0, pid=100):
    lines = [f"# Collective test starting: {name}", "# nThread 1 nGpus 1 minBytes 1024 maxBytes 2048 validation: 1"]
    lines += [
        f"#  Rank {rank:2} Group  0 Pid {pid + rank} on host device {rank} [0000:18:00] H100" for rank in range(ranks)
    ]
    lines += ["#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong"]
    for size, rate in ((1024, busbw - 1), (2048, busbw + 1)):
        half = f"  {size / rate:7.2f}  {rate / 2:6.2f}  {rate:6.2f}  {wrong:6g}"
        lines += [f"{size:12}  {size // 4:12}     float     sum      -1{half}{half}"]
    lines += [
        f"# Out of bounds values : {wrong and 4} {'FAILED' if wrong else 'OK'}",
        f"# Avg bus bandwidth    : {busbw:g} ",
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    name, mode = os.path.basename(sys.argv[0]), os.environ.get("NCCL_STANDIN")
    rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{key}"]) for key in ("RANK", "SIZE"))
    note = {"name": name, "rank": rank, "argv": sys.argv[1:], "pid": os.getpid(), "env": dict(os.environ)}
    notes = os.open(os.environ["NCCL_STANDIN_NOTES"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.write(notes, json.dumps({**note, "cpus": sorted(os.sched_getaffinity(0))}).encode() + b"\n")
    if mode == "hang":
        time.sleep(600)
    if mode == "fail":
        sys.exit(7)
    if mode == "crash" and rank == 1:
        os.kill(os.getpid(), 9)
    if mode == "few-gpus":
        sys.exit("Invalid number of GPUs: 2 requested but only 1 were found.")
    if mode == "no-mpi":
        for line in table(name, 1, 2, pid=os.getpid()).splitlines():
            print(line, flush=True)
            time.sleep(0.01)
    elif rank == 0 and mode != "silent":
        busbw = 110 if "NEMO_NUMA_BOUND" in os.environ else 100
        sys.stdout.write(table(name, 1 if mode == "alone" else ranks, busbw, 3 if mode == "wrong" else 0))
