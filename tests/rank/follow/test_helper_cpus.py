"""A rank's helpers on the rest of its node, and its placement for an experiment tracker."""

import ast
import dataclasses
import json
import sys

import pytest

import nemo_numa
from tests.launchers.host import GPUS, sandbox
from tests.rank.follow.conftest import add_driver_program
from tests.support.cli import OWN_PID_NAMESPACE
from tests.support.machines import Sysfs
from tests.support.standins import WHERE, fake_gpus, log_fields, torchrun_env, warning_codes

LOADERS = """
import os, torch

class Where(torch.utils.data.Dataset):
    def __len__(self):
        return 1
    def __getitem__(self, index):
        return str(sorted(os.sched_getaffinity(0)))

if __name__ == "__main__":
    for method in ("fork", "spawn"):
        print(*next(iter(torch.utils.data.DataLoader(Where(), num_workers=1, multiprocessing_context=method))), end=" ")
    print(Where()[0])
"""
HELPERS_ON_NODE = {"NEMO_NUMA_CPUS": "exclusive", "NEMO_NUMA_HELPER_CPUS": "node"}


@pytest.fixture
def on_one_node(execute, tmp_path):
    """One node with two CPUs and two GPUs."""
    add_driver_program(tmp_path)
    enter = [*sandbox(tmp_path, nodes=1), *OWN_PID_NAMESPACE]

    def run(command, program, env):
        (tmp_path / "train.py").write_text(program)
        result = execute([*enter, *command], {"FAKE_GPUS": fake_gpus(GPUS[:2]), **env})
        assert result.returncode == 0, result.stderr
        return result

    return run


@pytest.mark.slow
@pytest.mark.parametrize("bound", ["carried"], indirect=True)
def test_real_data_loaders_get_the_rest_of_the_node(on_one_node, bound):
    command = bound("sh", "-c", "python train.py; true", python=False)
    result = on_one_node(command, LOADERS, {**HELPERS_ON_NODE, **torchrun_env(1, 2)})
    assert (result.stdout, log_fields(result.stderr)["helper_cpus"]) == ("[0] [0] [1]\n", "0")


CHILDREN = "from driver_program import *; in_child(lambda: print(cpus())); run_python('print(cpus())')"


@pytest.mark.parametrize(
    ("env", "cpus"),
    [
        (HELPERS_ON_NODE, [0]),
        ({**HELPERS_ON_NODE, "NEMO_NUMA_FOLLOW": "off"}, [0]),
        ({"NEMO_NUMA_CPUS": "exclusive"}, [1]),
    ],
)
def test_forked_and_started_helpers(on_one_node, bound, env, cpus):
    assert on_one_node(bound("train.py"), CHILDREN, {**env, **torchrun_env(1, 2)}).stdout == f"{cpus}\n" * 2


def test_helpers_go_along_with_a_move_and_a_child_that_takes_a_gpu_gets_its_cores(on_one_node, bound):
    program = """
from driver_program import *
helper = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
for gpu in (1, 0):
    import nemo_numa
    nemo_numa.bind(gpu)
    print(cpus(), cpus(helper.pid), flush=True)
in_child(lambda: print(cpus(), use(0) or cpus()))
"""
    assert on_one_node(bound("train.py"), program, HELPERS_ON_NODE).stdout == "[1] [0]\n[0] [1]\n[1] [0]\n"


def test_bind_in_a_wrapped_rank_and_in_its_spawned_worker_confirms(on_one_node):
    command = [sys.executable, "-m", "nemo_numa.run", "--cpus=exclusive", "--", "train.py", "bind", "spawn"]
    result = on_one_node(command, WHERE.read_text(), torchrun_env(1, 2))
    rank = ast.literal_eval(result.stdout)
    assert rank.pop("spawn") == rank
    assert (rank["cpus"], rank["policy"]) == ([1], "prefer-many:0")
    assert (rank["placement"]["cpus"], rank["placement"]["gpu_pci"]) == ("1", GPUS[1])
    assert (log_fields(result.stderr)["status"], warning_codes(result.stderr)) == ("bound", ["few-cpus"])  # Each once.


def test_rank_takes_the_priority_core_and_check_and_audit_know_it(on_one_node, tmp_path):
    """With two CPUs there can be no smaller cohort, so a third CPU is listed that the kernel doesn't have."""
    sysfs = Sysfs(tmp_path).node(0, [[0], [1], [2]])
    for cpu, speed in enumerate([39, 46, 39]):
        sysfs.write(f"/sys/devices/system/cpu/cpu{cpu}/acpi_cppc/highest_perf", speed)
    env = {"FAKE_GPUS": fake_gpus(GPUS[:1])}
    run = [sys.executable, "-m", "nemo_numa"]

    unused = json.loads(on_one_node([*run, "check", "--json"], "", env).stdout)
    assert "priority-cores-unused" in [finding["code"] for finding in unused["findings"]]
    [rank] = json.loads(on_one_node([*run, "check", "--json", "--cpus=priority"], "", env).stdout)["ranks"]
    assert (rank["cpus"], rank["helper_cpus"]) == ("1", "0")

    program = f"""
from driver_program import *
code = "import sys; print(flush=True); sys.stdin.read()"
helper = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
helper.stdout.readline()
subprocess.run({run!r} + ["audit", str(os.getpid()), "--json"], check=True)
"""
    result = on_one_node([*run, "run", "--cpus=priority", "--", "train.py"], program, {**env, **torchrun_env(0, 1)})
    [audited] = json.loads(result.stdout)["ranks"]
    assert (audited["verdict"], audited["cpus"], audited["workers"][0]["cpus"]) == ("ok", "1", "0")
    assert warning_codes(result.stderr) == []


SHOW_PLACEMENT = "print(os.environ.get('NEMO_NUMA_PLACEMENT'))"


def test_placement_variable_has_the_fields_of_placement_and_is_true_after_a_move(on_two_nodes, bound):
    program = f"{SHOW_PLACEMENT}; use(3); {SHOW_PLACEMENT}"
    before, after = map(json.loads, on_two_nodes(bound("train.py"), torchrun_env(0, 4), program).stdout.splitlines())
    assert before.keys() == {field.name for field in dataclasses.fields(nemo_numa.Placement)}
    assert [(each["gpu_pci"], each["numa"], each["cpus"], each["status"]) for each in (before, after)] == [
        (GPUS[0], 0, "0", "bound"),
        (GPUS[3], 1, "1", "bound"),
    ]


def test_compiled_rank_has_the_variable_and_an_unbound_process_has_no_stale_one(on_two_nodes, bound):
    show = bound("sh", "-c", "echo ${NEMO_NUMA_PLACEMENT-none}", python=False)
    placement = on_two_nodes(show, torchrun_env(3, 4)).stdout.strip()
    assert json.loads(placement)["numa"] == 1
    assert on_two_nodes(show, {"NEMO_NUMA_PLACEMENT": placement}).stdout == "none\n"
