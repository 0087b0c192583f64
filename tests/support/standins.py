"""The stand-in driver, and a bare image to run ranks in."""

import py_compile
import re
import shutil
import subprocess
import venv
from importlib.util import find_spec
from pathlib import Path

from nemo_numa._rank.machine import Gpu, Location
from nemo_numa._rank.pci import address_numbers
from nemo_numa._submit import preamble
from tests.support.paths import require_program

SOURCES = Path(__file__).resolve().parents[1] / "standins"
WHERE = SOURCES / "where.py"
# For PYTHONPATH: a small stand-in for torch, for where the real one is too slow to import.
SMALL_TORCH = SOURCES / "small_torch"
# For a program that imports NeMo-Run, and has no use for the torch that NeMo-Run would import.
WITHOUT_TORCH = SOURCES / "without_torch"
# The variables of the only task that srun starts on a host.
LONE_TASK = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_LOCALID": "0", "SLURM_PROCID": "0", "SLURM_NTASKS": "1"}


def uuid_of(index):
    return f"GPU-{index:x}bcdef01-1111-2222-3333-444444444444"


def driver_gpus(addresses):
    """What `query_gpus` gives for these devices."""
    return [Gpu(Location(address), "H100", (uuid_of(index),)) for index, address in enumerate(addresses)]


def fake_gpus(addresses, models=None):
    """FAKE_GPUS for these devices, with addresses as NVML spells them."""
    bus_ids = ["{:08X}:{:02X}:{:02X}.{:X}".format(*address_numbers(address)) for address in addresses]
    models = models or ["H100"] * len(bus_ids)
    return ";".join(f"{bus_id},{uuid_of(index)},{models[index]}" for index, bus_id in enumerate(bus_ids))


class Standins:
    """Built once in `folder`. `bare_python` has no package but pynvml, and `bare_path` no numactl or nvidia-smi."""

    def __init__(self, folder):
        self.nvml, self.smi, image = (folder / name for name in ("nvml", "smi", "image"))
        self.forbid_mempolicy = folder / "forbid_mempolicy"
        self.nvml.mkdir(parents=True)
        self.smi.mkdir()
        for library, source in (("libnvidia-ml.so.1", "nvml.c"), ("libcuda.so.1", "cuda.c")):
            flags = ["-shared", "-fPIC", f"-Wl,-soname,{library}"]
            subprocess.run(["cc", *flags, "-o", self.nvml / library, SOURCES / source], check=True)
        subprocess.run(["cc", "-o", self.forbid_mempolicy, SOURCES / "forbid_mempolicy.c"], check=True)
        shutil.copy(SOURCES / "nvidia-smi", self.smi)
        venv.create(image, symlinks=True)
        [site] = image.glob("lib/python*/site-packages")
        py_compile.compile(shutil.copy(find_spec("pynvml").origin, site))  # The guest can't write bytecode.
        self.bare_path = image / "bin"
        self.bare_python = self.bare_path / "python"
        (self.bare_path / "bash").symlink_to(shutil.which("bash"))

    def driver(self, addresses, models=None):
        """The variables under which NVML shows these GPUs."""
        return {"LD_LIBRARY_PATH": str(self.nvml), "FAKE_GPUS": fake_gpus(addresses, models)}


def write_preamble(path, words, python=True, **options):
    """The preamble of a task, without the seconds that importing NeMo-Run takes."""
    preamble.write(path, preamble.option_flags(options), preamble.Target(words, python))
    return path


def on_loopback(folder, *command):
    """`command` in `folder`, with no network but its own loopback. Launchers listen on every address."""
    require_program("bwrap")
    scratch = f"TMPDIR={folder}"  # torchrun leaves a folder there for each job.
    return list(map(str, ["env", scratch, SOURCES / "container", "", folder, *command]))


def torchrun_env(local_rank, local_size, first_rank=0):
    names = ("LOCAL_RANK", "LOCAL_WORLD_SIZE", "RANK", "WORLD_SIZE")
    values = (local_rank, local_size, first_rank + local_rank, first_rank + local_size)
    return dict(zip(names, map(str, values), strict=True), TORCHELASTIC_RUN_ID="job")


def mpi_rank(local_rank, size):
    return {
        f"OMPI_COMM_WORLD_{name}": value
        for name, value in (("LOCAL_RANK", local_rank), ("RANK", local_rank), ("LOCAL_SIZE", size), ("SIZE", size))
    }


def rank_lines(stderr):
    """The fields of each rank line."""
    lines = [line for line in stderr.splitlines() if line.startswith("[nemo_numa] host=")]
    return [dict(pair.split("=", 1) for pair in line.split()[1:]) for line in lines]


def log_fields(stderr):
    """The fields of the one rank line."""
    [fields] = rank_lines(stderr)
    return fields


def warning_codes(stderr):
    return re.findall(r"^\[nemo_numa\] warning: .*? code=(\S+)", stderr, re.MULTILINE)


def assert_refused(result, code, *words):
    assert (result.returncode, result.stdout) == (78, ""), result.stderr
    [line] = result.stderr.splitlines()
    for word in ("[nemo_numa] error: host=", " rank=", f" code={code} ", " Remedy: ", *words):
        assert word in line
