"""Which rank a process is, from the variables that its launcher has set."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from . import slurm
from .errors import NumaError
from .gpus import device_list
from .host.process import Process
from .idsets import parse_id
from .launchers import LAUNCHERS, PALS, SLURM, SLURM_SHELL, TORCHRUN, UNMARKED, Launcher, launcher_in
from .machine import Machine
from .options import Settings

_NO_RANK = ("", "-1")  # By the convention of torch and Hugging Face, LOCAL_RANK=-1 means "not distributed".


@dataclass
class Identity:
    launcher: Launcher | None = None
    local_rank: int = 0  # The rank's place on this host, also under `torchrun --virtual-local-rank`.
    local_size: int | None = None
    rank: int | None = None
    world: int | None = None
    restart: int = 0
    virtual: bool = False  # torchrun told the rank that it is local rank 0 of one GPU.
    own_gpus: int | None = None  # How many GPUs the launcher gave to each rank.
    same_mask: tuple[int, ...] = ()  # The local ranks to which the launcher gave the same CPUs as to this rank.
    own_gpus_guessed: bool = False  # Whether `own_gpus` is our inference, which the launcher didn't state.
    ranks_per_gpu: int | None = None  # How many ranks the launcher put on each GPU.

    @property
    def launcher_name(self) -> str:
        return self.launcher.name if self.launcher else "none"

    @property
    def shares_view(self) -> bool:
        """Whether all ranks on the host started with the same CPU mask and the same list of GPUs."""
        return bool(self.launcher and self.launcher.shares_view)

    def with_own_gpus(self, settings: Settings, machine: Machine) -> Settings:
        """`settings`, with the launcher's ratio of GPUs to ranks, unless the user has given one."""
        if settings.gpus_per_rank or settings.ranks_per_gpu:
            return settings
        # A script between the launcher and the rank may have narrowed the list of GPUs.
        gpus_per_rank = min(self.own_gpus or 0, len(machine.visible_gpus)) or None
        return replace(settings, gpus_per_rank=gpus_per_rank, ranks_per_gpu=self.ranks_per_gpu)

    @property
    def signature(self) -> str:
        """Text that is the same for a rank and for the children that merely inherit its variables."""
        return f"{self.launcher_name}/{self.rank}/{self.local_rank}"


def identify(environ: Mapping[str, str], pid: int | str = "self") -> Identity:
    """The identity that the innermost launcher gave to the process `pid`, whose environment is `environ`."""
    launchers = _launchers_in(environ)
    if not launchers:
        return without_launcher(environ)
    launcher = _innermost(launchers, environ, pid)

    identity = _read_numbers(launcher, environ)
    if UNMARKED in launchers and _number_in(environ, UNMARKED.local_rank) == identity.local_rank:
        # Enroot and job scripts copy the launcher's numbers to torchrun's variables, and may add some that it lacks.
        copy = _read_numbers(UNMARKED, environ)
        identity.local_size = identity.local_size or copy.local_size
        identity.world = identity.world or copy.world
        if identity.rank is None:
            identity.rank = copy.rank
    if launcher is SLURM:
        return _with_slurms_details(identity, environ, pid)
    if launcher is TORCHRUN:
        _undo_virtual_local_rank(identity, environ)
    return identity


def launcher_process() -> Process | None:
    """The nearest ancestor that is a launcher."""
    for ancestor in Process().ancestors():
        command = ancestor.command()
        if launcher_in(command) or launcher_in(command[1:]):  # A script's first word is its interpreter.
            return ancestor
    return None


def has_own_device_list(environ: Mapping[str, str]) -> bool:
    """Whether a script between the launcher and this process gave the process a list of GPUs of its own."""
    launcher = launcher_process()
    launchers_environ = launcher.environment() if launcher else None
    return launchers_environ is not None and device_list(launchers_environ) != device_list(environ)


def _launchers_in(environ: Mapping[str, str]) -> list[Launcher]:
    """The launchers that have numbered this process or an ancestor: one for each local rank variable that is set."""
    by_variable: dict[str, Launcher] = {}
    for launcher in LAUNCHERS:
        has_local_rank = environ.get(launcher.local_rank, "").strip() not in _NO_RANK
        if has_local_rank and (not launcher.mark or launcher.mark in environ) and not _is_srun(launcher, environ):
            by_variable.setdefault(launcher.local_rank, launcher)
    return list(by_variable.values())


def _is_srun(launcher: Launcher, environ: Mapping[str, str]) -> bool:
    """Whether an MPI launcher's variables only repeat srun's numbers, for the sake of an MPI library.

    Slurm's cray_shasta plugin sets PALS_LOCAL_RANKID, and job scripts for MVAPICH copy SLURM_LOCALID to
    MV2_COMM_WORLD_LOCAL_RANK. The task is still srun's, with the GPUs and CPUs that Slurm's variables describe. The
    real launcher would have set its own count of local ranks too.
    """
    if launcher is SLURM or not (launcher.starts_tasks and launcher.local_size) or SLURM.local_rank not in environ:
        return False
    if launcher is PALS and environ.get("PALS_APID", "").replace(".", "", 1).isdecimal():
        return True  # The plugin writes JOB.STEP there, and PALS itself a UUID.
    if launcher.local_size in environ or slurm.is_shell(environ):
        return False
    pairs = ((launcher.local_rank, SLURM.local_rank), (launcher.rank, SLURM.rank), (launcher.world, SLURM.world))
    return all(environ[copy] == environ[original] for copy, original in pairs if {copy, original} <= environ.keys())


def _innermost(launchers: list[Launcher], environ: Mapping[str, str], pid: int | str) -> Launcher:
    """When launchers are nested, as when srun starts torchrun, the inner one counts.

    A worker of that torchrun has both SLURM_LOCALID=0 and LOCAL_RANK=5. Its parent, torchrun, has SLURM_LOCALID=0 too,
    but no LOCAL_RANK. So LOCAL_RANK was set last, and the worker is local rank 5.
    """
    local_ranks = [environ[launcher.local_rank].strip() for launcher in launchers]
    if UNMARKED in launchers and local_ranks.count(environ[UNMARKED.local_rank].strip()) > 1:
        launchers = [launcher for launcher in launchers if launcher is not UNMARKED]  # It only copies another's number.
    if len(launchers) == 1:
        return launchers[0]

    for ancestor in Process(pid).ancestors():
        inherited = ancestor.environment()
        if inherited is None:
            break
        if newer := [each for each in launchers if _variables(each, inherited) != _variables(each, environ)]:
            launchers = newer
            break

    # Ancestors can't always be read, and a container's hook sets its variables at the same time as the launcher.
    # Then prefer a launcher that has left its mark, such as TORCHELASTIC_RUN_ID. After that, prefer a local rank above
    # 0, because a task that starts another launcher is mostly its host's only task, and so has local rank 0.
    return max(launchers, key=lambda launcher: (bool(launcher.mark), environ[launcher.local_rank].strip() != "0"))


def _variables(launcher: Launcher, environ: Mapping[str, str]) -> list[str | None]:
    return [environ.get(name) for name in (launcher.local_rank, launcher.rank, launcher.mark)]


def without_launcher(environ: Mapping[str, str]) -> Identity:
    """As much as can be said about a process that has no valid local rank. Never raises."""
    rank, world = _number_in(environ, "RANK"), _number_in(environ, "WORLD_SIZE")
    return Identity(rank=rank, world=world, restart=_restarts(environ))


def _read_numbers(launcher: Launcher, environ: Mapping[str, str]) -> Identity:
    local_rank = _number_in(environ, launcher.local_rank)
    if local_rank is None:
        cause = f"{launcher.local_rank} is {environ[launcher.local_rank][:40]!r}, which is not a rank's number"
        raise NumaError("bad-local-rank", cause, f"let the launcher set {launcher.local_rank}, or unset it")
    world = _number_in(environ, launcher.world)
    local_size = _number_in(environ, launcher.local_size)
    if local_size is None and launcher is PALS:
        local_size = _number_in(environ, "PMI_LOCAL_SIZE")
    if not local_size and world is not None and world in (1, _number_in(environ, launcher.hosts)):
        local_size = 1  # There are as many ranks as hosts.
    if local_size is not None and local_size <= local_rank:
        local_size = None  # The count is a placeholder, or an outer launcher's.
    return Identity(launcher, local_rank, local_size, _number_in(environ, launcher.rank), world, _restarts(environ))


def _number_in(environ: Mapping[str, str], variable: str) -> int | None:
    count, _, repeats = environ.get(variable, "").partition("(x")  # Slurm writes 8(x2) for two hosts with 8 tasks each.
    if "," in repeats:
        return None
    try:
        return parse_id(count, 1 << 31)
    except ValueError:
        return None


def _restarts(environ: Mapping[str, str]) -> int:
    return _number_in(environ, "TORCHELASTIC_RESTART_COUNT") or _number_in(environ, "SLURM_RESTART_COUNT") or 0


def _with_slurms_details(identity: Identity, environ: Mapping[str, str], pid: int | str) -> Identity:
    if slurm.is_shell(environ, pid):
        return replace(identity, launcher=SLURM_SHELL, local_size=1, world=1)
    if identity.local_size is None and (tasks := slurm.step_tasks_on_this_node(environ)) > identity.local_rank:
        identity.local_size = tasks
    identity.same_mask = slurm.tasks_with_same_mask(environ, identity.local_rank, identity.local_size)
    identity.own_gpus = slurm.gpus_per_task(environ)
    if identity.own_gpus is None:
        identity.own_gpus = slurm.likely_gpus_per_task(environ, identity.local_size)
        identity.own_gpus_guessed = identity.own_gpus is not None
        identity.ranks_per_gpu = slurm.tasks_per_gpu(environ, identity.local_size)
    return identity


def _undo_virtual_local_rank(identity: Identity, environ: Mapping[str, str]) -> None:
    """`torchrun --virtual-local-rank` gives every worker LOCAL_RANK=0 and one visible GPU.

    The true local rank follows from the global one: with 8 ranks on each host, rank 11 is local rank 3.
    """
    devices = device_list(environ)
    if identity.local_rank or not (identity.local_size and identity.rank) or devices is None or "," in devices:
        return
    identity.local_rank = identity.rank % identity.local_size
    identity.virtual = identity.local_rank > 0
