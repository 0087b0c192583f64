"""What memory=auto and memory=host mean on each kind of host, and how each source tells the kind."""

import json
import re
from dataclasses import replace

import pytest

from nemo_numa._captures.capture_write import capture_text
from nemo_numa._captures.reader import read_topology
from nemo_numa._rank.idsets import parse_list
from nemo_numa._rank.machine import Limits, Node
from tests.captures.samples import HWLOC
from tests.rank.plan.models import codes_of, gpu, machine, memory_of, plan, plan_file, refusal
from tests.support.machines import GIB, Sysfs

PREFERRED, HOST = ["preferred-many:0", "preferred-many:1"], ["bind:0-1"] * 2
LESS_LOCAL = ["memory-less-local"]


def with_node_2(model="H100", size=96 * GIB, **fields):
    """A host whose node 2 has no CPUs."""
    gpus = (replace(gpu(1, 0), model=model), replace(gpu(2, 1), model=model))
    host = machine(gpus=gpus, **fields)
    host.nodes[2] = Node(frozenset(), size)
    return host


HOSTS = {
    "plain": (machine([0, 1]), PREFERRED, HOST),
    "CXL memory": (with_node_2(), PREFERRED, ["bind:0-2"] * 2),
    "an empty node": (with_node_2(size=0), PREFERRED, HOST),
    "CXL outside the cpuset": (with_node_2(limits=Limits(memory_nodes=parse_list("0-1"))), PREFERRED, HOST),
    "GPU memory, by the driver": (with_node_2(reports_gpu_memory=True), HOST, HOST),
    "GH200": (with_node_2("NVIDIA GH200 480GB"), HOST, HOST),
    "GB200": (with_node_2("NVIDIA GB200"), HOST, HOST),
    "B200 with CXL": (with_node_2("NVIDIA B200"), PREFERRED, ["bind:0-2"] * 2),
    "GB200 whose driver keeps its memory": (
        replace(with_node_2("NVIDIA GB200"), nodes=machine().nodes),
        PREFERRED,
        HOST,
    ),
    "an old kernel": (machine([0, 1], has_preferred_many=False), HOST, HOST),
    "an old kernel with CXL": (with_node_2(has_preferred_many=False), ["bind:0-2"] * 2, ["bind:0-2"] * 2),
}


@pytest.mark.parametrize(("host", "under_auto", "under_host"), HOSTS.values(), ids=HOSTS)
def test_auto_and_host(host, under_auto, under_host, tmp_path):
    (tmp_path / "host.json").write_text(capture_text(host))
    for result in (plan(host), plan_file(tmp_path / "host.json")):
        assert (memory_of(result), codes_of(result)) == (under_auto, LESS_LOCAL * (under_auto != PREFERRED))
    stated = plan(host, memory="host")
    assert (memory_of(stated), codes_of(stated)) == (under_host, [])
    strict = plan(host, memory="bind")
    assert (memory_of(strict), codes_of(strict)) == (["bind:0", "bind:1"], [])


def test_one_node_is_never_less_local():
    result = plan(machine([0], nodes=1, has_preferred_many=False))
    assert (memory_of(result), codes_of(result)) == (["bind:0"], [])


def assert_auto_gives(expected, source, tmp_path):
    """Both for the source, and for a capture of it."""
    (tmp_path / "capture.json").write_text(capture_text(read_topology(str(source)).machine))
    for result in (plan_file(source), plan_file(tmp_path / "capture.json")):
        assert sorted(memory_of(result)) == expected
        assert ("memory-less-local" in codes_of(result)) == (expected != PREFERRED)


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("/proc/driver/nvidia/gpus/0000:18:00.0/numa_status", "Node: 2\nStatus: online", HOST),
        ("/proc/driver/nvidia/gpus/0000:18:00.0/numa_status", "Node: -1\nStatus: disabled", PREFERRED),
        ("/proc/version", "Linux version 5.10.0-33-amd64 (gcc 10.2.1) #1 SMP", ["bind:0-2"] * 2),
        ("/proc/version", "Linux version 5.15.0-1063-aws (gcc 11.4.0) #69 SMP", PREFERRED),
    ],
)
def test_a_copy_of_sysfs(path, text, expected, tmp_path):
    sysfs = Sysfs(tmp_path / "copy").sockets().node(2).gpu("0000:18:00.0", 0).gpu("0000:98:00.0", 1)
    sysfs.write(path, text)
    assert_auto_gives(expected, sysfs.root, tmp_path)


@pytest.mark.parametrize(("release", "policy"), [("5.14.21", "bind"), ("5.15.0", "preferred-many")])
def test_hwloc_names_the_kernel(release, policy, tmp_path):
    start, machine_object = HWLOC.read_text().split('<object type="Machine"')
    info = f'><info name="OSRelease" value="{release}"/>'
    (tmp_path / "host.xml").write_text(f'{start}<object type="Machine"{machine_object.replace(">", info, 1)}')
    assert {rank.memory_policy for rank in plan_file(tmp_path / "host.xml").ranks} == {policy}


@pytest.mark.parametrize(("subtype", "expected"), [("GPUMemory", HOST), ("CXL-DRAM", PREFERRED)])
def test_hwloc_names_gpu_memory(subtype, expected, tmp_path):
    node = f'<object type="NUMANode" os_index="9" subtype="{subtype}" cpuset="0x1" local_memory="1024"/>'
    text = HWLOC.read_text().replace('<object type="Package"', f'{node}<object type="Package"', 1)
    (tmp_path / "host.xml").write_text(re.sub(r'allowed_nodeset="\w+"', 'allowed_nodeset="0x203"', text))
    assert_auto_gives(expected, tmp_path / "host.xml", tmp_path)


@pytest.mark.parametrize(("gpu_nodes", "expected"), [((2, 10), HOST), (("N/A", "N/A"), PREFERRED)])
def test_nvidia_smi_names_gpu_memory(gpu_nodes, expected, tmp_path):
    rows = [
        "\tGPU0\tGPU1\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID",
        "GPU0\tX\tNV18\t0-71\t0\t{}",
        "GPU1\tNV18\tX\t72-143\t1\t{}",
    ]
    (tmp_path / "topo.txt").write_text("\n".join(rows).format(*gpu_nodes))
    assert memory_of(plan_file(tmp_path / "topo.txt")) == expected


def test_a_capture_names_only_the_unusual():
    unusual = json.loads(capture_text(with_node_2(reports_gpu_memory=True, has_preferred_many=False)))
    assert (unusual["gpu_memory_nodes"], unusual["preferred_many"]) == (True, False)
    assert {"gpu_memory_nodes", "preferred_many"}.isdisjoint(json.loads(capture_text(machine())))


@pytest.mark.parametrize(
    ("allowed", "memory_nodes", "size", "visible", "missing"),
    [
        pytest.param("0-3", (2, 3), GIB, None, None, id="all allowed"),
        pytest.param("0-2", (2, 3), GIB, None, "3", id="one GPU's is left out"),
        pytest.param("0-2", (2, 3), GIB, (0,), None, id="only another job's GPU is left out"),
        pytest.param("0-1", (None, None), GIB, None, "2-3", id="only the model tells"),
        pytest.param("0-1", (None, None), 0, None, None, id="the driver keeps the memory"),
    ],
)
def test_a_cpuset_without_a_gpus_memory(allowed, memory_nodes, size, visible, missing, tmp_path):
    host = with_node_2("NVIDIA GB200", size, limits=Limits(memory_nodes=parse_list(allowed)), visible=visible)
    host.nodes[3] = host.nodes[2]
    host.gpus = tuple(replace(each, memory_node=node) for each, node in zip(host.gpus, memory_nodes, strict=True))
    (tmp_path / "host.json").write_text(capture_text(host))
    assert ("gpu-memory-forbidden" in codes_of(plan_file(tmp_path / "host.json", on_error="warn"))) == bool(missing)
    if missing:
        error = refusal(plan_file, tmp_path / "host.json")
        assert (error.code, error.exit_code) == ("gpu-memory-forbidden", 1) and f"node {missing}," in error.cause
