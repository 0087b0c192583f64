"""AMD's GPUs as a rank finds them, on sysfs trees. In the runtime's order, the buses are 63, 03, e3 and 83."""

import errno
import shutil
from dataclasses import replace

import pytest

from nemo_numa._captures.capture_write import capture_text
from nemo_numa._commands.plan.request import read_live, source_warnings
from nemo_numa._rank.discovery import discover
from nemo_numa._rank.gpus import amd, nvml
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.idsets import format_list
from nemo_numa._rank.plan.peers import Siblings
from nemo_numa._rank.plan.planner import Planner
from tests.captures.samples import saved
from tests.rank.plan.models import codes_of, nodes_of, plan, plan_file, refusal, settings
from tests.support.machines import KFD, Sysfs
from tests.support.standins import driver_gpus

ROCR, HIP, CUDA = (f"{name}_VISIBLE_DEVICES" for name in ("ROCR", "HIP", "CUDA"))


def uuid(bus):
    return f"GPU-0abc{bus}0000000000"


@pytest.fixture
def host(tmp_path):
    sysfs = Sysfs(tmp_path / "host").sockets(2).kfd_cpus()
    for bus, node in (("63", 0), ("03", 0), ("e3", 1), ("83", 1)):
        sysfs.amd_gpu(f"0000:{bus}:00.0", node)
    return sysfs


@pytest.fixture
def partitioned(tmp_path):
    return Sysfs(tmp_path).sockets(2).kfd_cpus().amd_gpu("0000:05:00.0", 0, 4).amd_gpu("0001:85:00.0", 1, 4)


class InCgroup(Tree):
    """KFD refuses to show the GPUs that the device cgroup denies. Root can read any file that a test could make."""

    def __init__(self, sysfs, allowed):
        super().__init__(str(sysfs.root))
        self._allowed = {"0", "1", *map(str, allowed)}

    def read_bytes(self, path):
        if "/topology/nodes/" in path and path.partition("/nodes/")[2].partition("/")[0] not in self._allowed:
            raise PermissionError(errno.EPERM, "Operation not permitted")
        return super().read_bytes(path)


def seen(sysfs, environ=None, tree=None, **options):
    return replace(discover(settings(**options), environ or {}, tree or Tree(str(sysfs.root))), limits=None)


def buses(machine):
    return " ".join(gpu.location.address.split(":")[1] for gpu in machine.visible_gpus)


def keep_render_nodes(sysfs, *numbers):
    for file in (sysfs.root / "dev/dri").iterdir():
        if int(file.name.removeprefix("renderD")) - 126 not in numbers:
            file.unlink()


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, "63 03 e3 83"),
        ({ROCR: "3,0"}, "83 63"),
        ({HIP: "3,0"}, "83 63"),
        ({CUDA: "3,0"}, "83 63"),
        ({HIP: "2", CUDA: "1"}, "e3"),
        ({ROCR: "2,3", HIP: "1"}, "83"),
        ({ROCR: "2,3", CUDA: "1,0"}, "83 e3"),
        ({ROCR: "2,3", CUDA: "2,3"}, ""),
        ({ROCR: ""}, ""),
        ({HIP: "", CUDA: "1"}, ""),
        ({ROCR: "1,-1,2"}, "03"),
        ({HIP: "1,4,2"}, "03"),
        ({ROCR: "1, 2"}, "03 e3"),
        ({HIP: "1, 2"}, "03"),
        ({ROCR: "1,1,2"}, "03"),
        ({HIP: "1,1,2"}, "03 e3"),
        ({ROCR: f"{uuid('e3').lower()},0"}, "e3 63"),
        ({ROCR: "GPU-0ABC8"}, "83"),
        ({ROCR: "GPU-0abc"}, ""),
        ({ROCR: "3,2", HIP: "GPU-0abc"}, "83"),
        ({CUDA: f"{uuid('83')},1"}, "83 03"),
        ({ROCR: "0,1", HIP: uuid("83")}, ""),
    ],
)
def test_the_variables_narrow_in_steps(host, environ, expected):
    assert buses(seen(host, environ)) == expected


@pytest.mark.parametrize(
    ("environ", "expected"),
    [({}, None), ({ROCR: "4,5"}, "4,5"), ({HIP: "1", CUDA: "0"}, "1"), ({ROCR: "4,5,6", CUDA: "2"}, "6")],
)
def test_the_record_gets_one_list(environ, expected):
    assert amd.device_list(environ) == expected


def test_the_variables_number_only_the_gpus_that_can_be_opened(host):
    assert buses(seen(host, {ROCR: "1"}, InCgroup(host, [3, 5]))) == "83"
    keep_render_nodes(host, 3, 4)
    assert (buses(seen(host)), buses(seen(host, {ROCR: "1"}))) == ("03 e3", "e3")


def test_a_rank_without_a_gpu_is_told_amds_remedy(host):
    error = refusal(plan, seen(host, {HIP: ""}))
    assert (error.code, ROCR in error.remedy) == ("no-gpu", True)
    keep_render_nodes(host)
    error = refusal(plan, seen(host))
    assert (error.code, "/dev/dri" in error.remedy) == ("no-driver", True)


def test_plan_shows_the_runtimes_order_also_without_access(host):
    keep_render_nodes(host)
    machine = read_live(settings(), {}, Tree(str(host.root)))
    assert buses(machine) == "63 03 e3 83"
    assert [warning.code for warning in source_warnings(machine, settings())] == ["no-driver"]


def test_kfds_node_0_is_not_believed_where_the_bus_knows_no_node(host):
    host.amd_gpu("0000:f0:00.0", -1)
    assert refusal(plan, seen(host)).code == "no-locality"


@pytest.mark.parametrize("text", ["simd_count 416\nlocation_id 256", "simd_count many", "cpu_cores_count 0"])
def test_a_garbled_node_stops_the_rank_since_it_would_shift_the_others(host, text):
    host.write(f"{KFD}/topology/nodes/3/properties", text)
    error = refusal(seen, host)
    assert (error.code, "nodes/3/properties" in error.cause) == ("bad-sysfs", True)


def test_a_partition_has_its_packages_node(partitioned):
    result = plan(seen(partitioned))
    assert [rank.gpu_pci for rank in result.ranks[3:6]] == ["0000:05:00.3", "0001:85:00.0", "0001:85:00.1"]
    assert nodes_of(result) == [0] * 4 + [1] * 4
    assert nodes_of(plan(seen(partitioned), numa_nodes="0000:05:00.0=1")) == [1] * 8


@pytest.mark.parametrize("hidden_by", ["a variable", "/dev", "the cgroup"])
def test_ranks_that_see_only_their_own_partition_stay_disjoint(partitioned, hidden_by):
    cpus = []
    for rank in range(8):
        environ = {ROCR: str(rank)} if hidden_by == "a variable" else {}
        tree = InCgroup(partitioned, [rank + 2]) if hidden_by == "the cgroup" else None
        if hidden_by == "/dev":
            partitioned.write(f"/dev/dri/renderD{128 + rank}", "")
            keep_render_nodes(partitioned, rank + 2)
        machine = seen(partitioned, environ, tree, cpus="exclusive")
        cpus.append(format_list(Planner(machine, settings(cpus="exclusive"), Siblings(8)).place(rank, 0).cpus))
    assert cpus == [f"{core},{core + 8}" for core in range(8)]


@pytest.mark.parametrize("displays", [0, 1, 2])
def test_a_display_chip_does_not_take_a_host_from_nvidia(tmp_path, monkeypatch, displays):
    sysfs = Sysfs(tmp_path).sockets(2).kfd_cpus().gpu("0000:10:00.0", 0).gpu("0000:90:00.0", 1)
    for number in range(displays):
        sysfs.amd_gpu(f"0000:0{number + 1}:00.0", 1, pci_class=0x030000, device=0x73FF)
    if displays == 2:
        sysfs.write("/proc/driver/nvidia/gpus/0000:10:00.0/information", "")
    monkeypatch.setattr(nvml, "query_gpus", lambda *_, **__: driver_gpus(sysfs.gpus))
    assert buses(seen(sysfs, {ROCR: "0"})) == "10 90"
    assert buses(plan_file(tmp_path).machine) == "10 90"


def test_one_amd_gpu_alone_is_found(tmp_path):
    assert buses(seen(Sysfs(tmp_path).sockets(2).kfd_cpus().amd_gpu("0000:83:00.0", 1))) == "83"


@pytest.mark.parametrize("environ", [{}, {ROCR: "2,1,0", HIP: "1,0"}])
@pytest.mark.parametrize("kind", ["host", "partitioned"])
def test_a_capture_keeps_the_order_and_no_uuid(request, tmp_path, kind, environ):
    machine = replace(read_live(settings(), environ, Tree(str(request.getfixturevalue(kind).root))), limits=None)
    path = saved(tmp_path, capture_text(machine))
    assert plan_file(path, cpus="exclusive").as_json() == plan(machine, cpus="exclusive").as_json()
    assert (buses(plan_file(path).machine), "0abc" in path.read_text()) == (buses(machine), False)


def test_a_copy_of_sys_has_the_runtimes_order_or_says_that_it_lacks_it(host):
    result = plan_file(host.root, visible_devices=f"{uuid('83')},{uuid('63')}")
    assert (buses(plan_file(host.root).machine), nodes_of(result), codes_of(result)) == ("63 03 e3 83", [1, 0], [])
    (host.root / "sys/class/kfd/kfd").unlink()
    result = plan_file(host.root)
    assert (buses(result.machine), codes_of(result)) == ("03 63 83 e3", ["gpu-order-unknown"])


def test_a_real_kfd_tree_is_read_live(tmp_path, shared_data):
    sysfs = Sysfs(tmp_path).sockets(2)
    shutil.unpack_archive(shared_data / "kfd/mi210.tar.gz", tmp_path / "sys/class/kfd/kfd")
    machine = seen(sysfs)
    assert (buses(machine), nodes_of(plan(machine))) == ("63 43 03 26 e3 c3 83 a3", [0] * 4 + [1] * 4)
    assert buses(seen(sysfs, {ROCR: f"GPU-{5847760019078012339:x}"})) == "43"
