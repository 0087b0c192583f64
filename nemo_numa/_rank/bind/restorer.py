"""Starting the process that restores a rank's CPUs after the kubelet erases them. See `companions.restore_masks`."""

import os

from ..errors import Notice, raise_if_from_program
from ..hazards import CPUSET_CURES
from ..idsets import format_list
from ..interpreter import run_companion
from .record import Record

_PYTHONS_OWN_VARIABLES = ("LD_LIBRARY_PATH", "PYTHONHOME", "PATH", "NODE_NAME")


def start(record: Record) -> Notice | None:
    """Returns a warning if the rank must do without a restorer."""
    # With the rank's other variables, `audit` would take the restorer for a rank.
    environment = {name: os.environ[name] for name in _PYTHONS_OWN_VARIABLES if name in os.environ}
    try:
        if run_companion("restore_masks", str(os.getpid()), str(record), environment=environment).exit_code == 0:
            return None
    except OSError as error:
        raise_if_from_program(error)
    cause = (
        "this kernel erases a pod's CPU binding whenever the kubelet rewrites the pod's cpuset, and the process that "
        "restores the binding could not be started"
    )
    return Notice("cpuset-rewrites", cause, CPUSET_CURES)


def erasure_notice(restored: frozenset[int], cpuset: frozenset[int]) -> Notice:
    if not restored:
        cause = f"the job's cpuset was changed to CPUs {format_list(cpuset)}, and none of those is beside the GPU"
        return Notice("cpuset-misses-node", cause, CPUSET_CURES)
    cause = (
        f"a cpuset change reset this rank's affinity. Restored CPUs {format_list(restored)}. "
        "Later resets will be repaired silently"
    )
    return Notice("affinity-restored", cause, CPUSET_CURES)
