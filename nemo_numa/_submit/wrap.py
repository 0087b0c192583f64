"""`wrap_task`: decide whether binding is on, gather the options, and replace the task with a `BoundScript`."""

import copy
import dataclasses
import os
from typing import Any

from nemo_numa._extras import import_extra
from nemo_numa._rank import options as rank_options
from nemo_numa._rank.errors import InputError, counted
from nemo_numa._rank.public import Options, option_texts
from nemo_numa._submit import executors, nemo_run_internals
from nemo_numa._submit.checks import check_on_executor, ray_refusal

_DELIVERIES = ("carried", "installed")


class _Unstated(str):
    """A default that can be told from the same word when a caller passes it."""


DEFAULT_DELIVERY = _Unstated("carried")  # A task that is wrapped already keeps its own.


def wrap_task(
    task: Any,
    executor: Any = None,
    *,
    enabled: bool | None = None,
    options: Options | None = None,
    delivery: str = DEFAULT_DELIVERY,
) -> Any:
    """Return a task whose every rank binds beside its GPU before it starts.

    Args:
        task: A `run.Script`, a `run.Partial` or a list of them. It is not changed.
        executor: Where the task will run; for a list, one or one each. Its `env_vars` may hold the flag and options.
        enabled: One more place for the flag, NEMO_KUBEFLOW_NUMA_BINDING. The result is `task` itself, unless the flag
            is on somewhere and off nowhere.
        options: How to bind.
        delivery: "carried" ships the binding code with the task. "installed" needs nemo_numa in the image.

    Raises:
        NumaError: For whatever can be known to fail before the job queues.

    Example:
        >>> import nemo_run as run
        >>> from nemo_numa import Options, wrap_task
        >>> executor = run.LocalExecutor(launcher="torchrun", ntasks_per_node=8)
        >>> task = run.Script("train.py", entrypoint="python", args=["--lr", "3e-4"])
        >>> bound = wrap_task(task, executor, enabled=True, options=Options(cpus="exclusive"))
        >>> bound.args
        ['--lr', '3e-4']
    """
    if isinstance(task, list):
        wrapped_tasks = []
        for member, members_executor in zip(task, _one_executor_each(task, executor), strict=True):
            wrapped_tasks.append(
                wrap_task(member, members_executor, enabled=enabled, options=options, delivery=delivery)
            )
        if all(new is old for new, old in zip(wrapped_tasks, task, strict=True)):
            return task
        return wrapped_tasks

    if not binding_flag(task, executor, enabled):
        return task
    run = import_extra("nemo_run", "nemo-run")
    from nemo_numa._submit.script import BoundScript, fields_of  # Imported late, since NeMo-Run is optional.

    if type(task).__name__.endswith(("RayJob", "RayCluster")):
        raise ray_refusal(f"the task is a {type(task).__name__}")
    if isinstance(task, str):
        ray = ray_refusal("If it is the command of a RayJob, it starts only the driver")
        cause = f"the task is a str. {ray.cause}"
        raise InputError("bad-task", cause, f"pass a run.Script or a run.Partial. For a RayJob, {ray.remedy}")
    if not isinstance(task, run.Script | run.Partial):
        raise InputError("bad-task", f"the task is a {type(task).__name__}", "pass a run.Script or a run.Partial")
    check_delivery_name(delivery)
    arguments = option_texts(options)
    if isinstance(task, BoundScript):
        wrapped = _wrapped_again(task, arguments, task.delivery if delivery is DEFAULT_DELIVERY else delivery)
    else:
        submitted = _options_in_variables(task, executor)
        wrapped = BoundScript(**fields_of(task), delivery=str(delivery), arguments=arguments, submitted=submitted)
        wrapped.prepare()
    if executor is not None:
        check_on_executor(wrapped, executor)
    return wrapped


def wrap_job(job: Any, options: Options | None, delivery: str) -> None:
    """Wrap the tasks of an experiment's Job or JobGroup, except those for which the flag is off.

    The tasks are checked now, but replaced only when the job is packaged. Until then, plugins and the submit script can
    edit them as usual.
    """

    def wrapped_tasks() -> list[Any]:
        members = nemo_run_internals.members_of(job)
        return [wrap_task(*member, enabled=True, options=options, delivery=delivery) for member in members]

    wrapped_tasks()
    nemo_run_internals.replace_tasks_when_packaged(job, wrapped_tasks)


def check_delivery_name(delivery: str) -> None:
    if delivery not in _DELIVERIES:
        raise InputError("bad-option", f"delivery cannot be {delivery!r}", f"use {' or '.join(_DELIVERIES)}")


def binding_flag(task: Any, executor: Any, enabled: bool | None) -> bool | None:
    """Whether binding is on. An "off" anywhere outranks every "on". None if nothing says either."""
    if enabled is False:
        return False
    places = [{rank_options.FLAG: enabled}, *_environments(task, executor)]
    answers = {rank_options.read_flag(place) for place in places} - {None}
    return all(answers) if answers else None


def _environments(task: Any, executor: Any) -> list[dict[str, Any]]:
    """Where the flag and the options may be set, the strongest first."""
    if executor is not None and not hasattr(executor, "env_vars"):  # Such as a dict, whose flag would go unseen.
        raise InputError("bad-task", f"the executor is a {type(executor).__name__}", "pass one of NeMo-Run's executors")
    script_env = None
    if dataclasses.is_dataclass(task) and hasattr(task, "env"):  # A Partial's `env` would be its function's argument.
        script_env = task.env
    executor_env = {} if executor is None else executors.variables(executor)
    return [script_env or {}, executor_env, dict(os.environ)]


def _options_in_variables(task: Any, executor: Any) -> dict[str, str]:
    found = {}
    for environment in reversed(_environments(task, executor)):
        found.update(rank_options.from_environment(environment))
    return found


def _one_executor_each(tasks: list[Any], executor: Any) -> list[Any]:
    if not isinstance(executor, list):
        return [executor] * len(tasks)
    if len(executor) != len(tasks):
        cause = f"wrap_task was given {counted(len(tasks), 'task')} and {counted(len(executor), 'executor')}"
        raise InputError("bad-task", cause, "give a single executor, or a list with one for each task")
    return executor


def _wrapped_again(script: Any, arguments: dict[str, str], delivery: str) -> Any:
    """A wrapped task is never wrapped twice, but takes new options and a new delivery."""
    if arguments.items() <= script.arguments.items() and delivery == script.delivery:
        return script
    script.refuse_later_edits()
    script = copy.deepcopy(script)
    script.arguments.update(arguments)
    script.delivery = delivery
    script.prepare()
    return script
