"""A plugin like Megatron-Bridge's profiling ones, in a module of its own because NeMo-Run imports it by name."""

import dataclasses

import nemo_run as run


@dataclasses.dataclass(kw_only=True)
class AddArguments(run.Plugin):
    def setup(self, task, executor):
        task.args = [*task.args, "--added", "k=[1,2]"]
