"""Which GPUs does this process see, and in what order? The rest of the package asks here, whatever the vendor."""

from collections.abc import Mapping
from typing import Protocol

from ..host.process import Process
from ..host.tree import Tree
from ..machine import Gpu, Machine
from . import amd, nvidia

DEVICE_LIST = "CUDA_VISIBLE_DEVICES"  # Every vendor's runtime reads it.
_OTHER_LISTS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
VIEW_VARIABLES = (DEVICE_LIST, "CUDA_DEVICE_ORDER", *_OTHER_LISTS)  # These decide which GPUs a process sees.
_AMD_DRIVER = "/sys/class/kfd"


class Vendor(Protocol):
    """What each vendor's module has."""

    LIST_VARIABLES: str  # The names of the variables that hold a process's list of GPUs, for a message.
    DEVICE_FILES: tuple[str, str]  # The folder, and the start of each name.
    THREAD_VARIABLES: dict[str, str]

    def device_list(self, environ: Mapping[str, str]) -> str | None: ...
    def host_gpus(self, tree: Tree) -> tuple[Gpu, ...]: ...

    def with_gpus(self, machine: Machine, tree: Tree, environ: Mapping[str, str], timeout: float) -> Machine:
        """`machine` with the driver's GPUs, and those of them that a process with `environ` sees."""

    def runtime_addresses(self) -> tuple[str, ...]:
        """The addresses of the GPUs in the order of this process's own runtime. Call this once that has started."""


def vendor(tree: Tree | None = None) -> Vendor:
    """A host whose GPUs are not AMD's is taken for NVIDIA's."""
    tree = tree or Tree()
    return amd if tree.names(_AMD_DRIVER) and amd.drives_host(tree) else nvidia


def device_list(environ: Mapping[str, str]) -> str | None:
    """The process's own list of GPUs, if it has one."""
    if environ.keys().isdisjoint(_OTHER_LISTS):
        return environ.get(DEVICE_LIST)
    return vendor().device_list(environ)


def thread_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that keep the GPU runtime's threads on a rank's CPUs, except those that the user has set."""
    return {name: value for name, value in vendor().THREAD_VARIABLES.items() if name not in environ}


def host_gpus(tree: Tree) -> tuple[Gpu, ...]:
    """All the host's GPUs, even those that this process may not use. This reads only files, so a copy works too."""
    return vendor(tree).host_gpus(tree)


def gpu_files(process: Process) -> list[str]:
    """The GPUs' device files in a process's container."""
    folder, prefix = vendor().DEVICE_FILES
    return [name for name in process.names(f"root/{folder}") if name.removeprefix(prefix).isdecimal()]
