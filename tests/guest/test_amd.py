"""audit on an AMD host, whose driver lists the PIDs of the whole machine. A KFD tree is laid over the guest's sysfs."""

import itertools
import json
import shlex

import pytest

from tests.commands.audit.test_audit import RANK
from tests.support.guest import GPUS, started
from tests.support.machines import KFD, Sysfs

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest")]

_numbers = itertools.count()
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


def test_audit_finds_what_a_process_holds_and_where_a_rank_belongs(guest, overlay):
    """The rank never uses a GPU, so only its variables tell. Of the other process, only the driver does."""
    holder = f"import os, time; {USE_GPU_2}; print('ready', flush=True); time.sleep(600)"
    rank = f"LOCAL_RANK=1 HIP_VISIBLE_DEVICES=0,2 taskset -c 4-7 python -S {shlex.quote(RANK[1])}"
    jobs = started([rank, f"taskset -c 0-3 python -S -c {shlex.quote(holder)} 3</dev/kfd"])
    script = [": >/dev/kfd", *jobs, "python -m nemo_numa audit --json"]
    result = guest.run(["bash", "-c", "\n".join(script)], NO_NVIDIA, setup=overlay)
    found = [
        (each["gpu_pci"], each["held_gpus"], [finding["code"] for finding in each["findings"]])
        for each in json.loads(result.stdout)["ranks"]
    ]
    assert sorted(found) == [(GPUS[0], [], ["rank-outside"]), (GPUS[0], [GPUS[0]], [])]
