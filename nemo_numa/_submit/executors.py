"""What we need to know of NeMo-Run's executors. Nothing here changes one."""

from typing import Any

RUN_DIRECTORY = "/nemo_run"  # Where a container finds its job's folder.
ARGUMENT_LIMIT = 128 * 1024  # Linux's limit for the length of one argument.
USE_INSTALLED = "install nemo_numa in the image and pass delivery='installed' (to submit: --delivery installed)"

_TORCHRUN_LAUNCHERS = ("torchrun", "ft", "Torchrun", "FaultTolerance")  # Each by its name, and by its class.


def is_kubeflow(executor: Any) -> bool:
    return type(executor).__name__ == "KubeflowExecutor"


def is_lepton(executor: Any) -> bool:
    return type(executor).__name__ == "LeptonExecutor"


def ships_in_command(executor: Any) -> bool:
    """Whether the job's folder travels as text, in the command of a helper job."""
    is_outside_dgx_cloud = type(executor).__name__ == "DGXCloudExecutor" and not executor.launched_from_cluster
    return is_outside_dgx_cloud or is_lepton(executor)


def may_drop_permissions(executor: Any) -> bool:
    """Whether a shipped file may arrive unexecutable, because it travels in pieces or through a bucket."""
    return type(executor).__name__ in ("DGXCloudExecutor", "SkypilotJobsExecutor")


def variables(executor: Any) -> dict[str, Any]:
    """What the executor puts in a rank's environment. Kubeflow's `env_list` goes to the pod's manifest."""
    listed = {entry.get("name"): entry.get("value") for entry in getattr(executor, "env_list", None) or ()}
    return {**listed, **(executor.env_vars or {})}


def ships_files(executor: Any) -> bool:
    """Whether the job's folder reaches its ranks."""
    return not is_kubeflow(executor) or bool(executor.workdir_pvc)


def hides_run_directory(executor: Any) -> bool:
    """Whether a volume sits where launch.sh would link the job's files, as the workdir PVC does by default."""
    paths = [executor.workdir_pvc_path]
    for mount in executor.volume_mounts:
        paths.append(mount.get("mountPath", ""))
    return any(f"{path}/".startswith(f"{RUN_DIRECTORY}/") for path in paths)


def uses_torchrun(executor: Any) -> bool:
    launcher = executor.launcher
    return (launcher if isinstance(launcher, str) else type(launcher).__name__) in _TORCHRUN_LAUNCHERS


def launcher_template(executor: Any) -> str:
    """The shell script that a SlurmTemplate, such as SlurmRay, puts around the task. Empty for other launchers."""
    from nemo_run.core.execution.launcher import SlurmRay, SlurmTemplate

    launcher = SlurmRay() if executor.launcher == "slurm_ray" else executor.launcher
    return str(launcher.get_template_content()) if isinstance(launcher, SlurmTemplate) else ""


def ranks_per_host(executor: Any) -> int | None:
    """How many ranks the executor starts on each host. None if the executor does not say."""
    if getattr(executor, "resource_group", None):
        return None  # Each member of a group has a count of its own.

    ranks = None
    if uses_torchrun(executor):
        ranks = executor.nproc_per_node()
    elif type(executor).__name__ == "SlurmExecutor":
        ranks = executor.ntasks_per_node

    if isinstance(ranks, int) and ranks > 0:
        return ranks
    return None
