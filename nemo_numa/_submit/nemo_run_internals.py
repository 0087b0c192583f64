"""What NeMo-Run does not promise to keep. Review this file and `partials.py` before allowing a new release."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

from nemo_numa._rank.errors import NumaError

_EXPERIMENT_MODULE = "nemo_run.run.experiment"
_PACKAGING_MODULE = "nemo_run.run.torchx_backend.packaging"


@dataclass(frozen=True)
class Packaging:
    """The arguments of NeMo-Run's `package()`."""

    executor: Any
    name: str
    serialize_to_file: bool


def current_packaging() -> Packaging | None:
    """The `package()` call that is asking for a task's command, if NeMo-Run is the caller.

    NeMo-Run clones the executor and gives it its directories after `wrap_task`, and tells a Script none of it.
    So the arguments are read from the call stack.
    """
    frame = inspect.currentframe()
    while frame and _module_of(frame).startswith("nemo_numa."):
        frame = frame.f_back
    if not frame or not _module_of(frame).startswith("nemo_run."):
        return None

    while frame:
        if _module_of(frame) == _PACKAGING_MODULE and frame.f_code.co_name == "package":
            variables = frame.f_locals
            if {"executor", "name", "serialize_to_file"} <= variables.keys():
                return Packaging(variables["executor"], variables["name"], variables["serialize_to_file"])
        frame = frame.f_back
    cause = "this release of NeMo-Run packages tasks in a way that nemo_numa does not know"
    raise NumaError("unsupported-nemo-run", cause, "use nemo-run 0.10 to 0.12, or call nemo_numa.bind() in the program")


def job_being_added() -> Any:
    """The Job or JobGroup whose plugins `Experiment.add` is setting up. None if NeMo-Run is not the caller."""
    frame = inspect.currentframe()
    while frame and _module_of(frame) != _EXPERIMENT_MODULE:
        frame = frame.f_back
    return frame and (frame.f_locals.get("job") or frame.f_locals.get("job_group"))


def members_of(job: Any) -> list[tuple[Any, Any]]:
    """The tasks of a Job or JobGroup, each with its executor. These are the job's own copies."""
    if not hasattr(job, "tasks"):
        return [(job.task, job.executor)]
    if isinstance(job.executors, list):
        return list(zip(job.tasks, job.executors, strict=True))
    return [(task, job.executors) for task in job.tasks]


def replace_tasks_when_packaged(job: Any, new_tasks: Callable[[], list[Any]]) -> None:
    """Give a Job or JobGroup new tasks at the last moment, when NeMo-Run is about to make their commands."""
    real_prepare = job.prepare

    def prepare(*arguments: Any, **keywords: Any) -> None:
        if hasattr(job, "tasks"):
            job.tasks = new_tasks()
        else:
            [job.task] = new_tasks()
        real_prepare(*arguments, **keywords)

    job.prepare = prepare  # NeMo-Run stores only a job's fields, so a stored experiment has no trace of this.


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def kubernetes_client(executor: Any) -> Any:
    """The `kubernetes.client.ApiClient` through which a KubeflowExecutor submits its job."""
    return executor._custom_objects_api.api_client
