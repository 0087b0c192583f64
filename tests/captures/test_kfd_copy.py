"""A copy of the KFD topology alone."""

import json
import shutil

import pytest

from tests.captures.samples import packed, saved
from tests.rank.plan.models import codes_of, cpus_of, memory_of, nodes_of, plan_file, refusal
from tests.support.cli import nemo_numa
from tests.support.machines import KFD, Sysfs

NODES = f"{KFD[1:]}/topology/nodes"


@pytest.fixture
def root(tmp_path):
    """It has no NUMA nodes or CPUs."""
    return Sysfs(tmp_path / "host").kfd_cpus().amd_gpu("0000:83:00.0", 1, 8).amd_gpu("0000:03:00.0", 0).root


def test_mi210(shared_data):
    result = nemo_numa("plan", "--topology", shared_data / "kfd/mi210.tar.gz", "--json")
    answer = json.loads(result.stdout)
    assert (answer["source"], answer["warnings"]) == ("kfd", [])
    assert " ".join(rank["gpu_pci"][5:7] for rank in answer["ranks"]) == "63 43 03 26 e3 c3 83 a3"
    assert [rank["numa"] for rank in answer["ranks"]] == [0, 0, 0, 0, 1, 1, 1, 1]


def test_mi300_cpx(shared_data):
    result = plan_file(shared_data / "kfd/mi300-cpx.tar.gz")
    packages = {"05": 0, "27": 0, "47": 0, "65": 0, "85": 1, "a7": 1, "c7": 1, "e5": 1}
    partitions = [(f"0000:{bus}:00.{number}", node) for bus, node in packages.items() for number in range(8)]
    assert [(rank.gpu_pci, rank.numa) for rank in result.ranks] == partitions[:63]  # The tree lacks the last.


@pytest.mark.parametrize("top", [".", "sys", KFD[1:], f"{KFD[1:]}/topology", NODES])
def test_it_may_start_at_any_folder_and_be_packed(root, tmp_path, top):
    for path in (root / top, saved(tmp_path, packed(root / top, "amd-host", "w:gz"))):
        result = plan_file(path)
        assert memory_of(result) == ["preferred-many:1"] * 8 + ["preferred-many:0"]  # Node 10 comes after node 9.
        assert (cpus_of(result), codes_of(result)) == ([None] * 9, [])


def test_what_ifs_and_what_it_cannot_answer(root):
    assert nodes_of(plan_file(root / NODES, visible_devices="8,0")) == [0, 1]
    assert refusal(plan_file, root / NODES, cpus="exclusive").code == "missing-data"


def test_a_gpu_that_the_copier_could_not_read_is_named(root):
    (root / NODES / "10/properties").write_text("")
    result = plan_file(root / NODES)
    assert (nodes_of(result), codes_of(result)) == ([1] * 8, ["devices-missing"])


def test_bad_copies(root, tmp_path):
    for name in ("a", "b"):
        shutil.copytree(root / NODES, tmp_path / "two" / name)
    assert refusal(plan_file, tmp_path / "two").code == "several-machines"
    shutil.copytree(root / NODES / "2", root / NODES / "11")
    assert "more than once" in refusal(plan_file, root / NODES).cause
    (root / NODES / "11/properties").write_text("simd_count 152\nlocat")
    assert refusal(plan_file, root / NODES).code == "bad-sysfs"
    for number in range(2, 12):
        shutil.rmtree(root / NODES / str(number))
    assert refusal(plan_file, root / NODES).code == "no-gpu"
