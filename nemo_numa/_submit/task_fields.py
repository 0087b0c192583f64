"""A run.Script or run.Partial, as the fields of the `BoundScript` that takes its place."""

import copy
import os
from typing import Any

from nemo_numa._extras import import_extra
from nemo_numa._rank.errors import InputError
from nemo_numa._submit import nemo_run_internals


def fields_of(task: Any) -> dict[str, Any]:
    if isinstance(task, import_extra("nemo_run", "nemo-run").Script):
        return _script_fields(task)
    return _partial_fields(task)


def _script_fields(script: Any) -> dict[str, Any]:
    if type(script).to_command is not import_extra("nemo_run", "nemo-run").Script.to_command:
        cause = f"{type(script).__name__} builds its own command, which wrapping would lose"
        raise InputError("bad-task", cause, "pass a plain run.Script, or call nemo_numa.bind() in the program")
    for argument in script.args:
        if not isinstance(argument, str):
            raise InputError("bad-task", f"the task's argument {argument!r} is not a string", "convert it with str()")

    form = {"path": os.fspath(script.path), "inline": script.inline, "m": script.m, "entrypoint": script.entrypoint}
    return {
        **form,
        "original": {**form, "name": script.get_name()},
        "args": list(script.args),
        "env": copy.deepcopy(script.env),
        "metadata": copy.deepcopy(script.metadata),
    }


def _partial_fields(partial: Any) -> dict[str, Any]:
    """A Partial becomes a Script that starts NeMo-Run's own runner."""
    serialized = _serialize(partial)
    form = {"path": nemo_run_internals.PARTIAL_RUNNER, "inline": "", "m": True, "entrypoint": "python"}
    return {
        **form,
        "original": {**form, "name": nemo_run_internals.partial_name(partial)},
        "partial": serialized,
        "partial_needs_main": nemo_run_internals.uses_submit_script(partial),
    }


def _serialize(partial: Any) -> str:
    remedy = "wrap its objects in run.Config or run.Partial"
    try:
        serialized = nemo_run_internals.serialize_partial(partial)
        intact = nemo_run_internals.deserialize_partial(serialized) == partial
    except Exception as error:
        raise InputError("partial-unsupported", f"the Partial cannot be serialized ({error})", remedy) from None
    if not intact:  # NeMo-Run makes this check of a Partial, but not of the Script that it becomes.
        raise InputError("partial-unsupported", "the Partial changes when it is serialized", remedy)
    return serialized
