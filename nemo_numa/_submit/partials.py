"""A run.Partial becomes a Script that starts NeMo-Run's own runner on the serialized Partial.

NeMo-Run does not promise to keep its serializers or its runner.
"""

import contextlib
import os
from typing import Any

from fiddle.experimental import serialization
from nemo_run.config import get_type_namespace
from nemo_run.core.serialization.yaml import YamlSerializer
from nemo_run.core.serialization.zlib_json import ZlibJSONSerializer

from nemo_numa._rank.errors import InputError
from nemo_numa._submit import executors
from nemo_numa._submit.nemo_run_internals import Packaging


def partial_fields(partial: Any) -> dict[str, Any]:
    """The fields of the `BoundScript` that takes the Partial's place."""
    remedy = "wrap its objects in run.Config or run.Partial"
    try:
        serialized = ZlibJSONSerializer().serialize(partial)
        intact = ZlibJSONSerializer().deserialize(serialized) == partial
    except Exception as error:
        raise InputError("partial-unsupported", f"the Partial cannot be serialized ({error})", remedy) from None
    if not intact:  # NeMo-Run makes this check of a Partial, but not of the Script that it becomes.
        raise InputError("partial-unsupported", "the Partial changes when it is serialized", remedy)

    form = {"path": "nemo_run.core.runners.fdl_runner", "inline": "", "m": True, "entrypoint": "python"}
    return {
        **form,
        "original": {**form, "name": get_type_namespace(partial.__fn_or_cls__)},  # As NeMo-Run names its job.
        "partial": serialized,
        "partial_needs_main": '"module": "__main__"' in serialization.dump_json(partial),
    }


def ship_partial(packaging: Packaging, serialized: str) -> str:
    """The argument that gives a Partial to its runner: a path in the rank, or else the text itself.

    The files go where NeMo-Run would put them. The place matters, since the runner finds the submit script by it.
    """
    if not packaging.serialize_to_file:
        return serialized
    executor = packaging.executor
    with contextlib.suppress(Exception):  # Not every value has a form in YAML. NeMo-Run, too, goes on without the file.
        settings = YamlSerializer().serialize(ZlibJSONSerializer().deserialize(serialized))
        executor.package_configs((f"{packaging.name}_config.yaml", settings))  # For people to read and diff.
    if not executors.ships_files(executor):
        return serialized
    [path] = executor.package_configs((f"{packaging.name}_fn_or_script", serialized))
    if executors.is_kubeflow(executor):
        return f"{executor.code_dir}/configs/{os.path.basename(path)}"
    return str(path)
