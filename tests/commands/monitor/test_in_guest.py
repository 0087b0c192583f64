"""The monitor's states, remote memory and owners, on a kernel with real NUMA nodes and cgroups."""

import shlex

import pytest

from tests.commands.audit.small_host import RANK
from tests.commands.audit.test_owners import CONTAINER, SLICE, UID
from tests.commands.monitor.conftest import counts, succeeded, values
from tests.support.guest import started
from tests.support.standins import uuid_of

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest")]

MIB = 1 << 20
_RANK = f"python -S {shlex.quote(RANK[1])} hold=2"
_IN_CGROUP = """sh -c 'echo $$ >/sys/fs/cgroup/$0/cgroup.procs; exec "$@"' """
_POD = f"kubepods.slice/{SLICE}/cri-containerd-{CONTAINER}.scope"
_SLURM_TASK = "slurmstepd.scope/job_42/step_0"
# Each job's command and its state. All hold GPU 2, which is beside the CPUs 4-7 of node 1.
JOBS = {
    "bound": (f"LOCAL_RANK=2 python -m nemo_numa.run -- env {_RANK}", "local"),
    "may-spill": (f"numactl -N1 -m0,1 {_RANK}", "local"),
    "far-pages": (f"numactl -N1 -m1 {_RANK} pages", "local"),
    "free": (_RANK, "unbound"),
    "stray-thread": (f"numactl -N1 {_RANK} thread", "unbound"),
    "interleaved": (f"numactl -N1 -i0,1 {_RANK}", "unbound"),
    "far-cpus": (f"chrt --idle 0 taskset -c 0 {_RANK} spin", "misplaced"),
    "far-policy": (f"numactl -N1 -m0 {_RANK}", "misplaced"),
    "no-gpu-left": (f"LOCAL_RANK=9 {_RANK.removesuffix('hold=2')}", "unknown"),
}


@pytest.fixture(scope="module")
def metrics(guest):
    jobs = [f"SLURM_JOB_ID={name} {command}" for name, (command, _) in JOBS.items()]
    jobs += [f"{_IN_CGROUP} {_POD} {_RANK}", f"{_IN_CGROUP} {_SLURM_TASK} taskset -c 4 {_RANK}"]
    setup = f"""
        mount -t tmpfs log /var/log; mkdir -p /var/log/pods/vision_train-0_{UID} /dev/shm/dev
        cd /sys/fs/cgroup; mkdir -p {_POD} {_SLURM_TASK}
        echo 0-3 >kubepods.slice/cpuset.cpus; echo 0 >kubepods.slice/cpuset.mems
    """
    # The emulated CPUs take turns. So the job that spins starts last, and yields to the monitor on the same CPU.
    lines = [": >$FAKE_HOLDERS", *started(sorted(jobs, key=lambda job: job.endswith("spin")))]
    lines += ["taskset -c 0 python -m nemo_numa monitor --once --timeout 200"]
    result = guest.run(["bash", "-c", "\n".join(lines)], {"FAKE_HOLDERS": "/dev/shm/dev/holders"}, setup=setup)
    assert succeeded(result.stdout), result.stderr
    return result.stdout


def test_each_job_has_its_state_and_its_owner(metrics):
    expected = {("", "", name, state): 1 for name, (_, state) in JOBS.items()}
    expected |= {("vision", "train-0", "", "misplaced"): 1, ("", "", "42", "local"): 1}
    assert counts(metrics, "namespace", "pod", "hpc_job") == expected


def test_remote_memory_is_what_the_kernel_reports(metrics):
    remote, total = (values(metrics, name, "hpc_job") for name in ("remote_memory_bytes", "memory_bytes"))
    assert remote["bound",] < MIB and 32 * MIB <= remote["far-pages",] < 34 * MIB
    # The pod's cpuset gives it no memory but node 0's, which is still far from its GPU.
    assert remote["",] == total["",] > MIB


def test_remote_threads_are_what_the_kernel_reports(metrics):
    ratios = values(metrics, "remote_cpu_ratio", "hpc_job", "UUID")
    assert (ratios["far-cpus", uuid_of(2)], ratios["bound", uuid_of(2)]) == (1, 0)
