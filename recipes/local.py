"""Train a small model on 2 bound ranks on this machine, through NeMo-Run and torchrun."""

import argparse
import os
import sys
from pathlib import Path

import nemo_run as run
import torch

from nemo_numa import NumaError, Options, wrap_task

RANKS = 2


def nodes_in_turn():
    """A node for each rank, from those that this process may run on."""
    links = (
        link for cpu in os.sched_getaffinity(0) for link in Path(f"/sys/devices/system/cpu/cpu{cpu}").glob("node*")
    )
    nodes = sorted({int(link.name.removeprefix("node")) for link in links}) or [0]
    return [nodes[rank % len(nodes)] for rank in range(RANKS)]


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    # NeMo-Run looks for torchrun on PATH, and this Python's environment may not be activated.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # What torchrun would choose, with a banner.
    backend, options = "nccl", None
    if (gpus := torch.cuda.device_count()) < RANKS:
        backend, options = "gloo", Options(numa_nodes=nodes_in_turn())
        print(f"{gpus or 'No'} GPU here: training on CPUs with gloo, bound through numa_nodes={options.numa_nodes}.")

    task = run.Script(
        str(Path(__file__).resolve().with_name("train.py")), entrypoint="python", args=["--backend", backend]
    )
    executor = run.LocalExecutor(
        ntasks_per_node=RANKS,
        launcher="torchrun",
        env_vars={"GLOO_SOCKET_IFNAME": "lo", "LOGLEVEL": "WARNING"},
    )
    task = wrap_task(task, executor, enabled=True, options=options)

    with run.Experiment("nemo-numa-local", log_level="WARNING", enable_goodbye_message=False) as experiment:
        experiment.add(task, executor=executor, name="train")
        experiment.run(sequential=True, tail_logs=True)
    state = experiment.jobs[0].state.name
    print(f"The job {state.lower()}.")
    return 0 if state == "SUCCEEDED" else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except NumaError as error:
        sys.exit(f"error: {error}")
