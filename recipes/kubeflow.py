"""A 64-GPU job on Kubeflow Trainer, each rank bound beside its GPU. The image needs torch, but not nemo_numa."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from nemo_numa import NumaError, wrap_task

# KubeflowExecutor loads a kubeconfig even when it makes no request.
NO_CLUSTER = {
    "clusters": [{"name": "none", "cluster": {"server": "http://127.0.0.1:1"}}],
    "contexts": [{"name": "none", "context": {"cluster": "none"}}],
    "current-context": "none",
}


def submit(args, workdir):
    import nemo_run as run  # Late, because the kubernetes client reads KUBECONFIG on import.

    executor = run.KubeflowExecutor(
        image=args.image or "training-image",
        namespace=args.namespace,
        num_nodes=8,
        gpus_per_node=8,
        launcher="torchrun",
        workdir_pvc=args.pvc or "workdir",
        workdir_local_path=workdir,
        env_vars={"NEMO_KUBEFLOW_NUMA_BINDING": "1"},
    )
    task = run.Script(shutil.copy(Path(__file__).with_name("train.py"), workdir), entrypoint="python")
    task = wrap_task(task, executor)

    with run.Experiment("nemo-numa-kubeflow", enable_goodbye_message=not args.dry_run) as experiment:
        experiment.add(task, executor=executor, name="train")
        if not args.dry_run:
            experiment.run(tail_logs=True)
            return
        experiment.dryrun(log=False, delete_exp_dir=False)
    folder = Path(experiment.jobs[0].executor.job_dir)
    print((folder / "launch.sh").read_text())
    print(f"Nothing was submitted. Each of 64 ranks would start {folder / 'scripts/train.numa.sh'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true", help="package the job and print it; needs no cluster")
    parser.add_argument("--image", help="the training image")
    parser.add_argument("--pvc", help="a ReadWriteMany claim for the job's files")
    parser.add_argument("--namespace", default="default")
    args = parser.parse_args()
    if not (args.dry_run or (args.image and args.pvc)):
        parser.error("give --image and --pvc, or --dry-run")
    with tempfile.TemporaryDirectory() as workdir, tempfile.NamedTemporaryFile() as kubeconfig:
        if args.dry_run:
            Path(kubeconfig.name).write_text(json.dumps(NO_CLUSTER))
            os.environ["KUBECONFIG"] = kubeconfig.name
        submit(args, workdir)


if __name__ == "__main__":
    try:
        main()
    except NumaError as error:
        sys.exit(f"error: {error}")
