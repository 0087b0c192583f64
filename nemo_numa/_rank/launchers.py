"""The launchers: the variables that each gives its ranks, and the commands that start it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .python_command import is_python, parse_python


@dataclass
class Launcher:
    name: str
    # The names of the launcher's variables. An empty name means that the launcher has no such variable.
    local_rank: str
    local_size: str = ""
    rank: str = ""
    world: str = ""
    hosts: str = ""  # The number of hosts, for a launcher that has no `local_size`.
    mark: str = ""  # A variable that tells this launcher from the others that set the same `local_rank`.
    # Whether all ranks on a host start with the same CPU mask and the same list of GPUs.
    shares_view: bool = False
    # Whether a host's only task is often not a rank, but a script or program that starts the real ranks.
    starts_tasks: bool = False
    # Whether the launcher starts ranks on other hosts, where they may not inherit our hook.
    remote: bool = False
    commands: tuple[str, ...] = ()  # Programs, modules, or a program and its first argument.
    run_under: str = "python -m nemo_numa.run -- python train.py"  # What goes after the launcher's own options.


_TORCH = ("LOCAL_RANK", "LOCAL_WORLD_SIZE", "RANK", "WORLD_SIZE")

# fmt: off
TORCHRUN = Launcher(
    "torchrun", *_TORCH, mark="TORCHELASTIC_RUN_ID", shares_view=True,
    commands=("torchrun", "ft_launcher", "accelerate launch", "torch.distributed.run", "torch.distributed.launch"),
    run_under="-m nemo_numa.run -- train.py")
SLURM = Launcher(
    "slurm", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE", "SLURM_PROCID", "SLURM_NTASKS",
    starts_tasks=True, remote=True, commands=("srun",))
SLURM_SHELL = replace(SLURM, name="slurm-shell")  # A batch script or an interactive shell, which Slurm numbers too.
PALS = Launcher("pals", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE", "PALS_RANKID", "PMI_SIZE", starts_tasks=True)
# Lightning, job scripts and container hooks set torchrun's variables, and leave no mark of their own.
UNMARKED = Launcher("unmarked", *_TORCH)

# Where nothing else tells which of two launchers is the inner one, the earlier in this list is taken.
LAUNCHERS = (
    TORCHRUN,
    Launcher(
        "deepspeed", "LOCAL_RANK", "LOCAL_SIZE", "RANK", "WORLD_SIZE", mark="CROSS_RANK", shares_view=True,
        commands=("deepspeed", "deepspeed.launcher.launch"), run_under="--module nemo_numa.run -- train.py"),
    # Frameworks on Ray write LOCAL_WORLD_SIZE=1 whatever the number of workers, so it isn't read.
    Launcher("ray", "LOCAL_RANK", "", "RANK", "WORLD_SIZE", mark="RAY_RAYLET_PID", commands=("ray start",)),
    Launcher(
        "openmpi", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE", starts_tasks=True, remote=True, commands=("mpirun", "mpiexec")),
    Launcher(
        "mvapich", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_RANK",
        "MV2_COMM_WORLD_SIZE", starts_tasks=True),
    Launcher("mpich", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", starts_tasks=True),
    PALS,
    Launcher(
        "flux", "FLUX_TASK_LOCAL_ID", "", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", hosts="FLUX_JOB_NNODES",
        starts_tasks=True, remote=True, commands=("flux run",)),
    Launcher(
        "jsrun", "JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE",
        starts_tasks=True, remote=True, commands=("jsrun",)),
    SLURM,
    UNMARKED,
)
# fmt: on

# Programs that only start another program, and so are never a rank themselves.
WRAPPERS = ("sh", "bash", "dash", "zsh", "env", "timeout", "time", "tini", "dumb-init", "sudo", "uv", "nsys", "ncu")
SHELL_KEYWORDS = ("if", "then", "elif", "else", "while", "until", "do", "!", "{")  # These stand before a command.
# Words that only run the rest of a command.
_PREFIXES = ("command", "env", "exec", "nice", "nohup", "setsid", "stdbuf", "sudo", "time", "timeout")
_PREFIX_ARGUMENT = re.compile(r"-.*|\w+=.*|\d[\w.,-]*")  # A flag, an assignment, or a number such as 10m.


def _without_prefixes(command: Sequence[str]) -> list[str]:
    """The command that does the work: `srun train` in `time timeout 2h srun train`."""
    words = list(command)
    while words and words[0].rpartition("/")[2] in _PREFIXES:
        del words[0]
        while words and _PREFIX_ARGUMENT.fullmatch(words[0]):
            del words[0]
    return words


def launcher_in(command: Sequence[str]) -> tuple[Launcher, str] | None:
    """The launcher that `command` starts, and the words that name it. None if `command` is no launcher."""
    if list(command[:2]) in (["command", "-v"], ["command", "-V"]):
        return None  # This only asks whether the launcher exists.
    words = _without_prefixes(command)
    if words and is_python(words[0]):
        python = parse_python(words[1:])
        words = [python.program, *python.arguments] if python.kind in ("script", "module") else []
    if not words:
        return None
    program = words[0].rpartition("/")[2]
    with_argument = " ".join([program, *words[1:2]])
    for launcher in LAUNCHERS:
        for name in (program, with_argument):
            if name in launcher.commands:
                return launcher, name
    return None


def wrapped_launcher_problem(launcher: Launcher, name: str) -> tuple[str, str, str]:
    """The code, cause and remedy for binding a launcher instead of its ranks."""
    cause = f"the command starts {name}, so all of its ranks would inherit one GPU's node"
    if launcher.remote:
        cause = f"the command starts {name}, and the binding may not reach the ranks that {name} starts on other hosts"
    start = f"python -m {name}" if "." in name else name
    example = f"{start} ... {launcher.run_under}"
    remedy = f"put the binding after the launcher, as in `{example}`, or give the executor a launcher"
    if launcher.name == "ray":
        remedy = "leave the follow option on, or call nemo_numa.bind() in each worker"
    return "launcher-wrapped", cause, remedy
