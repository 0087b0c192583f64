"""JAX with no launcher. It opens every GPU that it may see."""

import os
import sys
import warnings

import jax
import numpy
from truth import CPUS_BESIDE, EVERY_GPU, LAST, report, run_side_by_side, say


def copy_to(devices):
    return [jax.device_put(numpy.ones(1024), device).block_until_ready() for device in devices]


def only_imports():
    """A second thread would make Python warn of the fork, and abort when a sub-interpreter is closed."""
    warnings.simplefilter("error")
    if os.fork() == 0:
        os._exit(0)
    os.wait()
    say("Threads after importing JAX:", len(sys._current_frames()))
    report("only_imports", uses=[])


def uses_every_gpu():
    say("Platforms:", {device.platform for device in jax.devices()})
    _arrays = copy_to(jax.devices())
    report("uses_every_gpu", uses=EVERY_GPU)


def sets_the_visible_gpus():
    os.environ["CUDA_VISIBLE_DEVICES"] = list(CPUS_BESIDE)[LAST]
    _arrays = copy_to(jax.devices())
    report("sets_the_visible_gpus", uses=[0])


def sets_jaxs_own_option():
    jax.config.update("jax_cuda_visible_devices", str(LAST))
    _arrays = copy_to(jax.devices())
    report("sets_jaxs_own_option", uses=[LAST])


run_side_by_side(only_imports, uses_every_gpu, sets_the_visible_gpus, sets_jaxs_own_option)
