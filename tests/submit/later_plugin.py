"""Plugins that edit a task, as Megatron-Bridge's do. They have a module because NeMo-Run imports them by name."""

import dataclasses

import nemo_run as run


@dataclasses.dataclass(kw_only=True)
class AddArguments(run.Plugin):
    def setup(self, task, executor):
        task.args = [*task.args, "--added", "k=[1,2]"]


@dataclasses.dataclass(kw_only=True)
class ReplaceProgram(run.Plugin):
    def setup(self, task, executor):
        if isinstance(task, run.Script):
            task.path = "replaced.sh"
        else:
            task.x = 100
