"""Reads the machine that the command runs on, for `plan` and `capture`."""

from collections.abc import Mapping
from dataclasses import replace

from nemo_numa._captures.device_details import with_device_details
from nemo_numa._rank.discovery import discover
from nemo_numa._rank.gpus import device_list
from nemo_numa._rank.gpus.nvidia import names_ids, visible_indices
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.machine import Machine
from nemo_numa._rank.options import Settings


def read_live(settings: Settings, environ: Mapping[str, str], tree: Tree) -> Machine:
    """If the driver gives no answer, as in a container that lacks it, the GPUs on the PCI bus stand in."""
    machine = discover(settings, environ, tree, whole=True)
    if machine.no_driver and machine.hidden_gpus:
        devices = device_list(environ)
        visible = None if names_ids(devices) else visible_indices(devices, machine.hidden_gpus)  # The bus has no UUIDs.
        machine = replace(machine, gpus=machine.hidden_gpus, hidden_gpus=(), visible=visible)
    return with_device_details(machine, tree)
