"""audit on an AMD host, whose driver lists the PIDs of the whole machine. A KFD tree is laid over the guest's sysfs."""

import itertools
import json
import shlex

import pytest

from tests.commands.audit.test_audit import RANK
from tests.support.guest import GPUS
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
    ask = "from nemo_numa._commands.audit.gpu_holders import Tree, ask_driver"
    ask += "; print(*ask_driver(Tree()).held_by(os.getpid()))"
    holders = f"import os; {USE_GPU_2}; {ask}"
    script = f"""
        python -c {shlex.quote(holders)}
        LOCAL_RANK=1 HIP_VISIBLE_DEVICES=0,2 taskset -c 4-7 python -S {shlex.quote(RANK[1])} >/dev/shm/ready &
        until [ -s /dev/shm/ready ]; do sleep 1; done
        python -m nemo_numa audit --json >amd-audit.json; kill $!
    """
    result = guest.run(["bash", "-c", script], NO_NVIDIA, setup=overlay)
    assert result.stdout.split() == [GPUS[0]], result.stderr
    [rank] = json.loads((guest.folder / "amd-audit.json").read_text())["ranks"]
    assert (rank["gpu_pci"], [finding["code"] for finding in rank["findings"]]) == (GPUS[0], ["rank-outside"])
