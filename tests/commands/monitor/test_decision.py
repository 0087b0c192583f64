"""What the agent decides, with the real planner. CPUs 0-7 are beside GPU 0, and CPUs 8-15 beside GPU 1."""

import functools
import re

import pytest

from nemo_numa._captures.reader import read_topology
from nemo_numa._commands.audit.owners import Owner
from nemo_numa._commands.monitor.agent.decision import ProcessFacts, decide
from nemo_numa._commands.monitor.agent.host_cpus import HostCpus
from nemo_numa._commands.monitor.agent.slurm_jobs import held_cpus, slurms_cpu_order
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.idsets import format_list, parse_list
from tests.support.machines import Sysfs

GPUS = ("0000:18:00.0", "0000:98:00.0", "0000:c8:00.0")


@pytest.fixture(scope="module")
def cpus(tmp_path_factory):
    sysfs = Sysfs(tmp_path_factory.mktemp("host")).sockets(cores=8, threads=1)
    sysfs.gpu(GPUS[0], 0).gpu(GPUS[1], 1).gpu(GPUS[2], -1)
    return HostCpus(Tree(str(sysfs.root)))


CASES = {
    "free": ({}, "bound 0-7"),
    "a cpuset on both nodes": ({"cpuset": "2-13"}, "bound 2-7"),
    "a cpuset beside the GPU": ({"cpuset": "0-3"}, "bound"),
    "a cpuset far from the GPU": ({"cpuset": "8-11"}, "no_local_cpus"),
    "a small job with one near CPU": ({"cpuset": "7-11"}, "no_local_cpus"),
    "a small job of one rank on both nodes": ({"cpuset": "4-11"}, "no_local_cpus"),
    "the same job with a rank on each node": ({"cpuset": "4-11", "siblings": GPUS[1:2]}, "bound 4-7"),
    "GPUs on both nodes": ({"gpus": GPUS[:2]}, "bound"),
    "a GPU with no node": ({"gpus": GPUS[2:]}, "no_local_cpus"),
    "taskset over both nodes": ({"mask": "2-11"}, "bound 2-7"),
    "taskset beside the GPU": ({"mask": "0-1"}, "self_placed"),
    "taskset far from the GPU": ({"mask": "8-9", "cpuset": "0-11"}, "self_placed"),
    "taskset within Slurm's mask": ({"mask": "8-9", "slurms_mask": "8-11", "job_cpus": "0-15"}, "self_placed"),
    "Slurm's mask is near": ({"mask": "0-3", "slurms_mask": "0-3", "job_cpus": "0-15"}, "bound"),
    "Slurm's mask is far": ({"mask": "8-11", "slurms_mask": "8-11", "job_cpus": "2-15"}, "bound 2-7"),
    "Slurm's mask is on both nodes": ({"mask": "7-10", "slurms_mask": "7-10", "job_cpus": "0-15"}, "bound 0-7"),
    "a move would shrink it": ({"mask": "8-15", "slurms_mask": "8-15", "job_cpus": "4-15"}, "no_local_cpus"),
    "the job's CPUs are unknown": ({"mask": "8-11", "slurms_mask": "8-11"}, "no_local_cpus"),
    "the job's CPUs miss its mask": ({"mask": "8-11", "slurms_mask": "8-11", "job_cpus": "0-7"}, "no_local_cpus"),
    "a batch shell on the far node": ({"mask": "8-11", "job_cpus": "8-11"}, "no_local_cpus"),
    "memory bound to the far node": ({"cpus_by_its_memory": "8-15"}, "self_placed"),
    "memory interleaved": ({"cpus_by_its_memory": "0-15"}, "bound 0-7"),
    "released": ({"was_released": True}, "released"),
    "bound from inside": ({"has_record": True, "was_released": True}, "self_placed"),
    "opted out": ({"has_opted_out": True, "has_record": True}, "opted_out"),
    "out of scope": ({"is_in_scope": False, "has_opted_out": True}, "out_of_scope"),
}


@pytest.mark.parametrize(("given", "expected"), CASES.values(), ids=CASES)
def test_decide(cpus, given, expected):
    given = {name: parse_list(value) if isinstance(value, str) else value for name, value in given.items()}
    cpuset = given.pop("cpuset", cpus.online)
    mask, gpus, was_released = given.pop("mask", cpuset), given.pop("gpus", GPUS[:1]), given.pop("was_released", False)
    plan = functools.partial(cpus.plan, gpus, given.pop("siblings", ()))
    facts = ProcessFacts(gpus, Owner(), **given)
    ruling = decide(facts, mask=mask, cpuset=cpuset, near=cpus.beside(gpus), plan=plan, was_released=was_released)
    assert f"{ruling.decision} {format_list(ruling.cpus or ())}".strip() == expected


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ("     Nodes=n1 CPU_IDs=2-5 Mem=0 GRES=", {1, 5, 2, 6}),
        ("     Nodes=n[1-2] CPU_IDs=0-7 Mem=0\n     Nodes=n3 CPU_IDs=0-1 Mem=0", {0, 4}),
        ("JobName=x\n     Nodes=n1 CPU_IDs=0-7 \n     Nodes=n1 CPU_IDs=0-1 Mem=0", {0, 4}),
        ("JobName=x CPU_IDs=junk\n     Nodes=n1 CPU_IDs=0-1 Mem=0", None),
        ("     Nodes=n1 CPU_IDs=0-15 Mem=0", None),
        ("JobId=7 JobName=pending", None),
    ],
    ids=["one node", "several nodes", "a forged line", "a garbled line", "more than the host has", "no CPUs"],
)
def test_a_jobs_cpus_by_scontrol(description, expected):
    assert held_cpus(description, [0, 4, 1, 5, 2, 6, 3, 7]) == expected


def test_slurms_cpu_ids_follow_hwlocs_order_on_real_hosts(shared_data):
    captures = sorted(shared_data.glob("hwloc/*.xml"))
    assert captures
    for capture in captures:
        in_hwlocs_order = re.findall(r'<object type="PU" os_index="(\d+)"', capture.read_text())
        assert slurms_cpu_order(read_topology(str(capture)).machine) == list(map(int, in_hwlocs_order)), capture.name
