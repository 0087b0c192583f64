import os

import pytest


@pytest.fixture(autouse=True)
def plain_launcher(monkeypatch):
    """A GPU image sets some of these."""
    for name in list(os.environ):
        if name.startswith(("NVIDIA_", "SHARP_")) or name in (
            "LD_LIBRARY_PATH",
            "NP",
            "WORKERS",
            "GPUS",
            "EXTRA_MPI_ENV",
        ):
            monkeypatch.delenv(name)
