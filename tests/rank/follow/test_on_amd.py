"""A made-up AMD host. In KFD's order, GPUs 0 and 1 are beside CPU 1, and GPUs 2 and 3 beside CPU 0."""

import ast
import json
import sys

import pytest

from tests.launchers.host import GPUS, sandbox
from tests.rank.follow.test_in_guest import PROGRAM
from tests.support.machines import Sysfs
from tests.support.standins import SMALL_TORCH, log_fields, torchrun_env, warning_codes, write_preamble

ORDER = [GPUS[3], GPUS[2], GPUS[0], "0000:18:00.1"]  # The last is a partition of the one before.
HELPER_THREADS = "HSA_OVERRIDE_CPU_AFFINITY_DEBUG"
HELPER_THREADS_STAY = f"python:assert os.environ['{HELPER_THREADS}'] == '0'"
# The stand-in torch calls libcuda, which stands for HIP here and knows nothing of these GPUs.
WITHOUT_CUDA = (
    "python:import torch, types; "
    "torch._C.ctypes = types.SimpleNamespace(CDLL={'libcuda.so.1': types.SimpleNamespace(cuInit=id)}.get); "
    "torch._C.make_context = lambda _: torch.cuda.init()"
)


@pytest.fixture
def on_amd(execute, tmp_path):
    """KFD's links give the wrong nodes on purpose: the kernel's own word on each PCI device must count."""
    enter = [*sandbox(tmp_path, nodes=2, gpus=[]), "--dev", "/dev", "--bind", tmp_path / "dev/dri", "/dev/dri"]
    sysfs = Sysfs(tmp_path).kfd_cpus().amd_gpu(GPUS[3], 0).amd_gpu(GPUS[2], 0).amd_gpu(GPUS[0], 1, partitions=2)
    for address, node in {GPUS[3]: 1, GPUS[2]: 1, GPUS[0]: 0}.items():
        sysfs.write(f"/sys/bus/pci/devices/{address}/numa_node", node)

    def run(command, env):
        result = execute([*enter, *command], {"LD_LIBRARY_PATH": None, "NEMO_NUMA_MEMORY": "none", **env})
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    return run


@pytest.fixture
def job(on_amd, standins, tmp_path):
    """Run program.py's steps, carried into a bare image. Returns its CPUs at the end, and the log."""

    def job(*steps, env):
        preamble = write_preamble(tmp_path / "task.numa.sh", [PROGRAM, *steps, "where:end"])
        result = on_amd([standins.bare_python, preamble], {"PYTHONPATH": SMALL_TORCH, **env})
        _label, report = ast.literal_eval(result.stdout)
        return report["cpus"], result.stderr

    return job


def test_a_rank_is_bound_in_the_runtimes_order(job):
    cpus, log = job(env=torchrun_env(0, 4))
    assert (cpus, log_fields(log)["gpu_pci"], log_fields(log)["status"]) == ([1], ORDER[0], "bound")


def test_render_nodes_and_then_the_variables_narrow(job, tmp_path):
    (tmp_path / "dev/dri/renderD128").unlink()
    narrowed = {"ROCR_VISIBLE_DEVICES": "2,0", "HIP_VISIBLE_DEVICES": "1,0"}
    cpus, log = job(env={**torchrun_env(1, 2), **narrowed, HELPER_THREADS: "1"})
    assert (cpus, log_fields(log)["gpu_pci"], warning_codes(log)) == ([0], ORDER[3], ["environment"])


def test_a_rank_follows_torchs_selection(job):
    cpus, log = job(HELPER_THREADS_STAY, WITHOUT_CUDA, "select:3", env=torchrun_env(0, 4))
    assert cpus == [0] and "gpu-changed" in warning_codes(log)


def test_a_model_places_a_worker(job):
    """ROCm's variable must be set before its threads start."""
    cpus, _log = job(HELPER_THREADS_STAY, WITHOUT_CUDA, "use:3", env={})
    assert cpus == [0]


def test_check_and_capture_have_the_runtimes_order(on_amd):
    check, capture = (
        json.loads(on_amd([sys.executable, "-m", "nemo_numa", *words], {}).stdout)
        for words in (["check", "--json"], ["capture", "-"])
    )
    assert [(rank["gpu_pci"], rank["numa"], rank["status"]) for rank in check["ranks"]] == [
        (address, node, "bound") for address, node in zip(ORDER, (1, 1, 0, 0), strict=True)
    ]
    assert [gpu["pci"] for gpu in capture["gpus"]] == ORDER
