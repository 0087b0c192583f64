"""Which rank this is, from the variables that its launcher sets."""

from __future__ import annotations

from .errors import NumaError
from .idsets import parse_id
from .records import record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

# Launcher, local rank, ranks on this host, rank, world size. The first match wins, so inner launchers come first.
LAUNCHERS = (
    ("torchrun", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "RANK", "WORLD_SIZE"),
    (
        "openmpi",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
    ),
    ("mvapich", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("mpich", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE"),
    ("pals", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE", "PALS_RANKID", "PMI_SIZE"),
    ("slurm", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE", "SLURM_PROCID", "SLURM_NTASKS"),
)
LAUNCHER_PROGRAMS = ("torchrun", "ft_launcher", "mpirun", "mpiexec", "srun", "deepspeed")
LAUNCHER_MODULES = ("torch.distributed.run", "torch.distributed.launch")


@record
class Identity:
    launcher: str | None = None
    local_rank: int = 0  # The rank's place on this host, also under `torchrun --virtual-local-rank`.
    local_size: int | None = None
    rank: int | None = None
    world: int | None = None
    restart: int = 0
    virtual: bool = False  # torchrun told the rank that it is local rank 0 of one GPU.


def read_identity(environ: Mapping[str, str]) -> Identity:
    def number(variable: str) -> int | None:
        try:
            count, _, repeats = environ.get(variable, "").partition("(x")  # Slurm writes 8(x2) for two such hosts.
            return None if "," in repeats else parse_id(count, 1 << 31)
        except ValueError:
            return None

    restart = number("TORCHELASTIC_RESTART_COUNT") or number("SLURM_RESTART_COUNT") or 0
    for launcher, local_variable, *others in LAUNCHERS:
        if not environ.get(local_variable, "").strip():
            continue
        local_rank = number(local_variable)
        if local_rank is None:
            cause = f"{local_variable} is {environ[local_variable][:40]!r}, which is no rank number"
            raise NumaError("bad-local-rank", cause, "let the launcher set it, or unset it")
        local_size, rank, world = map(number, others)
        virtual = False
        if launcher == "torchrun" and local_rank == 0 and local_size and rank and rank % local_size:
            devices = environ.get("CUDA_VISIBLE_DEVICES")
            if devices is not None and "," not in devices:
                virtual, local_rank = True, rank % local_size
        if launcher == "torchrun" and "TORCHELASTIC_RUN_ID" not in environ:
            # Enroot and job scripts copy srun's or mpirun's numbers into torchrun's variables.
            launcher = next(
                (outer for outer, variable, *_ in LAUNCHERS[1:] if number(variable) == local_rank), launcher
            )
        return Identity(launcher, local_rank, local_size or (1 if world == 1 else None), rank, world, restart, virtual)
    return Identity(rank=number("RANK") or 0, world=number("WORLD_SIZE") or 1, restart=restart)


def launcher_in(command: Sequence[str]) -> str | None:
    """The launcher that `command` starts, if it is one."""
    program = command[0].rpartition("/")[2]
    if program in LAUNCHER_PROGRAMS:
        return program
    if program.startswith("python") and "-m" in command[1:3]:
        return next((word for word in command[2:4] if word in LAUNCHER_MODULES), None)
    return program if program == "accelerate" and "launch" in command[1:2] else None


def launcher_was_wrapped(launcher: str) -> NumaError:
    return NumaError(
        "launcher-wrapped",
        f"the command starts {launcher}, so all of its ranks would inherit one GPU's node",
        f"put the binding inside it: {launcher} ... python -m nemo_numa.run -- CMD, or give the executor a launcher",
    )
