"""The `run.Script` that a wrapped task becomes.

NeMo-Run builds a task's command in two ways. Without a launcher it takes all that `to_command` returns. With torchrun
it takes the first word of that (or, for a module, `path`), and then `args`.
"""

import copy
import dataclasses
import os
import shlex
import sys
import zlib
from typing import Any

from nemo_run.config import Script

from nemo_numa._rank import options
from nemo_numa._rank.errors import InputError
from nemo_numa._submit import executors, nemo_run_internals, preamble
from nemo_numa._submit.checks import check_on_executor, check_room, refuse_launcher
from nemo_numa._submit.job_files import JobFiles
from nemo_numa._submit.original import Original
from nemo_numa._submit.partials import partial_fields, ship_partial

_RUN_MODULE = "nemo_numa.run"
_SUMMARY = "--summary=a-submitted-job-runs-a-preamble-that-carries-this-module"


@dataclasses.dataclass
class BoundScript(Script):  # type: ignore[misc]
    """A task that first binds each rank. Stored experiments name this class and its fields: don't rename them."""

    original: dict[str, Any] = dataclasses.field(default_factory=dict)  # The name, path, inline, m and entrypoint.
    partial: str = ""  # The serialized run.Partial, if the task was one.
    partial_needs_main: bool = False
    delivery: str = "carried"
    arguments: dict[str, str] = dataclasses.field(default_factory=dict)  # The options given to `wrap_task`.
    submitted: dict[str, str] = dataclasses.field(default_factory=dict)  # The options in the submitter's variables.
    own_args: list[str] = dataclasses.field(default_factory=list)  # The words that we put at the start of `args`.
    checksums: dict[str, int] = dataclasses.field(default_factory=dict)  # To notice edits made after wrapping.

    def get_name(self) -> str:
        return str(self.original["name"])

    def prepare(self) -> None:
        """Check the fields of this class, and set from them `path`, `inline`, `m` and `entrypoint` for NeMo-Run."""
        options.resolve({**self.submitted, **self.arguments}, {})  # Raises for a bad value.
        refuse_launcher(self, {})
        original = self.unwrapped
        target = original.under_torchrun()
        if self.delivery == "installed":
            self.path, self.inline, self.m = _RUN_MODULE, "", True
            self.entrypoint = "python"
            self._set_own_args(target, encode=bool(original.inline))
        else:
            self.path, self.inline, self.m = original.path, preamble.render(self._flags(), target), False
            self.entrypoint = "bash"
            del self.args[: len(self.own_args)]  # The task may have had the other delivery.
            self.own_args = []
        if original.runs_python:  # The task keeps its own interpreter, which can start either form.
            self.entrypoint = original.entrypoint
        self.checksums = self._checksums()

    def to_command(
        self,
        with_entrypoint: bool = False,
        filename: str | None = None,
        is_local: bool = False,
        substitute_rundir_path: str | None = None,
    ) -> list[str]:
        """Called by NeMo-Run, with a `filename` unless the run is direct. Writes the files that the command needs."""
        self.refuse_later_edits()
        if filename is None:
            return self._direct_command(with_entrypoint)

        packaging = nemo_run_internals.current_packaging()
        executor = None
        if packaging:
            executor = packaging.executor
            check_on_executor(self, executor)

        files = JobFiles(filename, is_local, substitute_rundir_path, executor)
        original = self.unwrapped
        if original.inline and executors.ships_files(executor):
            original.inline_file = files.write_inline(original.inline)
        if self.partial and packaging:
            original.runner_arguments = ["-n", packaging.name, ship_partial(packaging, self.partial)]

        if self.delivery == "installed":
            command = self._installed_command(original)
        else:
            command = self._carried_command(original, files)
        if with_entrypoint:
            return [self.entrypoint, *command]
        return command

    def _carried_command(self, original: Original, files: JobFiles) -> list[str]:
        """NeMo-Run gives torchrun only the command's first word, so the file that the word names holds the rest."""
        path = files.write_preamble(self._flags(), original.under_torchrun())
        check_room(files.executor, self.args)
        if executors.may_drop_permissions(files.executor) and executors.uses_torchrun(files.executor):
            self.entrypoint = "python"  # With any other entrypoint, torchrun needs the preamble to be executable.
            self.checksums = self._checksums()
        whole = original.without_launcher()
        return [path, preamble.WHOLE_COMMAND, *whole.run_arguments(), *self._passed_args()]

    def _installed_command(self, original: Original) -> list[str]:
        """NeMo-Run gives torchrun only `path` and `args`, so the task's own command goes at the start of `args`."""
        # Encoding gets text past NeMo-Run's quoting. A path stays as it is, for NeMo-Run to rewrite.
        encode = original.text_is_an_argument
        self._set_own_args(original.under_torchrun(), encode=encode)
        if max(map(len, self.own_args)) >= executors.ARGUMENT_LIMIT:
            cause = "the task does not fit in one argument (128 KiB), and no file can reach the pods"
            raise InputError("task-too-large", cause, "set workdir_pvc, or put the program in the image")
        whole = original.without_launcher()
        return ["-m", self.path, *self._flags(), *whole.run_arguments(encode=encode), *self._passed_args()]

    def _direct_command(self, with_entrypoint: bool) -> list[str]:
        """For `direct=True`, which joins the words and gives them to a shell on this machine.

        Submit scripts also print this command as the job's. A carried job really runs a preamble, which --summary says.
        """
        self.refuse_main_function("a direct run cannot find it from another process")
        original = self.unwrapped
        stock = Script(path=original.path, inline=original.inline, m=original.m, entrypoint=original.entrypoint)
        stock.args = [*original.runner_arguments, *self._passed_args()]
        summary = [_SUMMARY] if self.delivery == "carried" else []
        words = ["-m", _RUN_MODULE, *summary, *self._flags(), "--", *stock.to_command(with_entrypoint=True)]
        if with_entrypoint:
            return [shlex.quote(sys.executable), *words]
        if self.entrypoint == "bash":
            return ["-c", shlex.quote(" ".join([sys.executable, *words]))]
        return words

    @property
    def unwrapped(self) -> Original:
        """The task as it was. A Partial travels in an argument, until it is packaged."""
        runner_arguments = ["-n", self.get_name(), self.partial] if self.partial else []
        return Original(**self.original, runner_arguments=runner_arguments)

    def _flags(self) -> list[str]:
        return preamble.option_flags(self.arguments, self.submitted)

    def _passed_args(self) -> list[str]:
        """The task's own arguments. Without a launcher, NeMo-Run drops an inline task's."""
        if self.unwrapped.inline:
            return []
        return list(self.args[len(self.own_args) :])

    def _set_own_args(self, target: preamble.Target, *, encode: bool) -> None:
        own_args = [*self._flags(), *target.run_arguments(encode=encode)]
        self.args[: len(self.own_args)] = own_args  # In place, since `package()` already holds the list.
        self.own_args = own_args

    def refuse_main_function(self, reason: str) -> None:
        if self.partial_needs_main:
            cause = f"the Partial uses a function or class of the submit script, and {reason}"
            raise InputError(
                "partial-unsupported", cause, "move that function or class to a module that the ranks can import"
            )

    def _checksums(self) -> dict[str, int]:
        checksums = {}
        for name in ("path", "inline", "m", "entrypoint"):
            checksums[name] = zlib.crc32(ascii(getattr(self, name)).encode())
        return checksums

    def refuse_later_edits(self) -> None:
        """The command is built from `original`, so a later edit of the other fields would not reach it."""
        edited = []
        for name, checksum in self._checksums().items():
            if self.checksums.get(name) != checksum:
                edited.append(name)
        lost_our_args = self.args[: len(self.own_args)] != self.own_args
        partial_got_args = self.partial and self.args != self.own_args
        if lost_our_args or partial_got_args:
            edited.append("args")
        if edited:
            cause = f"the task's {' and '.join(edited)} changed after it was wrapped, in a way that would be lost"
            raise InputError("task-edited", cause, "wrap the task after all edits, or put NumaPlugin last in plugins")


def fields_of(task: Any) -> dict[str, Any]:
    """A run.Script or run.Partial, as the fields of the `BoundScript` that takes its place."""
    if not isinstance(task, Script):
        return partial_fields(task)
    if type(task).to_command is not Script.to_command:
        cause = f"{type(task).__name__} builds its own command, which wrapping would lose"
        raise InputError("bad-task", cause, "pass a plain run.Script, or call nemo_numa.bind() in the program")
    for argument in task.args:
        if not isinstance(argument, str):
            raise InputError("bad-task", f"the task's argument {argument!r} is not a string", "convert it with str()")

    form = {"path": os.fspath(task.path), "inline": task.inline, "m": task.m, "entrypoint": task.entrypoint}
    return {
        **form,
        "original": {**form, "name": task.get_name()},
        "args": list(task.args),
        "env": copy.deepcopy(task.env),
        "metadata": copy.deepcopy(task.metadata),
    }
