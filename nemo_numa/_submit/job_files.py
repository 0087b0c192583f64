"""The files that a wrapped task adds to its job's folder, and the paths at which a rank finds them."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from nemo_run.config import Script

from nemo_numa._submit import executors, preamble
from nemo_numa._submit.executors import RUN_DIRECTORY


@dataclasses.dataclass(frozen=True)
class JobFiles:
    """The arguments that NeMo-Run gives to `Script.to_command`, and the executor that it is packaging for."""

    filename: str  # Where NeMo-Run would write an inline task.
    is_local: bool
    substitute_rundir_path: str | None  # What stands for /nemo_run in a Slurm job without a container.
    executor: Any  # None where the caller is not NeMo-Run.

    def write_inline(self, text: str) -> str:
        """Write the task's text as NeMo-Run does, and return its path in the rank."""
        filename = self.filename
        if self.executor and type(self.executor.launcher).__name__ == "SlurmTemplate":
            filename = str(Path(filename).with_suffix(".inline.sh"))  # The template is about to take the usual name.
        [path] = Script(inline=text).to_command(
            filename=filename, is_local=self.is_local, substitute_rundir_path=self.substitute_rundir_path
        )
        if executors.is_kubeflow(self.executor) and executors.hides_run_directory(self.executor):
            return f"{self.executor.code_dir}/scripts/{os.path.basename(filename)}"
        return str(path)

    def write_preamble(self, flags: list[str], target: preamble.Target) -> str:
        """Write the script that binds and then starts `target`, with its zip. Returns its path in the rank."""
        target = dataclasses.replace(target, words=[self._in_rank(word) for word in target.words])
        file = Path(self.filename).with_suffix(".numa.sh")
        preamble.write(file, flags, target, comments=not executors.ships_in_command(self.executor))

        if self.is_local:
            return str(file)
        if executors.is_kubeflow(self.executor):
            return f"{self.executor.code_dir}/scripts/{file.name}"
        return f"{RUN_DIRECTORY}/scripts/{file.name}"

    def _in_rank(self, word: str) -> str:
        """Rewrite the paths in `word` as NeMo-Run does in a command. NeMo-Run can't see the words in a preamble."""
        executor = self.executor
        if executors.is_kubeflow(executor) and executor.workdir_pvc and executor.workdir_local_path:
            word = word.replace(executor.workdir_local_path.rstrip("/"), executor.code_dir)
        if self.substitute_rundir_path:
            return word.replace(RUN_DIRECTORY, self.substitute_rundir_path)
        return word
