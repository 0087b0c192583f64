"""Ranks that must end up beside their GPU, judged from inside the started program on a four-node kernel."""

import ast
import sys

import pytest

from tests.support.guest import GPU_ON_MEMORYLESS_NODE, GPUS, NODE_CPUS
from tests.support.standins import fake_gpus, log_fields, torchrun_env

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest")]
LAST = torchrun_env(3, 4, first_rank=60)


def seen(result):
    assert result.returncode == 0, result.stderr
    return ast.literal_eval(result.stdout)


def assert_on(report, node, cpus=None):
    assert report["cpus"] == (cpus or NODE_CPUS[node])
    assert (report["policy"], report["pages_on"]) == (f"prefer-many:{node}", [node])


def test_carried_rank_and_its_workers_are_beside_its_gpu_in_a_bare_image(start):
    result = start(LAST, "fork", "spawn", route="preamble")
    report = seen(result)
    for process in (report, report["fork"], report["spawn"]):
        assert_on(process, 1)
    fields = log_fields(result.stderr)
    assert (fields["gpu_pci"], fields["numa"], fields["status"]) == (GPUS[3], "1", "bound")
    assert "warning" not in result.stderr


def test_job_with_one_of_its_five_cpus_beside_the_gpu_keeps_all_five(start):
    result = start({"CUDA_VISIBLE_DEVICES": 3}, cpuset="0-4")
    assert_on(seen(result), 1, [0, 1, 2, 3, 4])
    assert "code=few-cpus" in result.stderr


def test_launcher_left_the_rank_on_the_other_node_of_a_cpuset_that_has_half_its_own(start):
    result = start(LAST, before=["/usr/bin/taskset", "-c", "0-1"], cpuset="0-5,8")
    assert_on(seen(result), 1, [4, 5])
    assert "code=mask-moved" in result.stderr


def test_node_without_memory_takes_the_nearest_that_has_cpus(start):
    result = start({"FAKE_GPUS": fake_gpus([GPU_ON_MEMORYLESS_NODE])})
    assert_on(seen(result), 1, NODE_CPUS[2])
    assert "code=memory-moved" in result.stderr


def test_no_libnuma(start):
    hide = "for library in /usr/lib/*/libnuma.so*; do mount --bind /dev/null $(realpath $library) 2>&- || true; done"
    gone = "; ! numactl --show 2>&- || exit 99"
    result = start(LAST, setup=hide + gone, python=sys.executable)
    assert_on(seen(result), 1)


@pytest.mark.parametrize(
    ("options", "cpus", "policy"),
    [
        ({"memory": "preferred", "cpus": "0/1/4/5-6"}, [5, 6], "prefer:1"),
        ({"memory": "host"}, NODE_CPUS[1], "bind:0-1,3"),
        ({"memory": "bind", "cpus": "none"}, list(range(12)), "bind:1"),
    ],
)
def test_each_memory_policy(start, options, cpus, policy):
    report = seen(start(LAST, options=options))
    assert (report["cpus"], report["policy"], report["pages_on"]) == (cpus, policy, [1])


def test_gpu_that_reports_its_own_memory_node_goes_by_local_cpus(start):
    setup = f"echo 3 >three; mount --bind three /sys/bus/pci/devices/{GPUS[3]}/numa_node"
    report = seen(start(LAST, setup=setup))
    assert (report["cpus"], report["policy"], report["pages_on"]) == (NODE_CPUS[1], "bind:0-1", [1])


def test_cpuset_mems_that_excludes_the_node(start):
    result = start(LAST, mems="0,3")
    assert_on(seen(result), 0, NODE_CPUS[1])
    assert "cpuset.mems" in result.stderr
