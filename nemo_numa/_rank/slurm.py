"""What Slurm's variables say about a task: whether it is only a shell, its GPUs, its CPUs and the job's CPUs."""

import os
from collections.abc import Mapping

from .host.process import Process
from .idsets import parse_id, parse_mask

_INTERACTIVE_STEP = "4294967290"  # The step of the shell that salloc starts.
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish")
# The variables in which newer releases of srun, and all releases of sbatch and salloc, repeat a request for GPUs.
_REQUEST_VARIABLES = ("SLURM_GPUS", "SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_SOCKET", "SLURM_GPU_BIND", "SLURM_TRES_BIND")


def is_shell(environ: Mapping[str, str], pid: int | str = "self") -> bool:
    """Whether the process `pid` runs in a batch script or an interactive shell, and not as a task of srun.

    Slurm numbers those shells too, as task 0 of all the job's tasks.
    """
    if environ.get("SLURM_LOCALID") != "0":
        return False
    if environ.get("SLURM_STEP_ID") == _INTERACTIVE_STEP:
        return True
    if "SLURM_PTY_PORT" in environ:
        return _is_shell_after_pty(environ, pid)
    in_step = any(name.startswith("SLURM_STEP") for name in environ)
    return "SLURM_JOB_ID" in environ and not in_step


def _is_shell_after_pty(environ: Mapping[str, str], pid: int | str) -> bool:
    """`srun --pty bash` sets SLURM_PTY_PORT, but every srun or sbatch that is typed in that shell passes it on.

    So look at what Slurm really started. An inner srun's task is a child of slurmstepd, and has no interactive shell
    among its ancestors.
    """
    if environ.get("SLURM_PROCID", "0") != "0":
        return False  # Only the first task of all gets the terminal.
    process = Process(pid)
    for member in (process, *process.ancestors()):
        if member is not process and _step_of(member.environment() or {}) != _step_of(environ):
            break
        if _is_users_shell(member.command()):
            return True
        if str(member.pid) == environ.get("SLURM_TASK_PID"):
            return False
    # The task is out of sight, as from inside a container. `srun --pty` mostly starts a job, and is its step 0.
    return environ.get("SLURM_STEP_ID", "0") == "0"


def _step_of(environ: Mapping[str, str]) -> tuple[str | None, ...]:
    return environ.get("SLURM_JOB_ID"), environ.get("SLURM_STEP_ID"), environ.get("SLURM_LOCALID")


def _is_users_shell(command: list[str]) -> bool:
    """Whether `command` is a batch script, or a shell with no script to run, such as `bash` or `-zsh -l`."""
    if any(word.endswith("/slurm_script") for word in command[:3]):
        return True
    program, *arguments = command or [""]
    if program.rpartition("/")[2].lstrip("-") not in _SHELLS:
        return False
    return all(word.startswith("-") for word in arguments) or arguments[0] in ("-i", "--rcfile", "--init-file")


def tasks_on_this_node(environ: Mapping[str, str]) -> int:
    """How many tasks a plain srun would start here, from the job's shell."""
    return _on_this_node(environ.get("SLURM_TASKS_PER_NODE", ""), environ)


def step_tasks_on_this_node(environ: Mapping[str, str]) -> int:
    """How many tasks the current step has here. 0 where that is unknown."""
    if "SLURM_NODEID" not in environ:
        return 0
    return _on_this_node(environ.get("SLURM_STEP_TASKS_PER_NODE", ""), environ)


def tasks_with_same_mask(environ: Mapping[str, str], task: int, tasks: int | None) -> tuple[int, ...]:
    """The local tasks that srun bound to the same CPUs as `task`. Empty if all tasks have one mask."""
    masks = _task_masks(environ)[:tasks]
    if len(set(masks)) < 2 or task >= len(masks):
        return ()
    return tuple(other for other, mask in enumerate(masks) if mask == masks[task])


def gpus_per_task(environ: Mapping[str, str]) -> int | None:
    """The N of --gpus-per-task=N, --tres-per-task=gres/gpu=N or --gpu-bind=per_task:N."""
    if count := _number(_gpu_binding(environ).partition("per_task:")[2]):
        return count
    # Such as "cpu=8,gres/gpu:a100=2". Releases differ in their separators.
    resources = environ.get("SLURM_TRES_PER_TASK", "").split(",")
    requests = [entry.replace("=", ":").replace("/", ":").split(":") for entry in resources]
    counts = [_number(words[-1]) for words in requests if words[:2] == ["gres", "gpu"]]
    # Such as "2" or "volta:3,kepler:1".
    by_model = environ.get("SLURM_GPUS_PER_TASK", "").split(",")
    counts = counts or [_number(entry.rpartition(":")[2]) for entry in by_model]
    return sum(counts) or None


def likely_gpus_per_task(environ: Mapping[str, str], tasks: int | None) -> int | None:
    """A guess for `srun --gpus-per-task=N --gpu-bind=none` in Slurm 22.05, which outside a job doesn't tell N.

    That binding exists to undo the one that --gpus-per-task implies. So if a step has it, with 4 GPUs for 2 tasks
    and no sign of another kind of request, each task probably has 2 GPUs.
    """
    if _gpu_binding(environ).rpartition(",")[2] != "none" or any(name in environ for name in _REQUEST_VARIABLES):
        return None
    gpus = _number(environ.get("SLURM_GPUS_ON_NODE", ""))
    if tasks and 1 < tasks < gpus and gpus % tasks == 0:
        return gpus // tasks
    return None


def tasks_per_gpu(environ: Mapping[str, str], tasks: int | None) -> int | None:
    """The N of --ntasks-per-gpu=N. A step inherits it from the job, even if it has too few tasks to share a GPU."""
    if (tasks or 0) <= _number(environ.get("SLURM_GPUS_ON_NODE", "")):
        return None
    return _number(environ.get("SLURM_NTASKS_PER_GPU") or environ.get("SLURM_NTASKS_PER_TRES", "")) or None


def allocation(reachable: frozenset[int], confined: bool, environ: Mapping[str, str]) -> frozenset[int]:
    """Of the `reachable` CPUs, which the kernel would grant, those that are known to be the job's.

    Without cgroups, Slurm only sets masks, so the kernel would also grant the CPUs of other jobs. The job's CPUs are
    then those in the masks of its tasks and of this task's ancestors.
    """
    if confined or len(reachable) <= _on_this_node(environ.get("SLURM_JOB_CPUS_PER_NODE", ""), environ):
        return reachable
    known = set(os.sched_getaffinity(0)).union(*_task_masks(environ))
    for ancestor in Process().ancestors():
        if (ancestor.environment() or {}).get("SLURM_JOB_ID") != environ["SLURM_JOB_ID"]:
            break
        known |= ancestor.cpus()
    return reachable & known


def _gpu_binding(environ: Mapping[str, str]) -> str:
    """The step's --gpu-bind. It is "verbose,per_task:2" in "gres/gpu:verbose,per_task:2+gres/nic:closest"."""
    for entry in environ.get("SLURMD_TRES_BIND", "").replace(";", "+").split("+"):
        resource, _, binding = entry.removeprefix("gres/").partition(":")
        if resource == "gpu":
            return binding
    return ""


def _number(text: str) -> int:
    """0 for anything but a plain number."""
    try:
        return parse_id(text)
    except ValueError:
        return 0


def _on_this_node(counts: str, environ: Mapping[str, str]) -> int:
    """This node's entry in a list such as 8(x2),4, which means 8, 8 and 4. It is 0 where that can't be read."""
    try:
        place = int(environ.get("SLURM_NODEID", "0"))
        for entry in counts.split(","):
            count, _, repeats = entry.removesuffix(")").partition("(x")
            place -= int(repeats or "1")
            if place < 0:
                return int(count)
    except ValueError:
        pass
    return 0


def _task_masks(environ: Mapping[str, str]) -> list[frozenset[int]]:
    """The CPUs that srun bound each local task to. The list can also hold CPU or node numbers, which aren't masks."""
    if not environ.get("SLURM_CPU_BIND_TYPE", "mask_cpu").startswith("mask_cpu"):
        return []
    try:
        return list(map(parse_mask, environ.get("SLURM_CPU_BIND_LIST", "").split(",")))
    except ValueError:
        return []
