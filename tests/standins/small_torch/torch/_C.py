"""torch's innermost calls, on the stand-in libcuda."""

import contextlib
import ctypes
import os
import sys

DisableTorchFunction = contextlib.nullcontext
current = 0
pool_size = len(os.sched_getaffinity(0))


class Tensor:
    def __init__(self, gpu=-1):
        self.gpu, self.is_cuda = gpu, gpu >= 0
        if self.is_cuda:
            make_context(gpu)

    def get_device(self):
        return self.gpu


def make_context(index):
    sys.modules["torch.cuda"].init()
    if ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxRetain(None, index):
        raise RuntimeError("CUDA error: invalid device ordinal")


def _cuda_init():
    ctypes.CDLL("libcuda.so.1").cuInit(0)


def _cuda_setDevice(index):
    global current
    make_context(index)
    current = index


def get_num_threads():
    return pool_size


def set_num_threads(size):
    global pool_size
    pool_size = size
