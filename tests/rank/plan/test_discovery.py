"""Reading a host: sizes, damaged files, and the order of its GPUs."""

import os

import pytest

from nemo_numa._rank.discovery import discover
from nemo_numa._rank.gpus import nvml
from nemo_numa._rank.host import cgroup
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.machine import Gpu, Limits, Location
from nemo_numa._rank.pci import normalize_address
from tests.rank.plan.models import plan_file, refusal, settings
from tests.support.machines import GIB, Sysfs


@pytest.fixture
def host(tmp_path):
    return Sysfs(tmp_path).sockets(2).gpu("0000:18:00.0", 0).gpu("0000:98:00.0", 1)


def discovered(host, environ=None, **options):
    return discover(settings(**options), environ or {}, Tree(str(host.root)))


def test_a_nodes_size_is_in_bytes(host):
    assert discovered(host, numa_nodes="0").nodes[1].memory == 64 * GIB


def test_node_without_a_list_of_cpus_is_refused(host):
    (host.root / "sys/devices/system/node/node1/cpulist").unlink()
    assert refusal(discovered, host, numa_nodes="0").code == "bad-sysfs"


def test_port_whose_state_cannot_be_read_is_not_used(host):
    host.nic("mlx5_0", "0000:19:00.0", 0)
    (host.root / "sys/class/infiniband/mlx5_0/ports/1/state").unlink()
    assert plan_file(host.root).rejected_ports == {"mlx5_0:1": "its state is UNREADABLE"}


def test_named_port_on_a_host_without_ports_is_refused(host):
    assert refusal(plan_file, host.root, nic="mlx5_0,mlx5_1").code == "unknown-nic"


def test_two_models_are_enough_to_put_the_order_in_doubt(host, monkeypatch):
    gpus = [Gpu(Location("0000:18:00.0"), "T4"), Gpu(Location("0000:98:00.0"), "H100")]
    monkeypatch.setattr(nvml, "query_gpus", lambda timeout: gpus)
    assert not discovered(host).order_known
    assert discovered(host, {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}).order_known
    assert discovered(host, {"CUDA_VISIBLE_DEVICES": "1,2,0"}).visible == (1,)  # There is no GPU 2.


def test_slurm_job_without_cgroups_has_only_its_tasks_cpus(host, monkeypatch):
    monkeypatch.setattr(cgroup, "read_limits", lambda tree, online: Limits(frozenset({0}), online))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0})
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_CPUS_PER_NODE": "2", "SLURM_CPU_BIND_LIST": "0x1,0x10"}
    assert discovered(host, job, numa_nodes="0").limits.cpuset == {0, 4}


@pytest.mark.parametrize("text", ["0:0:18:00.0", "0000:1_8:00.0", "0000:18:20.0", "0000:100:00.0", "0000:18:00.8"])
def test_what_is_no_pci_address(text):
    with pytest.raises(ValueError, match="not a PCI address"):
        normalize_address(text)
