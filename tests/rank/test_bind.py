"""bind() and check, where one node is enough. Any host is shown a sysfs with one. tests/guest has the rest."""

import json
import os
import re
import sys

import pytest

from nemo_numa._rank.host.cgroup import read_memory_nodes
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.idsets import format_list
from tests.support.cli import assert_one_clear_line
from tests.support.machines import Sysfs, switch_path
from tests.support.paths import require_program
from tests.support.standins import SMALL_TORCH, fake_gpus, log_fields, torchrun_env

TWO_GPUS = {"FAKE_GPUS": fake_gpus(["0000:fd:00.0", "0000:fe:00.0"])}


@pytest.fixture
def execute(execute, tmp_path):
    sysfs = Sysfs(tmp_path / "one-node").node(0, [[cpu] for cpu in sorted(os.sched_getaffinity(0))])
    # The kernel's own account of the allowed nodes must agree with that sysfs, or the rank suspects a masked one.
    for node in sorted(read_memory_nodes(Tree()) - {0}):
        sysfs.node(node, [])
    mounts = [require_program("bwrap"), "--dev-bind", "/", "/", "--bind", sysfs.root / "sys", "/sys"]
    return lambda command, env=None: execute([*mounts, *command], env)


@pytest.fixture
def python(execute):
    return lambda code, env=None: execute([sys.executable, "-c", f"import os, sys, nemo_numa\n{code}"], env)


def test_placement_and_log_line(python):
    code = "import dataclasses, json; print(json.dumps(dataclasses.asdict(nemo_numa.bind())))"
    result = python(code, {**TWO_GPUS, **torchrun_env(1, 2, first_rank=62), "NODE_NAME": "rack 7"})
    cpus = format_list(os.sched_getaffinity(0))
    assert json.loads(result.stdout) == {
        "local_rank": 1,
        "gpu_pci": "0000:fe:00.0",
        "numa": 0,
        "cpus": cpus,
        "memory": {"policy": "preferred-many", "nodes": [0]},
        "nics": [],
        "status": "bound",
        "room": None,
        "gpus": ["0000:fe:00.0"],
        "numa_nodes": [0],
        "helper_cpus": None,
    }
    assert result.stderr == (
        f"[nemo_numa] host={os.uname().nodename} node=rack_7 rank=63 local_rank=1 gpu_pci=0000:fe:00.0 numa=0"
        f" cpus={cpus} memory=preferred-many:0 nics=none exported=none world=64 restart=0 status=bound"
        " gpu_from=environment\n"
    )


def test_missing_driver_is_only_a_warning(python):
    result = python("nemo_numa.bind()", {"LD_LIBRARY_PATH": None, "PATH": "/nowhere"})
    assert "warning:" in result.stderr and "code=no-driver" in result.stderr
    assert log_fields(result.stderr)["status"] == "bound"


def test_flag_off(python):
    result = python("print(nemo_numa.bind().status)", {"NEMO_KUBEFLOW_NUMA_BINDING": "no"})
    assert (result.stdout, result.stderr) == ("unbound\n", "")


def test_without_a_launcher_the_device_is_named_once(python):
    assert "code=no-local-rank" in python("nemo_numa.bind()", {**TWO_GPUS, "NEMO_NUMA_FOLLOW": "off"}).stderr
    assert python("print(nemo_numa.bind().status)", TWO_GPUS).stdout == "following\n"
    result = python("print(nemo_numa.bind('cuda:1') == nemo_numa.bind())", TWO_GPUS)
    assert (result.stdout, log_fields(result.stderr)["gpu_pci"]) == ("True\n", "0000:fe:00.0")


def test_bind_shows_its_latest_marker_in_proc_and_keeps_no_descriptor(python):
    code = """
from nemo_numa._rank.bind.record import Process, posted_by
before = os.listdir("/proc/self/fd")
nemo_numa.bind(0)
nemo_numa.bind(1, nemo_numa.Options(nic_filter="^" + "x" * 500))
print(os.listdir("/proc/self/fd") == before, end=" ")
print(posted_by(Process()) == os.environ["NEMO_NUMA_BOUND"])
"""
    assert python(code, TWO_GPUS).stdout == "True True\n"


def test_later_options_are_not_dropped_silently(python):
    result = python("print(nemo_numa.bind() == nemo_numa.bind(options=nemo_numa.Options(memory='preferred')))")
    assert result.stdout == "True\n"
    assert "code=already-bound" in result.stderr


def test_check_warns_of_variables_that_undo_the_binding(execute):
    hazards = {
        "OMP_PROC_BIND": "true",
        "OMP_PLACES": "cores",
        "GOMP_CPU_AFFINITY": "0",
        "KMP_AFFINITY": "granularity=fine,compact",
        "NCCL_IGNORE_CPU_AFFINITY": "1",
    }
    check = [sys.executable, "-m", "nemo_numa.check"]
    in_a_rank = execute([sys.executable, "-m", "nemo_numa.run", "true"], hazards).stderr
    assert all(f"code=environment {variable}=" in in_a_rank for variable in hazards)
    result = execute(check, {**TWO_GPUS, **hazards})
    assert result.returncode == 0
    assert [line.split()[-1] for line in result.stdout.splitlines()[:3]] == ["Result", "bound", "bound"]
    assert all(f"Remedy: unset {variable}." in result.stdout for variable in hazards)
    assert execute([*check, "--strict"], hazards).returncode == 1
    assert execute([*check, "--strict"], {"OMP_PROC_BIND": "FALSE", "NCCL_IGNORE_CPU_AFFINITY": "0"}).returncode == 0


@pytest.mark.parametrize("name", ["near", "a,b c"])
def test_check_explains_the_nics(execute, tmp_path, name):
    sysfs = Sysfs(tmp_path).node(0, [[cpu] for cpu in sorted(os.sched_getaffinity(0))])
    sysfs.gpu("0000:fd:00.0", 0, path=switch_path(16, 0)).gpu("0000:fe:00.0", 0, path=switch_path(16, 1))
    sysfs.nic(name, "0000:20:00.0", 0, path=switch_path(16, 2)).nic("far", "0000:30:00.0", 0)
    sysfs.nic("down", "0000:40:00.0", 0, state="1: DOWN")
    mounts = ["--dev-bind", "/", "/", "--bind", tmp_path / "sys", "/sys", "--bind", tmp_path / "dev", "/dev"]
    (tmp_path / "dev/null").touch()
    result = execute([require_program("bwrap"), *mounts, sys.executable, "-m", "nemo_numa.check"], TWO_GPUS)
    assert result.stdout.count(f"{re.sub('[, ]', '_', name)}:1 (PIX)") == 2, result.stdout + result.stderr
    assert "its state is DOWN" in result.stdout and "--nic spread" in result.stdout


@pytest.mark.parametrize("policy", ["node", "none"])
def test_check_warns_once_of_a_rank_with_one_cpu(execute, policy):
    check = [sys.executable, "-m", "nemo_numa.check", "--json", "--cpus", policy]
    result = execute(["taskset", "-c", str(min(os.sched_getaffinity(0))), *check])
    assert [finding["code"] for finding in json.loads(result.stdout)["findings"]] == ["few-cpus"]


def test_check_with_a_bad_option(execute):
    assert_one_clear_line(execute([sys.executable, "-m", "nemo_numa.check", "--memory", "near"]), 2, "memory")


@pytest.mark.parametrize(
    ("memory", "policy"), [("bind", "bind:0"), ("preferred", "prefer:0"), ("auto", "prefer (many):0")]
)
def test_kernel_has_the_memory_policy_that_was_named(python, memory, policy):
    code = f"nemo_numa.bind(1, nemo_numa.Options(memory={memory!r})); print(open('/proc/self/numa_maps').read())"
    assert python(code, TWO_GPUS).stdout.partition(" ")[2].startswith(f"{policy} ")


@pytest.mark.parametrize(
    ("before", "left_behind"),
    [
        ("pass", None),
        ("threading.Thread(target=signal.pause, daemon=True).start()", "the memory policy of 1 existing thread."),
        ("child = subprocess.Popen('cat', stdin=subprocess.PIPE)", "the memory policy of 1 child process."),
    ],
)
def test_late_call_says_what_it_cannot_move_and_says_it_once(python, before, left_behind):
    code = f"import signal, subprocess, threading; {before}; nemo_numa.bind(0); nemo_numa.bind(0)"
    warnings = [line for line in python(code, TWO_GPUS).stderr.splitlines() if "code=late-bind" in line]
    assert [left_behind in line for line in warnings] == ([True] if left_behind else [])
    assert "late-bind" not in python(code, {**TWO_GPUS, "RAY_RAYLET_PID": 1}).stderr


def test_bind_takes_a_list_of_gpus(python):
    assert python("print(*nemo_numa.bind([1, 'cuda:0']).gpus)", TWO_GPUS).stdout == "0000:fe:00.0 0000:fd:00.0\n"


def test_line_names_the_nics_and_the_libraries_that_were_told(execute, tmp_path):
    sysfs = Sysfs(tmp_path).node(0, [[cpu] for cpu in sorted(os.sched_getaffinity(0))])
    sysfs.gpu("0000:fe:00.0", 0, path=switch_path(16, 0)).nic("near", "0000:20:00.0", 0, path=switch_path(16, 1))
    (tmp_path / "dev/null").touch()
    mounts = ["--dev-bind", "/", "/", "--bind", tmp_path / "sys", "/sys", "--bind", tmp_path / "dev", "/dev"]
    (tmp_path / "train.py").write_text("import nemo_numa; print(*nemo_numa.bind().nics)")
    run = [sys.executable, "-m", "nemo_numa.run", "--nic-export", "nccl", "--", "env", sys.executable, "train.py"]
    result = execute([require_program("bwrap"), *mounts, *run])
    line = log_fields(result.stderr)
    assert (line["nics"], line["exported"]) == ("near:1", "nccl")
    assert "'near'" in result.stdout and "'0000:20:00.0'" in result.stdout


@pytest.mark.parametrize("follow", ["on", "off"])
def test_torchs_current_gpu_outranks_the_local_rank(python, follow):
    env = {**TWO_GPUS, **torchrun_env(0, 2), "NEMO_NUMA_FOLLOW": follow, "PYTHONPATH": SMALL_TORCH}
    assert (
        python("import torch; torch.cuda.set_device(1); print(nemo_numa.bind().gpu_pci)", env).stdout
        == "0000:fe:00.0\n"
    )
