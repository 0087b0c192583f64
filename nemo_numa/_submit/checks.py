"""Refusing at submission what would fail after the wait in the queue. Each `script` is a `BoundScript`."""

import copy
import shutil
import tempfile
import warnings
from collections.abc import Mapping
from typing import Any

from nemo_numa._rank import options
from nemo_numa._rank.errors import InputError, counted
from nemo_numa._rank.follow.pythonpath import hook_lost
from nemo_numa._rank.launchers import launcher_in, wrapped_launcher_problem
from nemo_numa._rank.options import Settings
from nemo_numa._rank.variables import SITE_VARIABLE
from nemo_numa._submit import executors
from nemo_numa._submit.lost_hook import how_hook_is_lost
from nemo_numa._submit.visible_commands import commands_of, shell_commands

_LAUNCH_SCRIPT_ROOM = 2048  # Lepton's executor adds a short script to the folder, after we have measured it.


def check_on_executor(script: Any, executor: Any) -> None:
    """Raise `NumaError` for whatever is known to fail on this executor, and warn of what is likely to."""
    environment = {**executors.variables(executor), **script.env}
    refuse_launcher(script, environment)
    for command in shell_commands(executors.launcher_template(executor)):
        if (found := launcher_in(command.words)) and found[0].name == "ray":
            raise ray_refusal("the executor's launcher starts a Ray cluster")
    if script.delivery == "carried" and not executors.ships_files(executor):
        raise InputError(
            "no-workdir-pvc",
            "a KubeflowExecutor without workdir_pvc ships no file to its pods, so the preamble cannot be carried",
            f"set workdir_pvc, or {executors.USE_INSTALLED}",
        )
    if options.read_flag(environment) is not False:
        settings = options.resolve(options.merge(script.arguments, environment, script.submitted), {})
        _check_ranks(executor, settings)
        _check_hook(script, executor, settings)
    if executors.is_kubeflow(executor):
        script.refuse_main_function("NeMo-Run does not ship the submit script to Kubeflow pods")


def refuse_launcher(script: Any, environment: Mapping[str, str]) -> None:
    """Refuse a task that starts srun or mpirun, whose ranks on other hosts may not inherit our hook.

    A local launcher such as torchrun is refused only with follow=off. Its ranks would all inherit one GPU's node.
    """
    if script.metadata.get("use_with_ray_cluster"):
        raise ray_refusal("the task is the driver of a Ray cluster")

    exported: dict[str, str] = {}
    for command in commands_of(script.unwrapped):
        if not command.words:
            exported.update(command.variables)
        elif found := launcher_in(command.words):
            launcher, name = found
            at_the_launcher = {**environment, **exported, **command.variables}
            if launcher.remote or _follow_is_off(script, environment) or _follow_is_off(script, at_the_launcher):
                raise InputError(*wrapped_launcher_problem(launcher, name))


def ray_refusal(situation: str) -> InputError:
    """Ray starts its workers itself, outside any task. They do inherit the executor's variables."""
    remedy = (
        f"install nemo_numa in the image, add {SITE_VARIABLE}=1 to the executor's env_vars, and submit the job "
        "unwrapped. Each worker then binds when it uses its GPU"
    )
    return InputError("launcher-wrapped", f"{situation}, and no wrapper would reach Ray's workers", remedy)


def _follow_is_off(script: Any, environment: Mapping[str, str]) -> bool:
    return options.says(options.merge(script.arguments, environment, script.submitted), "follow", "off")


def _check_hook(script: Any, executor: Any, settings: Settings) -> None:
    """Warn if the task's text would keep our hook from the Python processes that need it."""
    if settings.follow == "off":
        return
    has_no_choice = getattr(executor, "gpus_per_node", None) == 1 or len(set(settings.nodes_by_rank)) == 1
    is_rank = executors.uses_torchrun(executor) or (executors.ranks_per_host(executor) or 1) > 1 or has_no_choice
    commands = commands_of(script.unwrapped)
    if way := how_hook_is_lost(commands, installed=script.delivery == "installed", task_is_rank=is_rank):
        warnings.warn(f"nemo_numa (hook-lost): {hook_lost(way)}", stacklevel=4)


def _check_ranks(executor: Any, settings: Settings) -> None:
    """Refuse per-rank lists that have no entry for the last rank, and warn if a pod's ranks don't fit its GPUs."""
    ranks = executors.ranks_per_host(executor)
    if ranks and settings.on_error == "fail":
        for name in ("cpus", "numa_nodes", "nic"):
            entries = getattr(settings, name)
            if isinstance(entries, tuple):
                options.entry_for(ranks - 1, name, entries)

    if executors.is_kubeflow(executor) and not settings.nodes_by_rank:
        # Only a warning: the training runtime or the image may set LOCAL_RANK, and a host may have one node.
        problem = _mismatch(ranks, executor.gpus_per_node or 0, settings)
        if problem:
            verdict = "refuse this job" if settings.on_error == "fail" else "leave ranks of this job unbound"
            warnings.warn(f"nemo_numa will probably {verdict}: {problem}.", stacklevel=4)


def _mismatch(ranks: int | None, gpus: int, settings: Settings) -> str | None:
    """Why a pod's ranks could not each tell which GPU is theirs. None if they can."""
    gpus_per_rank, ranks_per_gpu = settings.gpus_per_rank or 1, settings.ranks_per_gpu or 1
    if gpus > gpus_per_rank and not ranks and settings.follow == "off":
        return f"each pod has {gpus} GPUs and no launcher to set LOCAL_RANK. Pass launcher='torchrun'"
    if gpus and ranks and ranks > gpus // gpus_per_rank * ranks_per_gpu:
        of_each = f" of {gpus_per_rank} GPUs each" if gpus_per_rank > 1 else ""
        return (
            f"each pod has {counted(ranks, 'rank')}{of_each} for {counted(gpus, 'GPU')}. "
            "Lower nprocs_per_node, or set ranks_per_gpu or numa_nodes"
        )
    return None


def check_room(executor: Any, task_arguments: list[str]) -> None:
    """Lepton and DGX Cloud ship a job's folder inside a command. Our files, which are in it by now, must leave room."""
    if not executors.ships_in_command(executor):
        return
    if executors.is_lepton(executor):
        size = _command_size(executor, with_job_folder=True) + _LAUNCH_SCRIPT_ROOM + len(" ".join(task_arguments))
        if size >= executors.ARGUMENT_LIMIT:
            cause = (
                "LeptonExecutor ships the job's folder in one argument, which holds 128 KiB, "
                f"and with nemo_numa's zip the folder needs {size // 1024} KiB"
            )
            raise InputError("job-too-large", cause, f"package fewer files, or {executors.USE_INSTALLED}")
    elif _command_size(executor, with_job_folder=False) <= executor.MAX_ARGS_CHARS:  # A larger job is split anyway.
        cause = (
            "DGXCloudExecutor can ship this job with one workload. With nemo_numa's zip it would need about twenty, "
            "one after the other, and the job's files would no longer be executable"
        )
        remedy = f"{executors.USE_INSTALLED}. Or submit from inside the cluster, with launched_from_cluster=True"
        raise InputError("job-too-large", cause, remedy)


def _command_size(executor: Any, *, with_job_folder: bool) -> int:
    """The length of the command that would ship the packager's files. The executor's own code makes both."""
    with tempfile.TemporaryDirectory() as folder:
        if with_job_folder:
            shutil.copytree(executor.job_dir, folder, dirs_exist_ok=True)
        trial = copy.copy(executor)
        trial.job_dir = folder
        trial.package(trial.packager, job_name=trial.job_name)
        return len("".join(trial.copy_directory_data_command(folder, executor.job_dir)))
