"""An AMD host: a KFD tree laid over the guest's sysfs. In its order, GPUs 0 and 1 are on node 1, 2 and 3 on node 0."""

import ast
import itertools
import json
import shlex

import pytest

from tests.commands.audit.test_audit import RANK
from tests.guest.test_bound import assert_on, seen
from tests.rank.follow.test_in_guest import PROGRAM
from tests.support.guest import GPUS
from tests.support.machines import KFD, Sysfs
from tests.support.standins import SMALL_TORCH, log_fields, torchrun_env, warning_codes, write_preamble

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest")]

_numbers = itertools.count()
ORDER = [GPUS[3], GPUS[2], GPUS[0], "0000:21:00.1"]
HELPER_THREADS = "HSA_OVERRIDE_CPU_AFFINITY_DEBUG"
NO_NVIDIA = {"LD_LIBRARY_PATH": None, "FAKE_GPUS": None}
# What the driver shows once the runtime has used the GPU that is KFD's node 4.
USE_GPU_2 = (
    "queue = f'/sys/class/kfd/kfd/proc/{os.getpid()}/queues/0'; os.makedirs(queue); "
    "open(f'{queue}/gpuid', 'w', buffering=1).write('1004\\n')"
)


@pytest.fixture(scope="module")
def overlay(guest):
    """Its links give the wrong nodes on purpose: the kernel's own word on each PCI device must count."""
    sysfs = Sysfs(guest.folder / f"amd{next(_numbers)}").kfd_cpus()
    sysfs.amd_gpu(GPUS[3], 0).amd_gpu(GPUS[2], 0).amd_gpu(GPUS[0], 1, 2)
    sysfs.write("/vendor", "0x1002")
    root = shlex.quote(str(sysfs.root))
    return f"""
        mount -t tmpfs class /sys/class && mkdir /sys/class/kfd && cp -r {root}{KFD} /sys/class/kfd
        mount -t tmpfs dev /mnt && cp -a /dev/null /dev/zero /dev/urandom /dev/fd {root}/dev/dri /mnt
        mkdir /mnt/shm && mount --bind /mnt /dev
        for gpu in {" ".join(GPUS)}; do mount --bind {root}/vendor /sys/bus/pci/devices/$gpu/vendor; done
    """


@pytest.fixture
def follow(guest, standins, overlay):
    def follow(*steps, env=None):
        preamble = write_preamble(guest.folder / f"amd{next(_numbers)}.sh", [PROGRAM, *steps, "where:end"])
        variables = {"PATH": standins.bare_path, "PYTHONPATH": SMALL_TORCH, **NO_NVIDIA, **(env or {})}
        result = guest.run([standins.bare_python, preamble], variables, setup=overlay)
        assert result.returncode == 0, result.stderr
        return ast.literal_eval(result.stdout)[1], result.stderr

    return follow


# The stand-in torch calls libcuda, which stands for HIP here and knows nothing of these GPUs.
WITHOUT_CUDA = (
    "python:import torch, types; "
    "torch._C.ctypes = types.SimpleNamespace(CDLL={'libcuda.so.1': types.SimpleNamespace(cuInit=id)}.get); "
    "torch._C.make_context = lambda _: torch.cuda.init()"
)


def test_a_rank_is_bound_in_the_runtimes_order(start, overlay):
    result = start({**torchrun_env(0, 4), **NO_NVIDIA}, setup=overlay)
    assert_on(seen(result), 1)
    assert (log_fields(result.stderr)["gpu_pci"], log_fields(result.stderr)["status"]) == (ORDER[0], "bound")


def test_render_nodes_and_then_the_variables_narrow(start, overlay):
    env = {**torchrun_env(1, 2), **NO_NVIDIA, "ROCR_VISIBLE_DEVICES": "2,0", "HIP_VISIBLE_DEVICES": "1,0"}
    result = start({**env, HELPER_THREADS: "1"}, setup=overlay + "rm /dev/dri/renderD128")
    assert warning_codes(result.stderr) == ["environment"]
    assert_on(seen(result), 0)
    assert log_fields(result.stderr)["gpu_pci"] == ORDER[3]


def test_a_rank_follows_torchs_selection(follow):
    report, log = follow(
        f"python:assert os.environ['{HELPER_THREADS}'] == '0'", WITHOUT_CUDA, "select:3", env=torchrun_env(0, 4)
    )
    assert_on(report, 0)
    assert "gpu-changed" in warning_codes(log)


def test_a_model_places_a_worker(follow):
    """ROCm's variable must be set before its threads start."""
    report, _log = follow(f"python:assert os.environ['{HELPER_THREADS}'] == '0'", WITHOUT_CUDA, "use:3")
    assert_on(report, 0)


def test_check_capture_and_audit(guest, overlay):
    ask = "from nemo_numa._commands.audit.gpu_holders import Tree, ask_driver"
    ask += "; print(*ask_driver(Tree()).held_by(os.getpid()))"
    holders = f"import os; {USE_GPU_2}; {ask}"
    script = f"""
        python -m nemo_numa.check --json >amd-check.json; python -m nemo_numa capture amd-capture.json >&2
        python -c {shlex.quote(holders)}
        LOCAL_RANK=1 HIP_VISIBLE_DEVICES=0,2 taskset -c 4-7 python -S {shlex.quote(RANK[1])} >/dev/shm/ready &
        until [ -s /dev/shm/ready ]; do sleep 1; done
        python -m nemo_numa audit --json >amd-audit.json; kill $!
    """
    result = guest.run(["bash", "-c", script], NO_NVIDIA, setup=overlay)
    files = (guest.folder / f"amd-{name}.json" for name in ("check", "capture", "audit"))
    check, capture, audit = (json.loads(file.read_text()) for file in files)
    assert [(rank["gpu_pci"], rank["numa"], rank["status"]) for rank in check["ranks"]] == [
        (address, node, "bound") for address, node in zip(ORDER, (1, 1, 0, 0), strict=True)
    ]
    assert [gpu["pci"] for gpu in capture["gpus"]] == ORDER
    assert result.stdout.split() == [ORDER[2]], result.stderr
    [rank] = audit["ranks"]
    assert (rank["gpu_pci"], [finding["code"] for finding in rank["findings"]]) == (ORDER[2], ["rank-outside"])
