"""A 64-GPU job on Slurm, from a login node, each rank bound beside its GPU."""

import argparse
import sys
from pathlib import Path

import nemo_run as run
from nemo_run.config import get_nemorun_home

from nemo_numa import NumaError, wrap_task


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true", help="package the job and print it; needs no cluster")
    parser.add_argument("--account")
    parser.add_argument("--partition")
    parser.add_argument("--image", help="a container image for Pyxis; by default the job runs on the host")
    args = parser.parse_args()
    if not (args.dry_run or args.account):
        parser.error("give --account, or --dry-run")

    executor = run.SlurmExecutor(
        account=args.account or "account",
        partition=args.partition,
        container_image=args.image,
        nodes=8,
        ntasks_per_node=8,
        gpus_per_node=8,
        exclusive=True,
        launcher="torchrun",
        packager=run.Packager(),
        tunnel=run.LocalTunnel(job_dir=f"{get_nemorun_home()}/experiments"),
        env_vars={"NEMO_KUBEFLOW_NUMA_BINDING": "1"},
    )
    # Inline, so that the program travels with the job.
    task = run.Script(inline=Path(__file__).with_name("train.py").read_text(), entrypoint="python")
    task = wrap_task(task, executor)

    with run.Experiment("nemo-numa-slurm", enable_goodbye_message=not args.dry_run) as experiment:
        experiment.add(task, executor=executor, name="train")
        if not args.dry_run:
            experiment.run(tail_logs=True)
            return
        experiment.dryrun(log=False, delete_exp_dir=False)
    folder = Path(experiment.jobs[0].executor.job_dir)
    print((folder.parent / "train_sbatch.sh").read_text())
    print(f"Nothing was submitted. Each of 64 ranks would start {folder / 'scripts/train.numa.sh'}")


if __name__ == "__main__":
    try:
        main()
    except NumaError as error:
        sys.exit(f"error: {error}")
