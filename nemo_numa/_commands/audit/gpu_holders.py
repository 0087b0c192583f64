"""Which GPUs each process holds: the driver's list, without the PIDs that are no rank's or can't be believed."""

import contextlib
import os
from collections import Counter
from collections.abc import Collection, Iterator

from nemo_numa._commands.audit.driver import Listing, list_gpu_processes
from nemo_numa._files.inputs import MIB
from nemo_numa._notices import some
from nemo_numa._rank import options
from nemo_numa._rank.errors import Notice, NumaError
from nemo_numa._rank.host.containers import sees_host_pids
from nemo_numa._rank.host.process import Process
from nemo_numa._rank.host.tree import Tree

_DRIVER_FILES = ("/dev/nvidiactl", "/dev/kfd")
# The driver counts a context's own memory, some hundreds of MB, as the process's. So this much may be no work.
_CONTEXT_BYTES = 768 * MIB
_LEAST_SHARE = 0.05  # A GPU holds a process's work if it has this share of the fullest GPU's memory.
_MPS_SERVER = "nvidia-cuda-mps"  # The kernel keeps the first 15 characters of nvidia-cuda-mps-server.


class GpuHolders:
    """The processes that have a context on a GPU. GPUs are named by their PCI addresses."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.gpus = {gpu.address: gpu for gpu in listing.gpus}
        # An MPS server has a context on every GPU that it serves, but its clients do the work.
        mps_servers = {pid for pid in listing.pids if Process(pid).status("Name") == _MPS_SERVER}
        self.pids = listing.pids - mps_servers
        self.gaps = list(_gaps_in(listing, mps_servers))  # Why some holders may be missing.
        self._memory: dict[int, dict[str, int]] = {}
        for gpu in listing.gpus:
            for pid, size in gpu.processes.items():
                if pid not in mps_servers:
                    self._memory.setdefault(pid, {})[gpu.address] = size
        self._holder_counts = Counter(gpu for gpus in self._memory.values() for gpu in gpus)

    def held_by(self, pid: int) -> tuple[str, ...]:
        return tuple(self._memory.get(pid, ()))

    def work_of(self, pid: int) -> dict[str, int]:
        """The bytes on each GPU that are more than a context needs."""
        return {gpu: size - _CONTEXT_BYTES for gpu, size in self._memory.get(pid, {}).items() if size > _CONTEXT_BYTES}

    def own_gpus(self, pid: int) -> tuple[str, ...]:
        """The GPUs that the process works on, without those where it only has a stray context."""
        if work := self.work_of(pid):
            least = max(work.values()) * _LEAST_SHARE
            return tuple(gpu for gpu, size in work.items() if size >= least)
        # Memory tells nothing here. But stray contexts pile up on one GPU: if eight processes hold GPU 0 and only this
        # one holds GPU 3, then GPU 3 is its own.
        held = self.held_by(pid)
        fewest = min((self._holder_counts[gpu] for gpu in held), default=0)
        return tuple(gpu for gpu in held if self._holder_counts[gpu] == fewest)

    def taken_by_others(self, pids: Collection[int]) -> set[str]:
        """The GPUs that other processes work on. A process on several GPUs, such as a profiler, takes none."""
        theirs = (self.own_gpus(pid) for pid in self._memory if pid not in pids)
        return {gpus[0] for gpus in theirs if len(gpus) == 1}


def ask_driver(tree: Tree) -> GpuHolders:
    """Raises NumaError if the driver gives no answer, or none in terms of the PIDs that this process sees."""
    # Only this one option is resolved, since the other binding options in our environment are not meant for us.
    timeout = options.from_environment(os.environ).get("driver_timeout")
    seconds = options.resolve({"driver_timeout": timeout} if timeout else {}, {}).driver_timeout
    for _ in range(2):  # A process that was ending has left the list by the second try.
        listing = list_gpu_processes(tree, seconds)
        if sees_host_pids(Tree()) or _has_our_pids(listing):
            return GpuHolders(listing)
    cause = "the driver names processes that aren't this container's, so its PIDs may be the host's"
    raise NumaError("gpu-holders-unknown", cause, "run this command on the host, or in a pod with hostPID")


def _gaps_in(listing: Listing, mps_servers: set[int]) -> Iterator[Notice]:
    gaps = list(listing.gaps)
    for gpu in listing.gpus:
        if not gpu.lists_mps_clients and not mps_servers.isdisjoint(gpu.processes):
            gaps.append(f"GPU {gpu.index} has an MPS server, and the driver does not list the server's clients")
    if gaps:
        cause = f"some processes that use a GPU may be left out: {some(gaps)}"
        remedy = "check those GPUs with nvidia-smi or amd-smi; to see all of a host's GPUs, run as root on the host"
        yield Notice("gpu-holders-unknown", cause, remedy)
    if hidden := [str(pid) for pid in sorted(listing.pids) if _is_hidden(Process(pid))]:
        cause = f"the driver lists PID {some(hidden)}, which /proc hides from this user"
        yield Notice("not-permitted", cause, "run as the job's user, or as root with SYS_PTRACE")


def _has_our_pids(listing: Listing) -> bool:
    """Whether the listed PIDs are this container's. Older drivers give the host's PIDs instead.

    The host's PID 7 may be a shell here, and must not be taken for a rank. A real holder has the driver open, so a
    listed process that doesn't have it open disproves the list. A PID that doesn't exist here may be the host's too,
    or may have just ended. Such PIDs are passed over if the list also names a real holder.
    """
    running = False
    for process in map(Process, listing.pids):
        try:
            may_hold_gpu = has_driver_open(process.pid)
        except OSError:
            may_hold_gpu = True  # We may not see another user's open files.
        if process.command() or _is_hidden(process):  # Asked second, because an ending process closes its files.
            if not may_hold_gpu:
                return False
            running = True
    return running or not listing.pids


def has_driver_open(pid: int) -> bool:
    """Raises OSError if the process has ended, or may not be read."""
    with os.scandir(f"/proc/{pid}/fd") as descriptors:
        for descriptor in descriptors:
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(descriptor.path).endswith(_DRIVER_FILES):
                    return True
    return False


def _is_hidden(process: Process) -> bool:
    """Mounted with hidepid, /proc shows nothing of other users' processes. Their affinity can still be read."""
    return process.pid > 0 and process.read("stat") is None and bool(process.cpus())
