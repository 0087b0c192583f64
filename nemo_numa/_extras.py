"""Importing the dependencies that only an extra, such as `nemo-numa[torch]`, installs."""

import importlib
from typing import Any

from nemo_numa._rank.errors import InputError


def import_extra(module: str, extra: str) -> Any:
    """Import `module`, or name the install command that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            "missing-extra",
            f"cannot import {module} ({error})",
            f"run pip install '.[{extra}]' in the nemo_numa checkout",
        ) from None
