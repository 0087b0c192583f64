"""Which VM to ask for, what it costs, and whether the project's quota allows it."""

from dataclasses import dataclass

from nemo_numa._cluster.lab.gcloud import Compute
from nemo_numa._rank.errors import InputError

DISK_GB = 100
# Spot prices change daily but stay below on-demand prices, so on-demand prices give a ceiling that lasts.
PRICE_BASIS = "us-central1's on-demand list prices of August 2026; spot costs less, other regions may cost more"
_DISK_AND_ADDRESS_USD = 0.02
_ATTACHED_GPUS = 4  # How many T4s an N1 machine gets.
_FEWEST_CPUS = 4  # The kubelet reserves two, and the control plane asks for one.


@dataclass(frozen=True)
class GpuType:
    name: str  # As GCP spells it.
    quota: str  # The metric of its regional quota.
    default_machine: str
    # USD an hour. The CPUs and memory are those of the one machine family that takes this GPU.
    gpu_usd: float
    cpu_usd: float = 0.031611
    gib_usd: float = 0.004237


GPU_TYPES = {
    "t4": GpuType("nvidia-tesla-t4", "NVIDIA_T4_GPUS", "n1-standard-32", 0.35),
    "l4": GpuType("nvidia-l4", "NVIDIA_L4_GPUS", "g2-standard-96", 0.56, cpu_usd=0.024988, gib_usd=0.002927),
    "a100": GpuType("nvidia-tesla-a100", "NVIDIA_A100_GPUS", "a2-highgpu-8g", 2.934),
    "a100-80gb": GpuType("nvidia-a100-80gb", "NVIDIA_A100_80GB_GPUS", "a2-ultragpu-8g", 3.97),
}
T4 = GPU_TYPES["t4"]  # The only one here that is attached to a machine rather than part of it.


@dataclass(frozen=True)
class VmMachine:
    name: str
    cpus: int
    memory_gib: float
    gpu: GpuType
    gpus: int

    @property
    def usd_per_hour(self) -> float:
        host = self.cpus * self.gpu.cpu_usd + self.memory_gib * self.gpu.gib_usd
        return round(host + self.gpus * self.gpu.gpu_usd + _DISK_AND_ADDRESS_USD, 2)


def gpu_type_named(name: str) -> GpuType:
    for short_name, gpu in GPU_TYPES.items():
        if name.lower() in (short_name, gpu.name):
            return gpu
    raise InputError("invalid-option", f"the lab knows no GPU {name!r}", f"choose one of {', '.join(GPU_TYPES)}")


def choose_machine(compute: Compute, machine_type: str | None, gpu_type: str | None) -> VmMachine:
    """The machine for --machine-type and --gpu-type. One flag is enough, and the two must agree."""
    wanted = gpu_type_named(gpu_type) if gpu_type else None
    name = machine_type or (wanted and wanted.default_machine)
    if not name:
        # Neither would be a safe default: the cheap machine proves nothing, and the other costs ten times as much.
        cause = "a new lab needs --gpu-type or --machine-type"
        raise InputError("invalid-option", cause, "add --gpu-type a100; t4 is cheaper, but hides its GPUs' NUMA nodes")
    described = compute.machine_type(name)
    if described.get("accelerators"):
        built_in = described["accelerators"][0]
        gpu, count = gpu_type_named(built_in["guestAcceleratorType"]), built_in["guestAcceleratorCount"]
    elif name.startswith(("n1-", "custom-")):
        gpu, count = T4, _ATTACHED_GPUS
    else:
        raise InputError("invalid-option", f"{name} takes no GPUs", "choose an N1, G2 or A2 --machine-type")

    if wanted and wanted != gpu:
        remedy = f"leave out --machine-type, or choose one like {wanted.default_machine}"
        raise InputError("invalid-option", f"{name} takes {gpu.name} and not {wanted.name}", remedy)
    if described["guestCpus"] < _FEWEST_CPUS:
        raise InputError("invalid-option", f"{name} is too small", f"choose one with {_FEWEST_CPUS} CPUs or more")
    return VmMachine(name, described["guestCpus"], described["memoryMb"] / 1024, gpu, count)


def check_quota(compute: Compute, machine: VmMachine) -> None:
    """Raise `no-quota` unless the project has room for the machine."""
    quotas = compute.quotas()

    def for_spot(preemptible: str, standard: str) -> str:
        """A spot VM draws on the standard quota until the project is granted a preemptible one."""
        return preemptible if quotas.get(preemptible, {}).get("limit") else standard

    needs = {
        for_spot(f"PREEMPTIBLE_{machine.gpu.quota}", machine.gpu.quota): machine.gpus,
        "GPUS_ALL_REGIONS": machine.gpus,
        "SSD_TOTAL_GB": DISK_GB,
    }
    # Only N1 machines draw on CPU quota. A2 and G2 machines need GPU quota alone, even where A2_CPUS shows 0.
    # See https://cloud.google.com/compute/resource-usage#cpu_quota.
    if machine.gpu is T4:
        needs[for_spot("PREEMPTIBLE_CPUS", "CPUS")] = machine.cpus
    shortages = []
    for metric, needed in needs.items():
        if metric not in quotas:
            continue  # Not every project has every limit.
        free = quotas[metric].get("limit", 0) - quotas[metric].get("usage", 0)
        if free < needed:
            shortages.append(f"{metric} has {free:g} free of the {needed} needed")
    if shortages:
        cause = f"project {compute.project} lacks quota for {machine.name} in {compute.region}: {'; '.join(shortages)}"
        raise InputError("no-quota", cause, "ask for more on the console's Quotas page, or try another --zone")
