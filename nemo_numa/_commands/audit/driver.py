"""Asks the GPU driver, NVIDIA's or AMD's, which processes have a context on each GPU."""

import threading
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any

import pynvml

from nemo_numa._rank.errors import NumaError
from nemo_numa._rank.gpus import amd, host_gpus
from nemo_numa._rank.host import kfd
from nemo_numa._rank.host.containers import sees_host_pids
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.pci import normalize_address

_KFD_PROCESSES = "/sys/class/kfd/kfd/proc"


@dataclass(frozen=True)
class ListedGpu:
    """A GPU, spelled as the driver spells it, and its processes."""

    address: str  # As sysfs spells it, which is how the rest of the package names a GPU.
    index: int
    uuid: str
    bus_id: str
    processes: dict[int, int]  # The bytes of GPU memory that each PID holds, or 0 where the driver doesn't say.
    lists_mps_clients: bool = True


@dataclass
class Listing:
    gpus: list[ListedGpu] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # Why the processes of some GPUs are missing.

    @property
    def pids(self) -> set[int]:
        return {pid for gpu in self.gpus for pid in gpu.processes}


def list_gpu_processes(tree: Tree, timeout: float) -> Listing:
    """Raises NumaError if the driver gives no answer within `timeout` seconds."""
    answer: Future[Listing] = Future()

    def ask() -> None:
        try:
            answer.set_result(list_without_timeout(tree))
        except Exception as error:
            answer.set_exception(error)

    # No signal interrupts a call that hangs in the driver, and an executor's thread would keep the command from ending.
    threading.Thread(target=ask, daemon=True).start()
    if not wait([answer], timeout).done:
        raise NumaError("driver-timeout", f"pynvml timed out after {timeout:g} s", "check the GPUs with nvidia-smi")
    return answer.result()


def list_without_timeout(tree: Tree) -> Listing:
    """For a caller that keeps the time itself. NVML stays open, so that the next call is cheap."""
    try:
        return _list_amd(tree) if amd.drives_host(tree) else _list_nvidia()
    except pynvml.NVMLError as error:
        if not host_gpus(tree):
            return Listing()  # A host without GPUs needs no driver.
        raise NumaError("no-driver", f"pynvml: {error}", "give the container the driver's utility files") from None


def _list_nvidia() -> Listing:
    pynvml.nvmlInit()
    listing = Listing()
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            listing.gpus.append(_nvidia_gpu(index, listing.gaps))
        except pynvml.NVMLError as error:  # One GPU's trouble must not hide the processes of the other GPUs.
            listing.gaps.append(f"GPU {index} gave no list of processes ({error})")
    return listing


def _nvidia_gpu(index: int, gaps: list[str]) -> ListedGpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    try:
        answers = [_processes_on(handle)]
    except (pynvml.NVMLError_NoPermission, pynvml.NVMLError_NotSupported):
        # Under MIG, only a privileged caller may ask about the whole GPU. Each instance answers for itself.
        answers = _processes_on_mig_instances(handle, index, gaps)
        if not answers:
            raise
    processes = {pid: size for sizes, _ in answers for pid, size in sizes.items()}
    lists_mps_clients = all(has_clients for _, has_clients in answers)
    bus_id = pynvml.nvmlDeviceGetPciInfo(handle).busId
    uuid = pynvml.nvmlDeviceGetUUID(handle)
    return ListedGpu(normalize_address(bus_id), index, uuid, bus_id, processes, lists_mps_clients)


def _processes_on(handle: Any) -> tuple[dict[int, int], bool]:
    """The memory of each process on a GPU or a MIG instance, and whether the clients of MPS are included."""
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
    lists_mps_clients = True
    try:
        processes += pynvml.nvmlDeviceGetMPSComputeRunningProcesses(handle)
    except pynvml.NVMLError:  # GPUs before Volta lack this list, which matters only if an MPS server is running.
        lists_mps_clients = False
    return {process.pid: process.usedGpuMemory or 0 for process in processes}, lists_mps_clients


def _processes_on_mig_instances(handle: Any, index: int, gaps: list[str]) -> list[tuple[dict[int, int], bool]]:
    answers = []
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        try:
            answers.append(_processes_on(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot)))
        except pynvml.NVMLError_NotFound:
            continue  # The slot is empty.
        except pynvml.NVMLError as error:
            gaps.append(f"MIG instance {slot} of GPU {index} gave no list of processes ({error})")
    return answers


def _list_amd(tree: Tree) -> Listing:
    if not sees_host_pids(tree):
        cause = "AMD's driver lists processes by the host's PIDs, and this container has PIDs of its own"
        raise NumaError("no-driver", cause, "run this command on the host, or in a pod with hostPID")
    pids = [int(name) for name in tree.names(_KFD_PROCESSES) if name.isdecimal()]
    gpu_ids_in_use = {pid: _gpu_ids_with_queues(tree, pid) for pid in pids}
    listing = Listing()
    for index, node in enumerate(node for node in kfd.read_kfd_nodes(tree).values() if node.is_gpu):
        if not node.properties:
            listing.gaps.append(f"GPU {index} is closed to this process by its cgroup")
            continue
        gpu_id = tree.optional(f"{node.folder}/gpu_id", int)
        processes = {
            pid: tree.optional(f"{_KFD_PROCESSES}/{pid}/vram_{gpu_id}", int) or 0
            for pid in pids
            if gpu_id in gpu_ids_in_use[pid]
        }
        uuid = next(iter(kfd.read_gpu(tree, node).ids), "")
        listing.gpus.append(ListedGpu(node.address, index, uuid, node.address, processes))
    return listing


def _gpu_ids_with_queues(tree: Tree, pid: int) -> set[int]:
    """A process has files for every GPU that it can see. It gets a queue only on a GPU that it uses."""
    folder = f"{_KFD_PROCESSES}/{pid}/queues"
    return {gpu_id for queue in tree.names(folder) if (gpu_id := tree.optional(f"{folder}/{queue}/gpuid", int))}
