"""Moving a rank's helpers, such as its data loaders, off the rank's own CPUs as they start.

A forked helper moves in a handler for forks, and a spawned one in the hook's first step. Both go by the record that
they inherit, which is read here without the code that binds.
"""

import os

from .idsets import parse_list
from .variables import RECORD_VARIABLE, parse_pairs

_is_registered = False


def move_helpers_as_they_fork() -> None:
    global _is_registered
    if not _is_registered:
        _is_registered = True
        os.register_at_fork(after_in_child=move_if_helper)


def move_if_helper() -> None:
    """A helper is a descendant that has exactly the rank's CPUs. With any other mask, somebody has placed it."""
    record = parse_pairs(os.environ.get(RECORD_VARIABLE, ""))
    is_descendant = record.get("pid") not in ("None", str(os.getpid())) and record.get("host") == os.uname().nodename
    if is_descendant and record.get("helper_cpus") and os.sched_getaffinity(0) == parse_list(record["cpus"]):
        try:
            os.sched_setaffinity(0, parse_list(record["helper_cpus"]))
        except OSError:
            return  # The job's cpuset has lost those CPUs, so the helper shares the rank's.
