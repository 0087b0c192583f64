"""A program that writes down all that it can see of how it was started, to $REPORT, and exits with $EXIT_CODE."""

import gc
import json
import os
import sys

# What differs between any two runs, and what bash keeps for itself.
NOISE = (
    "MASTER_PORT",
    "TORCHELASTIC_RUN_ID",
    "TORCHELASTIC_ERROR_FILE",
    "TORCHX_JOB_ID",
    "PET_LOG_DIR",
    "FT_LAUNCHER_IPC_SOCKET",
    "FT_RANK_MONITOR_IPC_SOCKET",
    "SLURM_JOB_ID",
    "SLURM_JOBID",
    "SLURM_STEP_ID",
    "SLURM_STEPID",
    "SLURM_TASK_PID",
    "SLURM_SRUN_COMM_PORT",
    "SLURM_STEP_LAUNCHER_PORT",
    "_",
    "SHLVL",
    "PWD",
    "OLDPWD",
)


def view():
    main = sys.modules["__main__"]
    with open("/proc/self/status") as status, open("/proc/self/numa_maps") as maps:
        signals = [line for line in status if line.startswith(("SigIgn", "SigBlk", "SigCgt"))]
        policy = maps.readline().replace(" (many)", "-many").split()[1]
    return {
        "argv": sys.argv,
        "file": getattr(main, "__file__", None),
        "path": sys.path,
        "executable": os.path.dirname(sys.executable),
        "unbuffered": sys.stdout.write_through,
        "collects_garbage": gc.isenabled(),
        "cwd": os.getcwd(),
        "stdin": sys.stdin.read(),
        "signals": signals,
        "descriptors": sorted(os.listdir("/proc/self/fd")),
        "environment": {name: value for name, value in os.environ.items() if name not in NOISE},
        "policy": policy,
    }


def testify(**more):
    report = {**view(), **more}
    with open(os.environ["REPORT"], "w") as file:
        json.dump(report, file)
    sys.exit(int(os.environ.get("EXIT_CODE", 0)))


if __name__ == "__main__":
    testify()
