"""Where things are."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED_DATA = ROOT.parent / "shared" / "data"
TOOLS = ROOT / ".tools"  # Filled by scripts/test.


def unavailable(what):
    """Skip on a developer's machine; fail in CI, where nothing may be missing."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing; scripts/test installs it")


def require_program(name, folder=None):
    return shutil.which(name, path=folder and str(folder)) or unavailable(name)
