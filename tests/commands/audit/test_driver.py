"""The driver's list of processes under MIG, under MPS and in a container. Audit finds the holders, or says why not."""

import os
import re
import shutil

import pytest

from nemo_numa._commands.audit.driver import list_gpu_processes
from nemo_numa._rank.host.tree import Tree
from tests.commands.audit.small_host import CPUS, GPUS, NEMO_NUMA, until
from tests.support.docs import examples
from tests.support.machines import KFD, Sysfs
from tests.support.standins import fake_gpus, torchrun_env

pytestmark = [pytest.mark.slow, pytest.mark.skipif(len(CPUS) < 2, reason="drift needs a second CPU")]

needs_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can start another user's process")
POWERLESS = ["setpriv", "--bounding-set=-all"]


def found(result):
    return {rank["pid"]: rank["gpus"] for rank in result["ranks"]}


def gaps(result):
    return [warning["message"] for warning in result["warnings"] if warning["code"] == "gpu-holders-unknown"]


def test_a_process_on_a_mig_instance_is_found(host):
    pid = host.rank("hold=1")
    result = host.audit(env={"FAKE_GPUS": fake_gpus(GPUS) + ",MIG-1"})
    assert (found(result), gaps(result)) == ({pid: GPUS[1:]}, [])


@pytest.mark.parametrize(
    ("second_gpu", "words"),
    [("H100,MIG-denied", "MIG instance 1 of GPU 1"), ("lost", "GPU is lost"), ("denied", "Insufficient Permissions")],
)
def test_a_gpu_that_gives_no_list_is_named_and_hides_no_other(host, second_gpu, words):
    pid = host.rank("hold=0")
    result = host.audit(env={"FAKE_GPUS": fake_gpus(GPUS, ["H100", second_gpu])})
    [gap] = gaps(result)
    assert found(result) == {pid: GPUS[:1]} and "GPU 1" in gap and words in gap


def test_the_clients_of_mps_are_ranks_and_its_server_is_none(host):
    server = shutil.copy(shutil.which("sleep"), host.folder / "nvidia-cuda-mps-server")
    server_pid, *_ = host.start(["sh", "-c", f'exec "{server}" 600 3>dev/nvidiactl'])
    until(lambda: host.shell(f"cat /proc/{server_pid}/comm") == "nvidia-cuda-mps")
    host.holders.write_text(f"{server_pid} 0\n{server_pid} 1\n")
    clients = [host.rank("hold=1:2000:mps", node=node) for node in (1, 0)]

    result = host.audit()
    assert (found(result), gaps(result)) == (dict.fromkeys(clients, GPUS[1:]), [])
    assert [rank["verdict"] for rank in result["ranks"]] == ["ok", "drift"]

    result = host.audit(env={"FAKE_GPUS": fake_gpus(GPUS, ["H100", "P100"])})
    [gap] = gaps(result)
    assert not found(result) and "GPU 1 has an MPS server" in gap


def test_a_listed_process_that_has_ended_hides_no_other(host):
    ended, running = host.rank("hold=0"), host.rank("hold=1")
    host.stop(ended)
    result = host.audit()
    assert (found(result), gaps(result)) == ({running: GPUS[1:]}, [])


@pytest.mark.parametrize("pid", [1, 30_000], ids=["another process here", "no process here"])
def test_pids_that_may_be_the_hosts_are_not_believed(host, pid):
    host.holders.write_text(f"{pid} 0\n")
    result = host.audit()
    [gap] = gaps(result)
    assert not found(result) and "may be the host's" in gap


@needs_root
def test_another_users_process_is_judged_by_its_gpu_and_its_mask(host):
    pid, *_ = host.start(["taskset", "-c", CPUS[0], "setpriv", "--reuid=65534", "sleep", "600"])
    until(lambda: host.shell(f"cat /proc/{pid}/comm") == "sleep")
    host.holders.write_text(f"{pid} 1\n")
    [rank] = host.audit(before=POWERLESS)["ranks"]
    assert (rank["pid"], rank["numa"], rank["owner"]["user"]) == (pid, 1, "nobody")
    assert [finding["code"] for finding in rank["findings"]] == ["rank-outside", "memory-unknown"]

    hiding = ["unshare", "--mount", "sh", "-c", 'mount -t proc -o hidepid=2,gid=1 proc /proc && exec "$@"', "-"]
    result = host.audit(before=[*hiding, *POWERLESS])
    assert not found(result) and f"lists PID {pid}, which /proc hides" in result["warnings"][0]["message"]


def test_amds_driver_lists_the_gpus_with_queues_and_their_memory(tmp_path):
    sysfs = Sysfs(tmp_path).sockets().kfd_cpus().amd_gpu(GPUS[1], 1).amd_gpu(GPUS[0], 0)
    (tmp_path / "proc/self/ns").mkdir(parents=True)
    (tmp_path / "proc/self/ns/pid").symlink_to("pid:[4026531836]")
    for name, value in {"vram_1002": 0, "vram_1003": 5 << 30, "queues/0/gpuid": 1003}.items():
        sysfs.write(f"{KFD}/proc/77/{name}", value)
    listing = list_gpu_processes(Tree(str(tmp_path)), 5)
    assert [(gpu.index, gpu.address, gpu.processes) for gpu in listing.gpus] == [
        (0, GPUS[1], {}),
        (1, GPUS[0], {77: 5 << 30}),
    ]


def test_the_page_shows_the_real_output(host):
    for local_rank in (0, 1):
        host.rank(f"hold={local_rank}:9000", node=0, env=torchrun_env(local_rank, 2))
    printed = host.run([*NEMO_NUMA, "audit", "--min-local=0"]).stdout
    [shown] = examples("training/checking.md#audit-a-running-job", "text")
    assert re.sub(r"[\d ]+", "", printed) == re.sub(r"[\d ]+", "", shown), printed
