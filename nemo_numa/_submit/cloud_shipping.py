"""Lepton and DGX Cloud ship a job's folder inside a command, so our files must leave room for the user's."""

import copy
import shutil
import tempfile
from typing import Any

from nemo_numa._rank.errors import InputError
from nemo_numa._submit import executors

_LAUNCH_SCRIPT_ROOM = 2048  # Lepton's executor adds a short script to the folder, after we have measured it.


def check_room(executor: Any, task_arguments: list[str]) -> None:
    """Refuse a job that our files, which are in its folder by now, would keep from being shipped as usual."""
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
