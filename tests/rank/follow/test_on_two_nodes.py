"""Where a process's CPUs end up, on a made-up host: CPU 0 is beside GPUs 0-1, and CPU 1 beside GPUs 2-3.

Memory policies and cpusets need a kernel with several nodes, so their tests are in the guest.
"""

import ast
import os
import shlex
import sys

import pytest

from tests.launchers.host import GPUS, sandbox
from tests.rank.follow.test_in_guest import PROGRAM, statuses
from tests.support.machines import Sysfs
from tests.support.paths import ROOT
from tests.support.standins import (
    LONE_TASK,
    SMALL_TORCH,
    WHERE,
    assert_refused,
    fake_gpus,
    log_fields,
    torchrun_env,
    uuid_of,
    warning_codes,
    write_preamble,
)

pytestmark = pytest.mark.slow

LAST = torchrun_env(3, 4)
NUMA_NODE = f"sys/bus/pci/devices/{GPUS[3]}/numa_node"
WRAPPED = [sys.executable, "-m", "nemo_numa.run", "--", PROGRAM]
BATCH_SHELL = {"SLURM_JOB_ID": 7, "SLURM_LOCALID": 0, "SLURM_PROCID": 0, "SLURM_NTASKS": 8}


@pytest.fixture
def job(on_two_nodes):
    """Run program.py's steps. Returns each report by its label, and the log."""

    def job(*steps, env=None, command=WRAPPED):
        result = on_two_nodes([*command, *steps], {"PYTHONPATH": f"{SMALL_TORCH}:{ROOT}", **(env or {})})
        assert result.returncode == 0, result.stderr
        return dict(map(ast.literal_eval, result.stdout.splitlines())), result.stderr

    return job


def as_rank(local_rank, *steps):
    """A shell command that starts the program as a launcher would."""
    variables = " ".join(f"{name}={value}" for name, value in torchrun_env(local_rank, 4).items())
    return f"{variables} python {shlex.join([PROGRAM, *steps])}"


def cpus_in(seen):
    return {label: report["cpus"] for label, report in seen.items()}


RANKS = {
    "first rank": (torchrun_env(0, 4), 0),
    "reordered": ({**torchrun_env(0, 4), "CUDA_VISIBLE_DEVICES": "3,2,1,0"}, 3),
    "UUIDs": ({**torchrun_env(1, 2), "CUDA_VISIBLE_DEVICES": f"{uuid_of(2)},{uuid_of(0)[:8]}"}, 0),
    "srun": ({"SLURM_LOCALID": 1, "CUDA_VISIBLE_DEVICES": 0, "FAKE_GPUS": fake_gpus(GPUS[2:3])}, 2),
    "virtual local rank": ({**LAST, "LOCAL_RANK": 0, "CUDA_VISIBLE_DEVICES": 3}, 3),
    "left by a container hook": ({"LOCAL_RANK": 0, "OMPI_COMM_WORLD_LOCAL_RANK": 3}, 3),
    "flux within a step": ({"SLURM_LOCALID": 0, "FLUX_TASK_LOCAL_ID": 3}, 3),
    "two GPUs a rank": ({**torchrun_env(1, 2), "NEMO_NUMA_GPUS_PER_RANK": 2}, 2),
    "two GPUs a task": ({"SLURM_LOCALID": 3, "SLURM_GPUS_PER_TASK": 2, "CUDA_VISIBLE_DEVICES": "2,3"}, 2),
    "a GPU of its own": ({"LOCAL_RANK": 5, "LOCAL_WORLD_SIZE": 8, "CUDA_VISIBLE_DEVICES": 2}, 2),
    "Ray's placeholder": ({"LOCAL_RANK": 3, "LOCAL_WORLD_SIZE": 1}, 3),
}


@pytest.mark.parametrize(("env", "gpu"), RANKS.values(), ids=RANKS)
def test_rank_starts_beside_its_gpu(job, env, gpu):
    seen, log = job("where:", env=env)
    assert (seen[""]["cpus"], log_fields(log)["gpu_pci"], warning_codes(log)) == ([gpu // 2], GPUS[gpu], [])


def test_pci_domain_of_a_gb300(on_two_nodes, standins, tmp_path):
    Sysfs(tmp_path).gpu("0018:01:00.0", 1)
    env = {**torchrun_env(1, 2), "FAKE_GPUS": fake_gpus([GPUS[0], "0018:01:00.0"]), "PYTHONPATH": None}
    assert "00000018:01:00.0" in env["FAKE_GPUS"]
    result = on_two_nodes([standins.bare_python, write_preamble(tmp_path / "task.numa.sh", [str(WHERE)])], env)
    assert (ast.literal_eval(result.stdout)["cpus"], log_fields(result.stderr)["gpu_pci"]) == ([1], "0018:01:00.0")


def test_stated_node_for_a_gpu_without_one(job, tmp_path):
    (tmp_path / NUMA_NODE).write_text("-1\n")
    seen, _log = job("where:", env={**LAST, "NEMO_NUMA_NODES": f"{GPUS[3]}=1"})
    assert seen[""]["cpus"] == [1]


def test_ranks_that_each_see_one_gpu_get_disjoint_cores_and_nics(execute, tmp_path):
    enter = [*sandbox(tmp_path, nodes=1, gpus=GPUS[:2]), "--dev", "/dev"]
    enter += ["--bind", tmp_path / "dev/infiniband", "/dev/infiniband"]
    Sysfs(tmp_path).nic("mlx5_0", "0000:43:00.0", 0).nic("mlx5_1", "0000:44:00.0", 0)
    options = {"NEMO_NUMA_CPUS": "exclusive", "NEMO_NUMA_NIC_EXPORT": "ucx,nvshmem,nccl"}
    for task in (0, 1):
        env = {"SLURM_LOCALID": task, "FAKE_GPUS": fake_gpus([GPUS[task]]), "UCX_NET_DEVICES": "eth0,mlx5_9:1"}
        _label, report = ast.literal_eval(execute([*enter, *WRAPPED, "where:"], {**env, **options}).stdout)
        assert report["cpus"] == [task]
        assert report["exports"] == {
            "UCX_NET_DEVICES": f"mlx5_{task}:1,eth0",
            "NVSHMEM_HCA_LIST": f"mlx5_{task}:1",
            "NCCL_IB_HCA": "=mlx5_0:1,mlx5_1:1",
        }


def test_rank_outlives_the_loss_of_another_gpu(job):
    seen, log = job("where:", env={**torchrun_env(2, 4), "FAKE_GPUS": fake_gpus(GPUS, ["H100"] * 3 + ["unknown"])})
    assert (seen[""]["cpus"], warning_codes(log)) == ([1], ["gpu-lost"])


def test_without_following_a_lone_task_that_sees_gpus_on_both_nodes_gets_both(job):
    seen, log = job("where:", env={"SLURM_LOCALID": 0, "SLURM_STEP_TASKS_PER_NODE": "1(x8)", "NEMO_NUMA_FOLLOW": "off"})
    assert seen[""]["cpus"] == [0, 1] and "gpu-guessed" in warning_codes(log)


@pytest.mark.parametrize(
    ("env", "files", "code", "words"),
    [
        (torchrun_env(4, 5), {}, "too-many-ranks", ["more ranks than GPUs", "rank=4"]),
        ({**torchrun_env(2, 3), "CUDA_VISIBLE_DEVICES": "1,2"}, {}, "too-many-ranks", []),
        ({"NEMO_NUMA_FOLLOW": "off"}, {}, "no-local-rank", ["4 GPUs", "LOCAL_RANK"]),
        (LAST, {NUMA_NODE: "-1"}, "no-locality", [GPUS[3], "-1", "--numa-nodes"]),
        ({**LAST, "NEMO_NUMA_NODES": "0,0,1,3"}, {}, "bad-node", []),
        (LAST, {NUMA_NODE: "1x"}, "bad-sysfs", [NUMA_NODE, "garbled"]),
        (LAST, {NUMA_NODE: ""}, "bad-sysfs", []),
        (LAST, {NUMA_NODE: "99"}, "bad-sysfs", []),
        (LAST, {"sys/devices/system/node/node1/cpulist": "1-99999999999"}, "bad-sysfs", []),
        ({**LAST, "LD_LIBRARY_PATH": None}, {}, "no-driver", []),
        ({**LAST, "CUDA_VISIBLE_DEVICES": ""}, {}, "no-gpu", []),
        ({**LAST, "FAKE_GPUS": fake_gpus(GPUS, ["T4", "H100", "H100", "H100"])}, {}, "gpu-order-unknown", []),
    ],
)
def test_invalid_mapping_stops_the_rank(on_two_nodes, tmp_path, env, files, code, words):
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    assert_refused(on_two_nodes([*WRAPPED, "where:"], env), code, *words)


def test_sysfs_that_is_unreadable_stops_the_rank(on_two_nodes, tmp_path):
    (tmp_path / NUMA_NODE).unlink()
    (tmp_path / NUMA_NODE).symlink_to("/proc/self/mem")  # Not even root can read its start.
    assert_refused(on_two_nodes(WRAPPED, LAST), "bad-sysfs", NUMA_NODE, "cannot be read")


def test_cause_reaches_the_termination_log(on_two_nodes, tmp_path):
    log = tmp_path / "termination-log"
    log.touch()
    result = on_two_nodes(["--dev", "/dev", "--bind", log, "/dev/termination-log", *WRAPPED], torchrun_env(4, 5))
    assert_refused(result, "too-many-ranks")
    assert log.read_text() == result.stderr


def test_driver_that_hangs_stops_the_rank(on_two_nodes, standins):
    hangs = {"FAKE_NVML": "hang", "FAKE_SMI": "hang", "PATH": f"{standins.smi}:/usr/bin"}
    result = on_two_nodes([*WRAPPED, "where:"], {**LAST, **hangs, "NEMO_NUMA_DRIVER_TIMEOUT": 0.5})
    assert_refused(result, "driver-timeout", "pynvml timed out", "nvidia-smi timed out")


@pytest.mark.parametrize(("env", "method"), [(BATCH_SHELL, "spawn"), ({}, "forkserver")])
def test_workers_that_select_their_gpus(job, env, method):
    seen, log = job(f"workers:{method}:select:{{}}", "where:parent", env=env)
    assert cpus_in(seen) == {"parent": [0, 1], "0": [0], "3": [1]}
    assert statuses(log) == [("following", "unknown", "none"), ("bound", "unknown", "0"), ("bound", "unknown", "1")]
    assert warning_codes(log) == []


def test_script_that_starts_ranks_and_a_process_that_is_none(job):
    script = f"python {PROGRAM} where:tool; {as_rank(0, 'where:0')}; {as_rank(3, 'where:3')}"
    seen, log = job(script, command=[sys.executable, "-m", "nemo_numa.run", "--", "bash", "-c"], env=LONE_TASK)
    assert cpus_in(seen) == {"tool": [0, 1], "0": [0], "3": [1]}
    assert statuses(log) == [("following", "unknown", "none"), ("bound", "0", "0"), ("bound", "3", "1")]


def test_image_where_nothing_can_be_written(job, standins, tmp_path):
    preamble = write_preamble(tmp_path / "task.numa.sh", ["bash", "-c", as_rank(3, "where:3") + "; true"], python=False)
    read_only = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--remount-ro", "/dev"]
    env = {"PATH": f"{standins.bare_path}:{os.defpath}", "PYTHONPATH": None}
    seen, log = job(command=[*read_only, standins.bare_python, preamble], env=env)
    assert (cpus_in(seen), warning_codes(log)) == ({"3": [1]}, [])


def test_gpu_that_is_assigned_after_a_set_up_hook(job):
    steps = ["python:import nemo_numa; nemo_numa.follow()", "where:hook"]
    steps += ["python:os.environ['CUDA_VISIBLE_DEVICES'] = '2'", "select:0", "where:actor"]
    seen, log = job(*steps, command=[sys.executable, PROGRAM], env={"RAY_RAYLET_PID": 1})
    assert (cpus_in(seen), warning_codes(log)) == ({"hook": [0, 1], "actor": [1]}, [])


def test_bind_in_the_workers_of_a_lone_task(job):
    step = "workers:fork:python:import nemo_numa; nemo_numa.bind({})"
    seen, log = job(step, command=[sys.executable, PROGRAM], env=LONE_TASK)
    assert cpus_in(seen) == {"0": [0], "3": [1]}
    assert statuses(log) == [("bound", "unknown", "0"), ("bound", "unknown", "1")]


def test_widening_reaches_every_thread_that_we_placed(job):
    seen, log = job("use:1", "thread", "use:3", "where:")
    assert ([seen[""]["cpus"], *seen[""]["threads"]], warning_codes(log)) == ([[0, 1]] * 2, ["gpus-span-nodes"])


def test_threads_that_pin_themselves_beside_their_gpus_stay(job):
    seen, _log = job("pinned-thread:1", "pinned-thread:3", "where:")
    assert seen[""]["threads"] == [[0], [1]]


def test_following_outlives_a_patched_environment(job):
    patched = "python:from unittest import mock\nwith mock.patch.dict(os.environ): take('select:1')"
    assert job(patched, "select:3", "where:")[0][""]["cpus"] == [1]
