"""Where things are."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED_DATA = ROOT.parent / "shared" / "data"
TOOLS = ROOT / ".tools"  # Filled by scripts/test.
LESS_GC_FILES = Path(__file__).with_name("less_gc")
# For a test that gives a process a small environment. Only scripts/test sets this, so no benchmark has it.
LESS_PYTHON_GC = {"TESTS_LESS_GC": os.environ.get("TESTS_LESS_GC", "")}


def unavailable(what):
    """Fail in a full run of scripts/test, which has set everything up. Skip in any other."""
    reason = f"{what} is missing; scripts/test installs it"
    if os.environ.get("TOOLS_ARE_REQUIRED"):
        pytest.fail(reason)
    pytest.skip(reason)


def require_program(name, folder=None):
    return shutil.which(name, path=folder and str(folder)) or unavailable(name)
