"""Four pods of 4 GPUs, each pod on one NUMA node and each rank bound there.

An administrator first runs `nemo-numa cluster install --runtime torch-distributed`.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from nemo_numa import NumaError, preflight, use_numa_scheduler, wrap_task


def make_executor(args, workdir):
    import nemo_run as run

    executor = run.KubeflowExecutor(
        image=args.image,
        namespace=args.namespace,
        num_nodes=4,
        gpus_per_node=4,
        # Limits alone make the pod Guaranteed. Only then are its CPUs and memory aligned with its GPUs.
        cpu_limits="32",
        memory_limits="256Gi",
        launcher="torchrun",
        workdir_pvc=args.pvc,
        workdir_local_path=workdir,
    )
    return use_numa_scheduler(executor, scheduler=args.scheduler)


def submit(executor, workdir):
    import nemo_run as run

    report = preflight(executor)
    print(report)
    executor = report.executor  # With replacements for what this Trainer would drop.
    script = run.Script(shutil.copy(Path(__file__).with_name("train.py"), workdir), entrypoint="python")
    with run.Experiment("nemo-numa-scheduler") as experiment:
        experiment.add(wrap_task(script, executor, enabled=True), executor=executor, name="train")
        experiment.run(tail_logs=True)


def use_no_cluster(folder):
    """KubeflowExecutor loads a kubeconfig even when it makes no request."""
    context = {"name": "none", "context": {"cluster": "none"}}
    config = {"current-context": "none", "contexts": [context], "clusters": [{"name": "none", "cluster": {}}]}
    os.environ["KUBECONFIG"] = f"{folder}/kubeconfig"
    Path(os.environ["KUBECONFIG"]).write_text(json.dumps(config))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true", help="print the TrainJob for `cluster fit`; needs no cluster")
    parser.add_argument("--scheduler", choices=["numa-scheduler", "volcano"], default="numa-scheduler")
    parser.add_argument("--namespace", default="default")
    parser.add_argument("--pvc", help="a ReadWriteMany claim for the job's files")
    parser.add_argument("--image", default="", help="the training image")
    args = parser.parse_args()
    if not args.dry_run and not (args.pvc and args.image):
        parser.error("give --image and --pvc, or --dry-run")
    with tempfile.TemporaryDirectory() as folder:
        if args.dry_run:
            use_no_cluster(folder)
            print(json.dumps(make_executor(args, folder).get_job_body("train", ["torchrun", "train.py"]), indent=2))
        else:
            submit(make_executor(args, folder), folder)


if __name__ == "__main__":
    try:
        main()
    except NumaError as error:
        sys.exit(f"error: {error}")
