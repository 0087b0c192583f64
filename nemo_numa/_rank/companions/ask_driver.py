"""A short-lived program that asks NVIDIA's driver for its GPUs. If the driver hangs or crashes, the rank does not."""

import ctypes
import json
import os
import sys

_PR_SET_PDEATHSIG, _SIGKILL = 1, 9


def main(parent: str, source: str, *arguments: str) -> None:
    """`source` is pynvml, or nvidia-smi with its `arguments`."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(_SIGKILL))  # A hung query must end with the rank.
    if os.getppid() != int(parent):
        return
    try:
        if source == "pynvml":
            print(json.dumps(_list_gpus()))
        else:
            _say_ready()
            os.execvp(source, [source, *arguments])
    except Exception as error:
        sys.exit(str(error))


def _say_ready() -> None:
    """The rank's timeout starts with this empty line."""
    print(flush=True)


def _list_gpus() -> list[dict[str, object]]:
    """An entry for each GPU that CUDA counts. The entry of a GPU that the driver can't reach is empty."""
    import pynvml  # Imported here, because an image may have only nvidia-smi.

    def text(value: str | bytes) -> str:
        return value.decode() if isinstance(value, bytes) else value  # Older releases return bytes.

    def mig_instances(handle: object) -> list[object] | None:
        try:
            if not pynvml.nvmlDeviceGetMigMode(handle)[0]:
                return None
            slots = pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)
        except pynvml.NVMLError:  # This GPU or driver has no MIG.
            return None
        instances = []
        for slot in range(slots):
            try:
                instances.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot))
            except pynvml.NVMLError:
                continue  # The slot is empty.
        return instances

    def describe(index: int) -> dict[str, object]:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        instances = mig_instances(handle)
        return {
            "address": text(pynvml.nvmlDeviceGetPciInfo(handle).busId),
            "model": text(pynvml.nvmlDeviceGetName(handle)),
            "ids": [text(pynvml.nvmlDeviceGetUUID(each)) for each in (handle, *(instances or ()))],
            "partitioned": instances is not None,
        }

    _say_ready()
    pynvml.nvmlInit()
    gpus = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            gpus.append(describe(index))
        except pynvml.NVMLError_NoPermission:
            continue  # CUDA doesn't count a GPU that it may not open.
        except pynvml.NVMLError_FunctionNotFound:
            raise  # This pynvml doesn't fit the driver, which says nothing about the GPU.
        except pynvml.NVMLError:  # A GPU that has fallen off the bus gives "lost" or "unknown error".
            gpus.append({})
    return gpus
