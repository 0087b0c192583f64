import torch

_initialized = False


def init():
    global _initialized
    if not _initialized:
        torch._C._cuda_init()
        _initialized = True


def is_initialized():
    return _initialized


def set_device(index):
    torch._C._cuda_setDevice(index)


def current_device():
    return torch._C.current
