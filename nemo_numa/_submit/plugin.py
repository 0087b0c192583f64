"""`NumaPlugin`. NeMo-Run's stored experiments name this module, so don't move it."""

import dataclasses
from typing import Any

from nemo_numa._extras import import_extra
from nemo_numa._rank.errors import InputError
from nemo_numa._rank.public import Options
from nemo_numa._submit import nemo_run_internals
from nemo_numa._submit.wrap import DEFAULT_DELIVERY, binding_flag, wrap_job, wrap_task

try:
    from nemo_run import Plugin
except ImportError:  # The name can still be imported; using it names the missing extra.
    Plugin = object


@dataclasses.dataclass(kw_only=True)
class NumaPlugin(Plugin):  # type: ignore[misc]
    """`wrap_task` as a NeMo-Run plugin, for a Script or a Partial. The fields are that function's arguments.

    Adding the plugin is the request, so it acts unless NEMO_KUBEFLOW_NUMA_BINDING is off. Put it after any plugin
    that replaces the task's path, text or entrypoint.

    Example:
        >>> import nemo_run as run
        >>> from nemo_numa import NumaPlugin, Options
        >>> plugin = NumaPlugin(options=Options(memory="preferred"))
        >>> executor = run.LocalExecutor(launcher="torchrun", ntasks_per_node=8)
        >>> with run.Experiment("bound") as experiment:  # doctest: +SKIP
        ...     experiment.add(run.Script("train.sh"), executor=executor, plugins=[plugin])
        ...     experiment.run()
    """

    enabled: bool | None = None
    options: Options | None = None
    delivery: str = "carried"

    def __post_init__(self) -> None:
        import_extra("nemo_run", "nemo-run")

    def setup(self, task: Any, executor: Any) -> None:
        if binding_flag(task, executor, self.enabled) is False:
            return
        delivery = DEFAULT_DELIVERY if self.delivery == DEFAULT_DELIVERY else self.delivery
        if isinstance(task, import_extra("nemo_run", "nemo-run").Script):
            wrapped = wrap_task(task, executor, enabled=True, options=self.options, delivery=delivery)
            # NeMo-Run ignores what a plugin returns, so its own copy of the task has to become the wrapped one.
            task.__class__ = type(wrapped)
            vars(task).update(vars(wrapped))
        elif job := nemo_run_internals.job_being_added():  # A Partial can't become a Script, but its job can take one.
            wrap_job(job, self.options, delivery)
        else:
            cause = "outside Experiment.add, a plugin cannot change how a run.Partial is started"
            raise InputError("partial-unsupported", cause, "add wrap_task(partial, executor, enabled=True) instead")
