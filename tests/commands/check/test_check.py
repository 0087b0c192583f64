"""`nemo-numa check` on made-up hosts. The kernel has only node 0, so real memory policies need the guest."""

import json
import os
import subprocess
import sys

import pytest

from tests.launchers.host import GPUS, sandbox
from tests.rank.plan.models import codes_of, plan_file
from tests.support.machines import Sysfs
from tests.support.standins import log_fields, torchrun_env, warning_codes


@pytest.fixture
def check(tmp_path, standins):
    """CPU 0 and GPUs 0-1 are node 0, and CPU 1 and GPUs 2-3 are node 1."""
    enter = sandbox(tmp_path, nodes=2)

    def check(*flags, models=None, **variables):
        command = [*enter, sys.executable, "-m", "nemo_numa", "check", "--json", *flags]
        env = {**os.environ, **standins.driver(GPUS, models), **variables}
        return json.loads(subprocess.run(command, env=env, capture_output=True, text=True).stdout)

    return check


def codes(result):
    """Without the warnings about this machine, and about nodes of one CPU."""
    return {finding["code"] for finding in result["findings"]} - {"few-cpus", "small-shm", "cpu-throttled"}


def test_fewer_ranks_than_gpus_show_the_policy_that_they_end_with(check):
    result = check("--ranks=2")
    assert [rank["memory"] for rank in result["ranks"]] == [{"policy": "preferred-many", "nodes": [0]}] * 2
    assert ([rank["room"] for rank in result["ranks"]], codes(result)) == ([None] * 2, set())


def test_a_hosts_only_rank_with_gpus_on_several_nodes(check):
    result = check("--ranks=1")
    assert (result["ok"], result["ranks"][0]["gpus"], codes(result)) == (True, GPUS[:1], {"one-rank-many-gpus"})
    assert codes(check("--ranks=1", CUDA_VISIBLE_DEVICES="0,1")) == set()
    assert codes(check("--ranks=1", "--gpus-per-rank=2")) == set()


def test_ranks_with_the_same_problem_share_one_finding(check):
    [finding] = [each for each in check(NEMO_NUMA_NODES="0,0,7,7")["findings"] if each["code"] == "bad-node"]
    assert finding["local_ranks"] == [2, 3]


def test_a_grace_host_is_less_local_and_needs_its_gpus_memory(check, tmp_path):
    """This kernel's cpuset.mems lacks the made-up node of GPU memory, too."""
    Sysfs(tmp_path).node(200).write("/sys/devices/system/cpu/online", "0-1")
    result = check("--ranks=2", models=["NVIDIA GB200"] * 4)
    assert {rank["memory"]["policy"] for rank in result["ranks"]} == {"bind"}
    assert (result["ok"], codes(result)) == (False, {"memory-less-local", "gpu-memory-forbidden"})


def test_under_gvisor_no_rank_claims_a_binding(tmp_path, standins):
    (tmp_path / "version").write_text("Linux version 4.4.0 #1 SMP Sun Jan 10 15:06:54 PST 2016\n")
    enter = [*sandbox(tmp_path, nodes=1), "--ro-bind", tmp_path / "version", "/proc/version"]

    def run(*words):
        env = {**os.environ, **standins.driver(GPUS), **torchrun_env(0, 4)}
        command = [*enter, sys.executable, "-m", "nemo_numa", *words]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, check=True)

    log = run("run", "--", "true").stderr
    assert (log_fields(log)["status"], warning_codes(log)) == ("unbound", ["gvisor"])
    checked = json.loads(run("check", "--ranks=2", "--json").stdout)
    assert ([rank["status"] for rank in checked["ranks"]], codes(checked)) == (["unbound"] * 2, {"gvisor"})
    run("capture", "host.json")
    assert codes_of(plan_file(tmp_path / "host.json")) == ["gvisor"]


def test_the_rank_that_would_be_refused_is_named(tmp_path, standins):
    command = [*sandbox(tmp_path, nodes=2), sys.executable, "-m", "nemo_numa.check"]
    Sysfs(tmp_path).write(f"/sys/bus/pci/devices/{GPUS[0]}/numa_node", -1)
    env = {**os.environ, **standins.driver(GPUS[:2])}
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 1, result.stderr
    rows = [line.split() for line in result.stdout.splitlines()]
    assert rows[1] == ["0", GPUS[0], "-", "-", "-", "-", "-", "refused"]
    assert rows[2] == ["1", GPUS[1], "0", "0", "preferred-many:0", "-", "-", "bound"]
    assert "error (no-locality, rank 0)" in result.stdout
    assert "Remedy: state the nodes with --numa-nodes" in result.stdout
