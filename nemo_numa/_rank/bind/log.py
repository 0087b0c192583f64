"""The lines that a rank writes to stderr."""

import contextlib
import os
import sys

from ..errors import NumaError, one_line, raise_if_from_program
from ..identity import Identity
from ..idsets import format_list
from ..placement import RankPlacement, size_label

TAG = "[nemo_numa]"
_ATOMIC_WRITE = 4096  # PIPE_BUF: a longer write may be interleaved with other ranks' lines.


def write_line(line: str) -> None:
    """Write to stderr in one call, past Python's buffers. A stderr that is closed or full never stops a rank."""
    try:
        # If stderr has been closed, the next file that the program opens gets descriptor 2. Python marks such a file
        # as not inheritable, which a stderr never is, even after `dup2`.
        if sys.__stderr__ is not None and os.get_inheritable(2):
            os.write(2, f"{line}\n".encode(errors="backslashreplace"))
    except OSError as error:
        raise_if_from_program(error)


def write_to(path: str, flags: int, text: str) -> None:
    """Write to a file, a pipe or a terminal, without waiting for it. A failure is ignored."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY | flags, 0o644)
        with open(descriptor, "wb", buffering=0) as file:
            file.write(text.encode(errors="backslashreplace"))


def flush_streams() -> None:
    for name in ("stderr", "stdout"):
        with contextlib.suppress(Exception):  # The program may have closed or replaced the stream.
            getattr(sys, name).flush()


def as_word(value: object) -> str:
    """A value as it is written after `key=`: on one line, and without spaces."""
    return one_line(str(value)).replace(" ", "_")


def pairs(**fields: object) -> str:
    return " ".join(f"{key}={as_word(value)}" for key, value in fields.items())


def _who(identity: Identity) -> str:
    fields: dict[str, object] = {"host": os.uname().nodename}
    if node := os.environ.get("NODE_NAME"):
        fields["node"] = node
    return pairs(**fields, rank="unknown" if identity.rank is None else identity.rank, local_rank=identity.local_rank)


def write_placement(identity: Identity, placement: RankPlacement) -> None:
    """The line that says where a process runs."""
    libraries = [variable.partition("_")[0].lower() for variable, _ in placement.exports]
    fields = {
        "gpu_pci": placement.gpu_pci or "none",
        "numa": "none" if placement.numa is None else placement.numa,
        "cpus": format_list(placement.cpus or ()) or "none",
        "memory": placement.memory,
        "nics": ",".join(nic.label for nic in placement.nics) or "none",
        "exported": ",".join(libraries) or "none",
        "world": identity.world or "unknown",
        "restart": identity.restart,
        "status": placement.status,
    }
    # The keys that only some lines have come last, so that the rest keep their places.
    if placement.room:
        fields["room"] = size_label(placement.room)
    if len(placement.gpu_addresses) > 1:
        fields["gpus"] = ",".join(placement.gpu_addresses)
        fields["numa_nodes"] = format_list(placement.nodes)
    if identity.launcher is None or identity.rank is None:
        fields["pid"] = os.getpid()
    if placement.gpu_from:
        fields["gpu_from"] = placement.gpu_from
    if placement.helper_cpus:
        fields["helper_cpus"] = format_list(placement.helper_cpus)
    if placement.status == "following":
        fields["expect"] = "a line from each Python rank as it starts or picks its GPU"
    write_line(f"{TAG} {_who(identity)} {pairs(**fields)}")


def write_confirmation(identity: Identity, placement: RankPlacement) -> None:
    """The line that says that a guessed GPU was right. It has no `status`, because scripts count ranks by that key."""
    fields = pairs(gpu_pci=placement.gpu_pci, gpu_from=placement.gpu_from, memory=placement.memory)
    write_line(f"{TAG} confirmed: {_who(identity)} {fields}")


def problem_line(level: str, identity: Identity, problem: NumaError) -> str:
    """`level` is error or warning."""
    return f"{TAG} {level}: {_who(identity)} code={problem.code} {problem}"[: _ATOMIC_WRITE - 1]
