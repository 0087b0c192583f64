"""Which rank a process is, under one launcher or several."""

import ast
import shlex
import sys

import pytest

from nemo_numa._rank import slurm
from nemo_numa._rank.host.process import Process
from nemo_numa._rank.identity import identify
from nemo_numa._rank.launchers import LAUNCHERS, launcher_in
from tests.rank.plan.models import machine, settings

TORCHRUN = "TORCHELASTIC_RUN_ID=7"
SRUN = "SLURM_JOB_ID=7 SLURM_STEP_ID=1 SLURM_LOCALID=1 SLURM_PROCID=3 SLURM_NTASKS=4 SLURM_STEP_TASKS_PER_NODE=2(x2)"
FIRST_TASK = "SLURM_JOB_ID=7 SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=2"


def environment(text):
    return dict(pair.split("=", 1) for pair in text.split())


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", ("none", 0, None, None, None)),
        (
            f"{TORCHRUN} LOCAL_RANK=3 LOCAL_WORLD_SIZE=8 RANK=11 WORLD_SIZE=64 SLURM_LOCALID=0",
            ("torchrun", 3, 8, 11, 64),
        ),
        (f"{TORCHRUN} LOCAL_RANK=0 LOCAL_WORLD_SIZE=8 RANK=11 CUDA_VISIBLE_DEVICES=3", ("torchrun", 3, 8, 11, None)),
        (f"{TORCHRUN} LOCAL_RANK=0 LOCAL_WORLD_SIZE=8 RANK=4 CUDA_VISIBLE_DEVICES=0,1", ("torchrun", 0, 8, 4, None)),
        (f"{TORCHRUN} LOCAL_RANK=0 SLURM_LOCALID=0", ("torchrun", 0, None, None, None)),
        ("OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_RANK=5 SLURM_LOCALID=0", ("openmpi", 1, None, 5, None)),
        ("LOCAL_RANK=1 LOCAL_WORLD_SIZE=8 RANK=9 SLURM_LOCALID=1", ("slurm", 1, 8, 9, None)),
        ("LOCAL_RANK=5 SLURM_LOCALID=0", ("unmarked", 5, None, None, None)),
        ("LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_RANK=6", ("openmpi", 6, None, None, None)),
        ("SLURM_LOCALID=0 FLUX_TASK_LOCAL_ID=6 FLUX_TASK_RANK=14 FLUX_JOB_SIZE=16", ("flux", 6, None, 14, 16)),
        ("SLURM_LOCALID=0 FLUX_TASK_LOCAL_ID=0 FLUX_TASK_RANK=8", ("flux", 0, None, 8, None)),
        ("JSM_NAMESPACE_LOCAL_RANK=2 JSM_NAMESPACE_LOCAL_SIZE=6 JSM_NAMESPACE_RANK=8", ("jsrun", 2, 6, 8, None)),
        ("LOCAL_RANK=0 LOCAL_SIZE=2 RANK=2 WORLD_SIZE=4 CROSS_RANK=1 SLURM_LOCALID=0", ("deepspeed", 0, 2, 2, 4)),
        ("LOCAL_RANK=5 LOCAL_WORLD_SIZE=1", ("unmarked", 5, None, None, None)),
        ("LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 RAY_RAYLET_PID=9", ("ray", 0, None, None, None)),
        ("SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=8(x2)", ("slurm", 0, 8, None, None)),
        ("SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=8(x2),4", ("slurm", 0, None, None, None)),
        ("SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=8(x2),4 SLURM_NODEID=2", ("slurm", 0, 4, None, None)),
        ("SLURM_LOCALID=0 SLURM_NTASKS=1", ("slurm", 0, 1, None, 1)),
        ("SLURM_JOB_ID=3 SLURM_LOCALID=0 SLURM_PROCID=0 SLURM_NTASKS=8", ("slurm-shell", 0, 1, 0, 1)),
        ("MPI_LOCALRANKID=2 MPI_LOCALNRANKS=4 PMI_RANK=6 PMI_SIZE=8", ("mpich", 2, 4, 6, 8)),
        ("LOCAL_RANK=-1 RANK=-1", ("none", 0, None, None, None)),
        (f"{TORCHRUN} LOCAL_RANK=-1 RANK=3 WORLD_SIZE=4", ("none", 0, None, 3, 4)),
        ("LOCAL_RANK=-1 SLURM_LOCALID=1 SLURM_PROCID=9", ("slurm", 1, None, 9, None)),
        ("FLUX_TASK_LOCAL_ID=0 FLUX_TASK_RANK=2 FLUX_JOB_SIZE=4 FLUX_JOB_NNODES=4", ("flux", 0, 1, 2, 4)),
        ("FLUX_TASK_LOCAL_ID=0 FLUX_TASK_RANK=2 FLUX_JOB_SIZE=4 FLUX_JOB_NNODES=2", ("flux", 0, None, 2, 4)),
        ("PALS_LOCAL_RANKID=0 PALS_RANKID=3 PMI_LOCAL_SIZE=1 PMI_SIZE=4", ("pals", 0, 1, 3, 4)),
        (f"{SRUN} PALS_LOCAL_RANKID=1 PALS_RANKID=3 PMI_LOCAL_SIZE=2 PMI_SIZE=4", ("slurm", 1, 2, 3, 4)),
        (f"{SRUN} PALS_LOCAL_RANKID=0 PALS_RANKID=0 PALS_APID=7.0", ("slurm", 1, 2, 3, 4)),
        (f"{SRUN} MV2_COMM_WORLD_LOCAL_RANK=1", ("slurm", 1, 2, 3, 4)),
        (f"{SRUN} PALS_LOCAL_RANKID=1 PALS_RANKID=3 PALS_LOCAL_SIZE=8", ("pals", 1, 8, 3, None)),
        (f"{SRUN} PALS_LOCAL_RANKID=1 PALS_RANKID=3 PMI_SIZE=16", ("pals", 1, None, 3, 16)),
        ("SLURM_JOB_ID=7 SLURM_LOCALID=0 SLURM_PROCID=0 PALS_LOCAL_RANKID=0 PALS_RANKID=0", ("pals", 0, None, 0, None)),
        (f"{FIRST_TASK} SLURM_STEP_ID=0", ("slurm", 0, 2, None, None)),
        (f"{SRUN} PALS_APID=7.1 OMPI_COMM_WORLD_LOCAL_RANK=5", ("openmpi", 5, None, None, None)),
        (f"{FIRST_TASK} SLURM_STEP_ID=0 SLURM_PTY_PORT=9", ("slurm-shell", 0, 1, None, 1)),
        (f"{FIRST_TASK} SLURM_STEP_ID=1 SLURM_PTY_PORT=9", ("slurm", 0, 2, None, None)),
        (f"{FIRST_TASK} SLURM_STEP_ID=0 SLURM_PTY_PORT=9 SLURM_PROCID=2", ("slurm", 0, 2, 2, None)),
        (f"{FIRST_TASK} SLURM_STEP_ID=4294967290", ("slurm-shell", 0, 1, None, 1)),
        ("LOCAL_RANK= SLURM_LOCALID=1 SLURM_PROCID=9 SLURM_NTASKS=16", ("slurm", 1, None, 9, 16)),
    ],
)
def test_launchers(variables, expected):
    found = identify(environment(variables))
    assert (found.launcher_name, found.local_rank, found.local_size, found.rank, found.world) == expected


@pytest.mark.parametrize(
    ("variables", "gpus_per_rank", "guessed", "ranks_per_gpu"),
    [
        ("", None, False, None),
        ("SLURMD_TRES_BIND=gpu:per_task:2", 2, False, None),
        ("SLURMD_TRES_BIND=gres/nic:per_task:1+gres/gpu:verbose,per_task:2+gres/x:none", 2, False, None),
        ("SLURMD_TRES_BIND=gres/gpu:none SLURM_TRES_PER_TASK=cpu=8,gres/gpu:a100=2", 2, False, None),
        ("SLURM_TRES_PER_TASK=gres:gpu:2 SLURM_GPUS_PER_TASK=2", 2, False, None),
        ("SLURM_TRES_PER_TASK=cpu=8,gres/nic=2", None, False, None),
        ("SLURM_GPUS_PER_TASK=volta:3,kepler:1", 4, False, None),
        ("SLURMD_TRES_BIND=gpu:none SLURM_GPUS_ON_NODE=4", 2, True, None),
        ("SLURMD_TRES_BIND=gpu:none SLURM_GPUS_ON_NODE=4 SLURM_GPUS_PER_NODE=4", None, False, None),
        ("SLURMD_TRES_BIND=gpu:none SLURM_GPUS_ON_NODE=5", None, False, None),
        ("SLURMD_TRES_BIND=gpu:none SLURM_GPUS_ON_NODE=2", None, False, None),
        ("SLURM_GPUS_ON_NODE=4", None, False, None),
        ("SLURM_NTASKS_PER_TRES=2 SLURM_GPUS_ON_NODE=1", None, False, 2),
        ("SLURM_NTASKS_PER_GPU=2 SLURM_GPUS_ON_NODE=2", None, False, None),
    ],
)
def test_ratio_of_gpus_to_tasks_under_srun(variables, gpus_per_rank, guessed, ranks_per_gpu):
    found = identify(environment(f"{SRUN} {variables}"))
    used = found.with_own_gpus(settings(), machine())
    assert (used.gpus_per_rank, found.own_gpus_guessed, used.ranks_per_gpu) == (gpus_per_rank, guessed, ranks_per_gpu)
    for stated in (settings(gpus_per_rank="3"), settings(ranks_per_gpu="3")):
        assert found.with_own_gpus(stated, machine()) == stated


@pytest.mark.parametrize(
    ("task", "launcher"),
    [
        ("bash", "slurm-shell"),
        ("-zsh -l", "slurm-shell"),
        ("/bin/bash --rcfile own.sh", "slurm-shell"),
        ("/bin/bash /var/spool/slurmd/job00007/slurm_script", "slurm-shell"),
        ("bash train.sh", "slurm"),
        ("python", "slurm"),
    ],
)
@pytest.mark.parametrize("step", ["0", "3"])
def test_what_slurm_started_tells_a_shell_from_a_task(tmp_path, monkeypatch, task, launcher, step):
    """Process 20 is the task, and 30 is a program that it has started."""
    environ = environment(f"{FIRST_TASK} SLURM_STEP_ID={step} SLURM_PTY_PORT=9 SLURM_TASK_PID=20")
    for pid, parent, command in ((20, 0, task), (30, 20, "python train.py")):
        folder = tmp_path / f"proc/{pid}"
        folder.mkdir(parents=True)
        (folder / "status").write_text(f"PPid: {parent}")
        (folder / "cmdline").write_text(command.replace(" ", "\0"))
        (folder / "environ").write_text("\0".join(f"{name}={value}" for name, value in environ.items()))
    monkeypatch.setattr(slurm, "Process", lambda pid: Process(pid, str(tmp_path)))
    assert identify(environ, 30).launcher_name == launcher


def test_tasks_that_srun_gave_the_same_cpus():
    assert identify(environment("SLURM_LOCALID=1 SLURM_CPU_BIND_LIST=0x3,0xC,0x3,0xC")).same_mask == (1, 3)
    assert identify(environment("SLURM_LOCALID=1 SLURM_CPU_BIND_LIST=0x3,0x3")).same_mask == ()


def test_restart_count():
    assert identify(environment(f"{TORCHRUN} LOCAL_RANK=0")).restart == 0
    assert identify(environment(f"{TORCHRUN} LOCAL_RANK=0 TORCHELASTIC_RESTART_COUNT=2")).restart == 2


@pytest.mark.parametrize(
    ("outer", "inner", "expected"),
    [
        ("OMPI_COMM_WORLD_LOCAL_RANK=1", "LOCAL_RANK=0", ("unmarked", 0)),
        ("LOCAL_RANK=1", "OMPI_COMM_WORLD_LOCAL_RANK=0", ("openmpi", 0)),
        (f"{TORCHRUN} LOCAL_RANK=1", "SLURM_LOCALID=0", ("slurm", 0)),
        ("FLUX_TASK_LOCAL_ID=1", "SLURM_LOCALID=2", ("slurm", 2)),
        ("SLURM_LOCALID=1", f"{TORCHRUN} LOCAL_RANK=0", ("torchrun", 0)),
    ],
)
def test_the_launcher_that_set_its_variables_last_is_innermost(execute, outer, inner, expected):
    code = "import os; from nemo_numa._rank.identity import *; i = identify(os.environ); print((i.launcher_name, i.local_rank))"  # noqa: E501
    through_a_script = shlex.join(["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", code])
    result = execute(["sh", "-c", f"{inner} {through_a_script}; true"], environment(outer))
    assert ast.literal_eval(result.stdout) == expected, result.stderr


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/opt/bin/torchrun x.py", "torchrun"),
        ("python3 -u -m torch.distributed.run x.py", "torch.distributed.run"),
        ("/usr/bin/python /opt/bin/accelerate launch x.py", "accelerate launch"),
        ("ray start --head", "ray start"),
        ("accelerate env", None),
        ("python train.py torchrun", None),
        ("python -c torchrun", None),
    ],
)
def test_commands_that_start_a_launcher(command, name):
    found = launcher_in(command.split())
    assert (found and found[1]) == name


def test_the_hook_can_tell_a_launchers_variable_by_one_word():
    assert all("LOCAL" in launcher.local_rank for launcher in LAUNCHERS)
