"""A program on NVIDIA's Python bindings, with no framework. Its arguments are a name and CUDA's number for a GPU."""

import sys

from cuda.bindings import driver
from truth import report, say


def checked(result):
    error, *values = result
    if error != driver.CUresult.CUDA_SUCCESS:
        sys.exit(f"CUDA failed: {error!r}")
    return values[0] if values else None


name, gpu = sys.argv[1], int(sys.argv[2])
checked(driver.cuInit(0))
context = checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(gpu))))
checked(driver.cuCtxSetCurrent(context))
checked(driver.cuMemAlloc(1 << 20))
say(name, "allocated")
report(name, uses=[gpu], beside=[] if name == "alone" else None)  # Nothing tells a lone process's GPU.
