"""Copies of /sys: directories, tarballs and ttar archives."""

import shutil
import tarfile

import pytest

from tests.captures.samples import packed, saved
from tests.rank.plan.models import cpus_of, memory_of, nics_of, plan_file, refusal
from tests.support.machines import Sysfs, add_rails

CPULIST = "sys/devices/system/node/node0/cpulist"


@pytest.fixture
def host(tmp_path):
    return add_rails(Sysfs(tmp_path / "copies" / "my host").sockets(2, cores=2), 2, 1, 2)


def assert_planned(path):
    result = plan_file(path, cpus="exclusive")
    assert (cpus_of(result), nics_of(result)) == (["0-1,4-5", "2-3,6-7"], ["mlx5_0", "mlx5_1"])
    assert [rank.nics[0].distance for rank in result.ranks] == ["PIX", "PIX"]


@pytest.mark.parametrize("folder", [".", "sys", ".."])
def test_a_directory_at_any_level(host, folder):
    assert_planned(host.root / folder)


@pytest.mark.parametrize(("mode", "name"), [("w", "."), ("w:gz", "host"), ("w:bz2", "tmp/a/b"), ("w:xz", "")])
def test_a_tarball_is_read_in_place(host, tmp_path, mode, name):
    path = saved(tmp_path, packed(host.root, name, mode))
    shutil.rmtree(host.root)
    before = sorted(tmp_path.rglob("*"))
    assert_planned(path)
    assert sorted(tmp_path.rglob("*")) == before


def test_tar_pads_the_files_of_a_real_sysfs_and_may_link_equal_ones(host, tmp_path):
    for file in host.root.rglob("numa_node"):
        file.write_bytes(file.read_bytes().ljust(4096, b"\0"))
    first, second = host.root.glob("sys/devices/**/rate")
    second.unlink()
    second.hardlink_to(first)
    assert_planned(saved(tmp_path, packed(host.root)))


def test_a_ttar_archive(host, tmp_path):
    text = "# Archive created by ttar\n"
    for path in sorted(host.root.rglob("*")):
        name = path.relative_to(host.root)
        if path.is_symlink():
            text += f"Path: {name}\nSymlinkTo: {path.readlink()}\n"
        elif path.is_file():
            content = path.read_text().strip()
            text += f"Path: {name}\nLines: {content.count(chr(10)) + 1}\n{content}EOF\nMode: 644\n"
    assert_planned(saved(tmp_path, text))
    assert "cut short" in refusal(plan_file, saved(tmp_path, text[: text.rindex("EOF")])).cause


@pytest.mark.parametrize(
    ("mount", "group", "folder", "names"),
    [
        ("none /dev/cpuset cpuset rw 0 0", "2:cpuset:/job", "/dev/cpuset/job", "{}"),
        ("cgroup /cg cgroup rw,cpuset 0 0", "2:cpu,cpuset:/job", "/cg/job", "cpuset.{}"),
        ("none /sys/fs/cgroup cgroup2 rw 0 0", "0::/job/step", "/sys/fs/cgroup/job", "cpuset.{}.effective"),
    ],
)
def test_the_cpuset_in_a_copy_applies(host, mount, group, folder, names):
    host.write("/proc/mounts", mount)
    host.write("/proc/self/cgroup", group)
    host.write(f"{folder}/{names.format('cpus')}", "1-2,5-6")
    host.write(f"{folder}/{names.format('mems')}", "1")
    result = plan_file(host.root)
    assert (cpus_of(result), memory_of(result)) == (["1,5", "2,6"], ["preferred-many:1", "preferred-many:1"])


def test_a_copy_without_dev_cannot_tell_whether_a_port_opens(host):
    shutil.rmtree(host.root / "dev/infiniband")
    assert_planned(host.root)


def test_a_device_that_the_copy_left_behind_gets_a_warning(host):
    shutil.rmtree((host.root / "sys/bus/pci/devices" / host.gpus[0]).resolve())
    (warning,) = plan_file(host.root).warnings
    assert (warning.code, host.gpus[0] in warning.cause) == ("devices-missing", True)


def test_a_packed_tarball_may_be_larger_than_any_text(host, tmp_path):
    (host.root / "padding").write_bytes(bytes(9 << 20))
    assert_planned(saved(tmp_path, packed(host.root, mode="w:gz")))


def test_amd_gpus(tmp_path):
    sysfs = Sysfs(tmp_path).sockets(2)
    sysfs.device("0000:c1:00.0", 1, 0x1002, 0x120000, 0x74A1)
    sysfs.device("0000:11:00.0", 0, 0x1002, 0x038000, 0x7408)
    assert memory_of(plan_file(tmp_path)) == ["preferred-many:0", "preferred-many:1"]


@pytest.mark.parametrize("target", ["{outside}", "../../../../../../../outside", "cpulist"])
def test_a_link_out_of_the_copy_is_never_followed(host, tmp_path, target):
    (tmp_path / "outside").write_text("0-1\n")
    (host.root / CPULIST).unlink()
    (host.root / CPULIST).symlink_to(target.format(outside=tmp_path / "outside"))
    for path in (host.root, saved(tmp_path, packed(host.root))):
        assert refusal(plan_file, path).code == "unsafe-link"


def test_an_absolute_link_that_stays_in_the_directory_is_followed(host):
    (host.root / CPULIST).rename(host.root / "elsewhere")
    (host.root / CPULIST).symlink_to(host.root / "elsewhere")
    assert_planned(host.root)


@pytest.mark.parametrize(
    "member",
    [
        {"name": "../escape"},
        {"name": "sys/stray", "type": tarfile.SYMTYPE, "linkname": "/etc"},
        {"name": "sys/stray", "type": tarfile.SYMTYPE, "linkname": "../.."},
        {"name": "sys/stray", "type": tarfile.LNKTYPE, "linkname": "/etc/hostname"},
    ],
)
def test_any_way_out_of_an_archive_is_refused(host, tmp_path, member):
    assert refusal(plan_file, saved(tmp_path, packed(host.root, extra=[member]))).code == "unsafe-link"


@pytest.mark.parametrize(
    ("removed", "words"),
    [
        ("sys/devices/system", "the NUMA nodes' CPUs"),
        ("sys/devices/system/node", "the NUMA nodes that its GPUs name"),
        ("sys/bus", "the PCI devices"),
        ("sys", "a copy of /sys"),
    ],
)
def test_a_partial_copy_names_what_it_lacks(host, removed, words):
    shutil.rmtree(host.root / removed)
    error = refusal(plan_file, host.root)
    assert (error.exit_code, f"lacks {words}" in error.cause) == (2, True), error.cause


def test_a_copy_of_the_rdma_class_alone_is_told_what_it_lacks(host):
    (folder,) = host.root.glob("sys/devices/pci0000:10/**/infiniband")
    assert "lacks a copy of /sys, with the NUMA nodes" in refusal(plan_file, folder).cause


def test_copies_of_two_hosts_are_not_mixed_up(host):
    shutil.copytree(host.root, host.root.parent / "other", symlinks=True)
    assert refusal(plan_file, host.root.parent).code == "several-machines"


@pytest.mark.parametrize("name", [CPULIST, "sys/bus/pci/devices/0000:13:00.0/local_cpulist"])
def test_a_huge_range_is_bad_input(host, name):
    host.write(name, "0-99999999999")
    error = refusal(plan_file, host.root)
    assert (error.exit_code, "99999999999" in error.cause) == (2, True)
