"""The agent on a kernel with real NUMA nodes, cpusets and idle CPUs. One agent serves all cases, to save time."""

import re
from pathlib import Path

import pytest

from tests.commands.monitor.conftest import QUICK_MONITOR, compiled_program
from tests.guest.test_amd import NO_NVIDIA, overlay  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest")]

SCRIPT = r"""
program="setpriv --reuid=1000 --regid=1000 --clear-groups /dev/shm/gpu_program"
in_cgroup pod 0-11 $program 2 & pod=$!
in_cgroup far 0-3 $program 2 & far=$!
numactl --membind=0 $program 2 & membind=$!

# Slurm 26.05 with task/cgroup: a daemon with the job's id in its title, and a cgroup with an opaque id.
cp /bin/bash /dev/shm/slurmstepd
task="env SLURM_LOCALID=1 SLURM_CPU_BIND_TYPE=mask_cpu: SLURM_CPU_BIND_LIST=0x03,0xc0 taskset -c 6-7 $program 0"
export -f in_cgroup
(exec -a 'slurmstepd: [42.0]' /dev/shm/slurmstepd -c \
    "in_cgroup slurmstepd.scope/sEKNKTV3WPV500/step_0/user 0-2,4-7 $task & echo \$! >/dev/shm/task; wait") &
until [[ $(wc -l <$FAKE_HOLDERS) == 4 ]]; do sleep 0.5; done
task=$(</dev/shm/task)
trap 'kill -KILL $task $(jobs -p) 2>/dev/null' EXIT

start_agent "$@" --bind-interval 0.5
await_mask $pod 4-7
await_mask $task 0-2
echo 0-5,8-11 >/sys/fs/cgroup/pod/cpuset.cpus
await_mask $pod 4-5
echo 0-11 >/sys/fs/cgroup/pod/cpuset.cpus
await_mask $pod 4-7

# The last number is that of spinning threads. The starved job starts last, so the others are watched for longer.
in_cgroup busy 0,4 $program 0 2 & busy0=$!
await_log "pid=$busy0 decision"
in_cgroup busy 0,4 $program 2 2 & busy1=$!
in_cgroup fits 3,6-7 $program 2 1 & fits=$!
await_mask $busy0 0; await_mask $busy1 4; await_mask $fits 6-7
in_cgroup starved 1-2,5 $program 0 3 & starved=$!
await_log "pid=$starved decision=released"

names="pod far membind task busy0 busy1 fits starved"
for name in $names; do echo "pid $name ${!name}"; echo "running $name $(mask ${!name})"; done
kill -STOP $busy0 $busy1 $fits $starved
stop_agent
for name in $names; do echo "stopped $name $(mask ${!name})"; done
"""


def run_script(guest, script, **details):
    compiled_program(guest.folder)
    functions = Path(__file__).with_name("agent_in_guest.sh").read_text()
    result = guest.run(["bash", "-c", functions + script, "bash", *QUICK_MONITOR], **details)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def story(guest):
    """For a process's name: its decisions in the log, its mask at the end, and its mask after the agent's stop."""
    result = run_script(guest, SCRIPT)
    printed = {(kind, name): value for kind, name, value in map(str.split, result.stdout.splitlines())}

    def story(name):
        changes = re.findall(rf"pid={printed['pid', name]} decision=(?!none)(\S+)", result.stderr)
        return list(dict.fromkeys(changes)), printed["running", name], printed["stopped", name]

    story.log = result.stderr
    return story


def test_another_users_process_stays_bound_while_its_cpuset_is_rewritten(story):
    assert story("pod") == (["bound"], "4-7", "0-11")


def test_a_cpuset_far_from_the_gpu_is_left_as_it_is(story):
    assert story("far") == (["no_local_cpus"], "0-3", "0-3")


def test_a_process_is_not_taken_away_from_the_memory_that_it_chose(story):
    assert story("membind") == (["self_placed"], "0-11", "0-11")


def test_a_task_moves_within_slurms_cpuset_and_has_an_owner_without_a_job_id_in_its_cgroup(story):
    assert story("task") == (["bound"], "0-2", "6-7")
    assert re.search(r"cpus=0-2 .*hpc_job=42 ", story.log) and "slurm-unreachable" not in story.log


def test_a_starved_process_is_released(story):
    assert story("starved") == (["bound", "released"], "1-2,5", "1-2,5")


def test_a_job_that_keeps_both_nodes_busy_is_not_released(story):
    """While the first rank is the job's only one, it keeps both of the job's CPUs."""
    assert story("busy0") == (["no_local_cpus", "bound"], "0", "0,4")
    assert story("busy1") == (["bound"], "4", "0,4")


def test_a_process_that_fits_its_node_is_not_released(story):
    assert story("fits") == (["bound"], "6-7", "3,6-7")


def test_a_process_on_a_partition_of_an_amd_gpu(guest, overlay):  # noqa: F811
    script = """
        : >/dev/kfd
        sleep 600 3</dev/kfd & pid=$!
        mkdir -p /sys/class/kfd/kfd/proc/$pid/queues/0
        echo 1005 >/sys/class/kfd/kfd/proc/$pid/queues/0/gpuid
        start_agent python -m nemo_numa monitor
        await_log "pid=$pid decision"
        mask $pid; stop_agent; mask $pid
    """
    result = run_script(guest, script, env=NO_NVIDIA, setup=overlay)
    assert result.stdout == "0-3\n0-11\n" and "gpus=0000:21:00.1" in result.stderr
