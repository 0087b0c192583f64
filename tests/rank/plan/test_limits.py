"""What a job may use: its cgroup's memory, and the CPUs that Slurm has given it."""

import os
import sys

import pytest

from nemo_numa._rank.host import cgroup
from nemo_numa._rank.host.health import read_usage
from nemo_numa._rank.host.tree import Tree
from tests.rank.conftest import execute  # noqa: F401
from tests.support.machines import GIB, Sysfs

# ruff: noqa: F811


@pytest.mark.parametrize(
    ("release", "forgets"),
    [
        ("4.18.0-553.el8_10.x86_64", True),
        ("5.15.0-1063-aws", True),
        ("6.1.112+", True),
        ("6.2-rc1", False),
        ("6.12.0", False),
        ("7.0", False),
        ("unknown", False),
        ("6.x", False),
    ],
)
def test_kernels_that_forget_a_mask(release, forgets):
    assert cgroup.kernel_forgets_masks(release) == forgets


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/pod/box", {"pod/box/memory.max": "max", "pod/memory.max": 8 * GIB, "memory.max": 9 * GIB}, 8 * GIB),
        ("0::/pod/box", {"pod/box/memory.max": 4 * GIB, "pod/memory.max": 8 * GIB}, 4 * GIB),
        ("0::/", {"memory.max": 2 * GIB}, 2 * GIB),
        ("5:cpu:/other\n4:memory:/job", {"memory/job/memory.limit_in_bytes": 3 * GIB}, 3 * GIB),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": (1 << 63) - 4096}, None),
    ],
)
def test_memory_limit_is_the_lowest_on_the_way_to_the_root(tmp_path, groups, files, limit):
    host = Sysfs(tmp_path)
    host.write("/proc/self/cgroup", groups)
    for name, value in files.items():
        host.write(f"/sys/fs/cgroup/{name}", value)
    assert cgroup.read_memory_limit(Tree(str(tmp_path))) == limit


def test_available_memory_includes_what_the_kernel_can_reclaim(tmp_path):
    sizes = {"MemTotal": 100, "MemFree": 1, "Active(file)": 2, "Inactive(file)": 4, "SReclaimable": 8, "Shmem": 16}
    lines = [f"Node 0 {name}:  {kib} kB" for name, kib in sizes.items()]
    Sysfs(tmp_path).write("/sys/devices/system/node/node0/meminfo", "\n".join([*lines, "Node 0 HugePages_Free: 3"]))
    usage = read_usage(Tree(str(tmp_path)), 0)
    assert (usage.total, usage.file_cache, usage.available) == (100 * 1024, 6 * 1024, 15 * 1024)


ALLOCATION = """
import os, sys
from nemo_numa._rank import slurm
print(*sorted(slurm.allocation(frozenset(range(4)), sys.argv[1] == "True", os.environ)))
"""


@pytest.mark.parametrize(
    ("is_confined", "job_cpus", "parents_job", "allowed"),
    [
        pytest.param(True, 2, 6, "0 1 2 3", id="a cgroup guards the other jobs"),
        pytest.param(False, 4, 6, "0 1 2 3", id="the job has the whole host"),
        pytest.param(False, 2, 6, "0", id="only the task's mask is known"),
        pytest.param(False, 2, 7, "0 1", id="a parent in the job has more"),
    ],
)
@pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="this needs CPUs 0 and 1")
def test_cpus_of_a_slurm_job(execute, is_confined, job_cpus, parents_job, allowed):
    task = f'SLURM_JOB_ID=7 taskset -c 0 "$0" -c "$1" {is_confined}; true'
    env = {"SLURM_JOB_ID": parents_job, "SLURM_JOB_CPUS_PER_NODE": job_cpus}
    result = execute(["taskset", "-c", "1", "sh", "-c", task, sys.executable, ALLOCATION], env)
    assert result.stdout == f"{allowed}\n", result.stderr
