"""The variables that switch nemo_numa on in a process, and how a process tells whether it differs from its parent.

This module is part of the hook's first step, which runs in every Python process of a job, so it imports nothing new.
"""

import os

FLAG = "NEMO_KUBEFLOW_NUMA_BINDING"
SITE_VARIABLE = "NEMO_NUMA_SITE"  # An administrator sets it for every job.
FOLLOWING_VARIABLE = "NEMO_NUMA_FOLLOWING"  # A user sets it to 0 to keep the hook out of a process.
HANDOFF_VARIABLE = "NEMO_NUMA_HANDOFF"  # A wrapper sets it for its descendants; see `handoff`.
RECORD_VARIABLE = "NEMO_NUMA_BOUND"  # A bound process sets it; see `bind.record`.
PLACEMENT_VARIABLE = "NEMO_NUMA_PLACEMENT"  # A bound process sets it too, as JSON for the program's own use.
ON_WORDS = ("1", "on", "true", "yes")
OFF_WORDS = ("0", "off", "false", "no")

# One of these is in the name of every variable that numbers a rank, tells two launches apart or lists GPUs.
_PLACING_WORDS = ("RANK", "LOCALID", "LOCAL_ID", "RUN_ID", "STEP_ID", "VISIBLE_DEVICES")
_LARGE_PRIME = 2**64 - 59


def word_in(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()


def parse_pairs(text: str, prefix: str = "") -> dict[str, str]:
    """The `key=value` pairs of a handoff or a record. With a `prefix`, only the keys that have it, and without it."""
    return dict(pair.removeprefix(prefix).partition("=")[::2] for pair in text.split() if pair.startswith(prefix))


def numbers_checksum(environ: dict[str, str]) -> int:
    """A checksum of the launchers' numbers and the device lists.

    Most Python processes in a job are helpers that inherit these variables unchanged. If a process's checksum equals
    its ancestor's, the process is not a new rank, and need not import the code that binds.
    """
    entries = [f"{name}={environ[name]}" for name in environ for word in _PLACING_WORDS if word in name]
    return _checksum(" ".join(sorted(entries)))


def placement_checksum() -> int:
    """A checksum of this process's CPUs and memory policy. It changes if a script runs numactl or taskset."""
    try:
        with open("/proc/self/numa_maps", "rb", buffering=0) as maps:
            policy = maps.read(128).partition(b" ")[2].partition(b" file=")[0]  # Of the program's own code.
    except OSError:
        policy = b""
    return _checksum(f"{sorted(os.sched_getaffinity(0))} {policy!r}")


def _checksum(text: str) -> int:
    return int.from_bytes(text.encode(errors="backslashreplace"), "big") % _LARGE_PRIME
