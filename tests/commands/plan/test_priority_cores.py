"""cpus=priority and helper_cpus, on made-up hosts. No host with priority cores has been at hand."""

import json

import pytest

from nemo_numa._captures.capture_write import capture_text
from nemo_numa._captures.reader import read_topology
from nemo_numa._commands.plan.picture import draw
from nemo_numa._rank.host.priority import read_priority_cores
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.idsets import format_list, parse_list
from nemo_numa._rank.machine import PriorityCores
from tests.rank.plan.models import codes_of, cpus_of, cpuset, machine, plan
from tests.support.in_process import command
from tests.support.machines import Sysfs

# Two sockets of 64 cores, as in a DGX B300.
PAIRS = frozenset(cpu for cpu in range(256) if cpu % 16 < 2)


def xeon(**fields):
    return machine([0] * 4 + [1] * 4, cores=64, priority=PriorityCores(PAIRS, "a table"), **fields)


def helpers_of(result):
    return [format_list(rank.helper_cpus) for rank in result.ranks]


def write_host(folder, model, speeds):
    host = Sysfs(folder)
    host.write("/proc/cpuinfo", f"processor\t: 0\nmodel name\t: {model}\nstepping\t: 1")
    for cpu, speed in enumerate(speeds):
        if speed:
            host.write(f"/sys/devices/system/cpu/cpu{cpu}/acpi_cppc/highest_perf", speed)
    return host


@pytest.mark.parametrize(
    ("model", "speeds", "cpus", "source"),
    [
        ("Intel(R) Xeon(R) 6776P", [46] * 36, "0-1,16-17,32-33", "the table for Xeon 6776P"),
        ("Intel(R) Xeon(R) 6962P", [44] * 36, "0-1,18-19", "the table for Xeon 6962P"),
        ("Intel(R) Xeon(R) 6776P", [46] * 4 + [39] * 32, "0-3", "the CPUs' highest_perf"),
        ("A model that no table has", [39] * 8 + [46] * 2, "8-9", "the CPUs' highest_perf"),
        ("Intel(R) Xeon(R) 6776P", [39] * 36, None, None),
        ("Intel(R) Xeon(R) 6776P", [None] * 36, None, None),
        ("Intel(R) Xeon(R) 6767P", [46] * 36, None, None),
        ("Most cores are the faster ones", [46] * 8 + [39] * 2, None, None),
        ("AMD EPYC 9654", [216, 211, 206, 201, 166, 166, 166, 166], None, None),
        ("Some CPUs don't say", [46, 39, 39, None], None, None),
    ],
)
def test_finding_them(tmp_path, model, speeds, cpus, source):
    write_host(tmp_path, model, speeds)
    found = read_priority_cores(Tree(str(tmp_path)), frozenset(range(len(speeds))))
    assert found == (cpus and PriorityCores(parse_list(cpus), source))


def test_eight_ranks_get_megatron_bridges_two_cores_each_and_their_helpers_the_other_cores():
    result = plan(xeon(), cpus="priority")
    assert cpus_of(result) == [f"{first}-{first + 1},{first + 128}-{first + 129}" for first in range(0, 128, 16)]
    nodes = [result.machine.nodes[number].cpus for number in [0] * 4 + [1] * 4]
    assert ([rank.helper_cpus for rank in result.ranks], codes_of(result)) == ([cpus - PAIRS for cpus in nodes], [])


def test_host_without_them_means_node_with_one_warning():
    result = plan(machine(), cpus="priority")
    assert (cpus_of(result), helpers_of(result)) == (cpus_of(plan(machine())), [""] * 4)
    assert [warning.code for warning in result.warnings] == ["no-priority-cores"]


def test_job_with_too_few_of_them_gets_its_cpus_of_the_node_and_is_not_refused():
    result = plan(xeon(limits=cpuset("1-15,64-127")), cpus="priority")
    assert cpus_of(result) == ["1-15"] * 4 + ["64-65", "80-81", "96-97", "112-113"]
    assert "no-priority-cores" in codes_of(result)


@pytest.mark.parametrize(
    ("options", "helpers"),
    [
        ({"cpus": "exclusive"}, ["", ""]),
        ({"cpus": "exclusive", "helper_cpus": "node"}, ["2-3,10-11", "0-1,8-9"]),
        ({"cpus": "0/1/4/5", "helper_cpus": "node"}, ["2-3,8-11"] * 2),
        ({"cpus": "node", "helper_cpus": "node"}, ["", ""]),
        ({"cpus": "none", "helper_cpus": "node"}, ["", ""]),
        ({"cpus": "priority", "helper_cpus": "rank"}, ["", ""]),
    ],
)
def test_helpers_cpus(options, helpers):
    host = machine(priority=PriorityCores(parse_list("0-1,4-5"), "a table"))
    assert helpers_of(plan(host, **options))[:2] == helpers


def test_helpers_never_leave_the_jobs_cpus():
    result = plan(machine(limits=cpuset("0-2,4-7")), cpus="0/1/4/5", helper_cpus="node")
    assert helpers_of(result) == ["2", "2", "6-7", "6-7"]


@pytest.mark.parametrize(
    ("cpus", "is_told"), [("node", True), ("exclusive", True), ("priority", False), ("0/1/16/17/64/65/80/81", False)]
)
def test_plan_says_when_the_job_does_not_use_them(cpus, is_told):
    assert ("priority-cores-unused" in codes_of(plan(xeon(), cpus=cpus))) == is_told


def test_they_reach_the_table_the_json_the_picture_and_a_capture(tmp_path):
    host = write_host(tmp_path / "host", "Intel(R) Xeon(R) 6776P", [46] * 32).sockets(1, cores=32, threads=1)
    host.gpu("0000:18:00.0", 0).gpu("0000:28:00.0", 0)
    copied = read_topology(str(host.root)).machine
    (tmp_path / "host.json").write_text(capture_text(copied))
    words = ["plan", "--topology", tmp_path / "host.json", "--cpus", "priority"]

    result = command(*words, "--json").json
    assert [(rank["cpus"], rank["helper_cpus"]) for rank in result["ranks"]] == [
        ("0-1", "2-15,18-31"),
        ("16-17", "2-15,18-31"),
    ]
    assert result["priority_cores"] == {"cpus": "0-1,16-17", "source": "the table for Xeon 6776P"}
    assert json.loads((tmp_path / "host.json").read_text())["priority_cores"] == result["priority_cores"]
    for shown in (command(*words).stdout, draw(plan(copied, cpus="priority"))):
        assert "2-15,18-31" in shown and "from the table for Xeon 6776P" in shown
