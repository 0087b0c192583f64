"""Reads the machine that the command runs on, for `plan` and `capture`."""

from collections.abc import Mapping
from dataclasses import replace

from nemo_numa._captures.gpu_memory import with_gpu_memory
from nemo_numa._captures.port_fabrics import with_fabrics
from nemo_numa._rank.discovery import discover
from nemo_numa._rank.gpus import device_list
from nemo_numa._rank.gpus.nvidia import names_ids, visible_indices
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.machine import Machine
from nemo_numa._rank.options import Settings


def read_live(settings: Settings, environ: Mapping[str, str], tree: Tree) -> Machine:
    """If the driver gives no answer, as in a container that lacks it, the GPUs on the PCI bus stand in."""
    machine = with_fabrics(discover(settings, environ, tree, whole=True), tree)
    if not (machine.no_driver and machine.hidden_gpus):
        return with_gpu_memory(machine, tree)
    devices = device_list(environ)
    visible = None if names_ids(devices) else visible_indices(devices, machine.hidden_gpus)  # The bus has no UUIDs.
    return with_gpu_memory(replace(machine, gpus=machine.hidden_gpus, hidden_gpus=(), visible=visible), tree)
