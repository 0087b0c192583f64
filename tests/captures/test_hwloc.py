"""hwloc XML of each version."""

import re
import subprocess

import pytest

from nemo_numa._captures.reader import read_topology
from tests.captures.samples import HWLOC, edited, saved
from tests.rank.plan.models import cpus_of, distances_of, memory_of, nics_of, nodes_of, plan_file, refusal
from tests.support.paths import require_program

TEXT = HWLOC.read_text()
NODE_0 = '<object type="NUMANode" os_index="0"'


def lstopo(folder, *arguments):
    command = [require_program("lstopo-no-graphics"), "-i", HWLOC, "--of", "xml", *arguments, "-"]
    return saved(folder, subprocess.run(command, capture_output=True, check=True).stdout)


FORMS = {
    "2": lambda folder: HWLOC,
    "1": lambda folder: lstopo(folder, "--export-xml-flags", "1"),
    "3": lambda folder: edited(
        folder, HWLOC, ('"2.0"', '"3.0"'), ('osdev_type="3"', 'osdev_type="48"'), ('osdev_type="5"', 'osdev_type="12"')
    ),
    "UTF-16": lambda folder: saved(folder, TEXT.encode("utf-16")),
    "pasted": lambda folder: saved(folder, f"$ lstopo --of xml\r\n```\r\n  {TEXT}```\r\n$ "),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_plan_in_cuda_order(tmp_path, form):
    result = plan_file(FORMS[form](tmp_path))
    assert [rank.gpu_pci for rank in result.ranks] == ["0000:80:01.0", "0000:13:00.0"]
    assert (nodes_of(result), cpus_of(result)) == ([1, 0], ["2-3,6-7", "0-1,4-5"])
    assert (nics_of(result), distances_of(result)) == (["mlx5_3", "mlx5_1"], ["PHB", "PIX"])
    assert "PCI link is 31.5 Gb/s" in result.rejected_ports["mlx5_0:1"]
    assert "DOWN" in result.rejected_ports["mlx5_2:1"]
    machine = result.machine
    assert (machine.cores, machine.distance(0, 1)) == (({0, 4}, {1, 5}, {2, 6}, {3, 7}), 21)
    assert machine.caches == machine.sockets == ({0, 1, 4, 5}, {2, 3, 6, 7})


def test_gpus_go_by_address_unless_all_have_a_number(tmp_path):
    assert nodes_of(plan_file(edited(tmp_path, HWLOC, ('"cuda1"', '"card1"')))) == [0, 1]


def test_amd_gpus_go_by_rsmi_number(tmp_path):
    path = edited(tmp_path, HWLOC, ("0302 [10de:2330]", "0380 [1002:7408]"), ('"cuda', '"rsmi'))
    assert nodes_of(plan_file(path)) == [1, 0]


def partitioned(folder, name, strays=False):
    """Two AMD GPUs with three partitions each. The GPU on node 1 has the first numbers."""

    def os_device(number):
        return f'<object type="OSDev" name="{name}{number}" osdev_type="1"/>'

    packages = ""
    for node, first in ((0, 3), (1, 0)):
        others = os_device(first + 1) + os_device(first + 2)
        inside, outside = ("", others) if strays else (others, "")
        packages += f"""<object type="Package" cpuset="{1 << node:#x}">
            <object type="NUMANode" os_index="{node}" cpuset="{1 << node:#x}"/>
            <object type="PCIDev" pci_busid="000{node}:02:00.0" pci_type="1200 [1002:74a0]">
            {os_device(first)}{inside}</object>{outside}</object>"""
    return saved(folder, f'<topology version="2.0"><object type="Machine" cpuset="0x3">{packages}</object></topology>')


@pytest.mark.parametrize(("name", "strays"), [("rsmi", False), ("rsmi", True), ("opencl0d", False)])
def test_each_partition_of_an_amd_gpu_is_a_gpu(tmp_path, name, strays):
    result = plan_file(partitioned(tmp_path, name, strays))
    assert (nodes_of(result), result.ranks[4].gpu_pci) == ([1, 1, 1, 0, 0, 0], "0000:02:00.1")


@pytest.mark.parametrize(
    ("subtype", "host_memory"), [("", "bind:0-2"), ('subtype="HBM"', "bind:0-2"), ('subtype="GPUMemory"', "bind:0-1")]
)
@pytest.mark.parametrize("cpus", ["0x00000033", "0x000000ff"])
def test_a_node_that_is_only_near_cpus_does_not_get_them(tmp_path, subtype, host_memory, cpus):
    extra = f'<object type="NUMANode" {subtype} os_index="2" cpuset="{cpus}" local_memory="1073741824"/>'
    allowed = ('allowed_nodeset="0x00000003"', 'allowed_nodeset="0x00000007"')  # CUDA needs a GPU's memory node.
    result = plan_file(edited(tmp_path, HWLOC, (NODE_0, extra + NODE_0), allowed), memory="host")
    assert (nodes_of(result), memory_of(result)) == ([1, 0], [host_memory] * 2)


@pytest.mark.parametrize("memory_too", [False, True])
def test_a_file_from_inside_a_cgroup_never_moves_a_gpu_to_the_allowed_node(tmp_path, memory_too):
    text = re.sub(r' cpuset="0x000000(cc|44|88|04|08|40|80)"', ' cpuset="0x0"', TEXT)
    text = re.sub(r'( |allowed_)cpuset="0x000000ff"', r'\1cpuset="0x00000033"', text)
    if memory_too:
        text = re.sub(r'<object type="NUMANode" os_index="1".*', "", text)
    error = refusal(plan_file, saved(tmp_path, text))
    assert (error.code, "node 1" in error.cause, "--allowed-cpus" in error.remedy) == ("cpuset-misses-node", True, True)
    assert nodes_of(plan_file(saved(tmp_path, text), allowed_cpus="0-7")) == [1, 0]


def test_without_os_devices_nics_are_known_by_address(tmp_path):
    result = plan_file(lstopo(tmp_path, "--filter", "osdev:none"))
    assert result.as_json()["ranks"][0]["nics"] == [{"name": None, "port": 1, "pci": "0000:15:00.0", "distance": "PIX"}]


def test_without_io_only_stated_nodes_can_be_planned(tmp_path):
    path = lstopo(tmp_path, "--no-io")
    error = refusal(plan_file, path)
    assert (error.exit_code, "lacks the PCI devices" in error.cause) == (2, True)
    assert cpus_of(plan_file(path, numa_nodes="0,0,1", cpus="exclusive")) == ["0,4", "1,5", "2-3,6-7"]


def test_version_1_without_numa_has_one_node(tmp_path):
    text = '<topology><object type="Machine" cpuset="0x0000000f" online_cpuset="0x00000007"/></topology>'
    assert read_topology(str(saved(tmp_path, text))).machine.nodes[0].cpus == {0, 1, 2}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"2.0"', '"4.0"', "versions 1 to 3"),
        ('"0000:80:01.0"', '"0000:13:00.0"', "more than once"),
        ('"0000:80:01.0"', '"somewhere"', "not a PCI address"),
        ('"NUMANode" os_index="1"', '"NUMANode" os_index="0"', "more than once"),
        ('cpuset="0x000000cc"', 'cpuset="0xzz"', "hexadecimal mask"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, old, new, words):
    error = refusal(plan_file, edited(tmp_path, HWLOC, (old, new)))
    assert (error.exit_code, words in error.cause) == (2, True), error.cause
