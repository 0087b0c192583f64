"""The stand-in for the CUDA runtime, and the real CUDA builds of torch and JAX that run on it."""

import functools
import subprocess
import tempfile
from pathlib import Path

from tests.support.paths import ROOT, TOOLS, unavailable
from tests.support.standins import SOURCES

CUDA_PYTHON = TOOLS / "cuda/bin/python"


def cuda_packages():
    """The site-packages folder that has the CUDA builds."""
    if not (TOOLS / "cuda/complete").exists():
        unavailable("the CUDA build of torch")
    [folder] = TOOLS.glob("cuda/lib/python*/site-packages")
    return folder


@functools.cache
def cuda_standin():
    return _CudaStandin()


class _CudaStandin:
    """Add `for_torch` or `for_jax` to the variables of `Standins.driver`."""

    def __init__(self):
        packages = cuda_packages()
        self._folder = tempfile.TemporaryDirectory()
        folder = Path(self._folder.name)
        driver, runtime = folder / "libcuda.so.1", folder / "libcudart.so.13"
        # The runtime's wheel lacks some of the headers that its own headers include. Triton's wheel has them.
        headers = ["-I", packages / "nvidia/cu13/include", "-idirafter", packages / "triton/backends/nvidia/include"]
        _build_library(driver, *headers, SOURCES / "cuda.c", *sorted(SOURCES.glob("cuda_runtime/*.c")))
        self.for_torch = {"LD_PRELOAD": str(driver)}

        # XLA opens the runtime by its name, so an empty library of that name leads it to the stand-in.
        # torch can't have this library, because it needs the real one for the functions that the stand-in lacks.
        _build_library(runtime, "-Wl,--no-as-needed", driver, "-x", "c", "/dev/null")
        self.for_jax = {"LD_PRELOAD": f"{driver}:{runtime}", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}
        # XLA fills a table in host memory for all the GPU memory that it takes: 2 GB for each GPU by default.
        self.for_jax["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "0.01"


def real_torch():
    """The variables under which the tests' own Python imports the CUDA build of torch, on the stand-in."""
    return {**cuda_standin().for_torch, "PYTHONPATH": f"{cuda_packages()}:{ROOT}"}


def _build_library(path, *arguments):
    subprocess.run(["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, *arguments], check=True)
