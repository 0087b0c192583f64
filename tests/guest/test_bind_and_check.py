"""bind() and check on a four-node kernel."""

import ast
import json

import pytest

from tests.support.guest import GPUS, NODE_CPUS
from tests.support.standins import torchrun_env

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest")]


def printed(guest, code, env):
    result = guest.run(["python", "-c", f"import os, sys, nemo_numa\n{code}"], env)
    assert result.returncode == 0, result.stderr
    return ast.literal_eval(result.stdout), result.stderr


def test_late_bind_moves_threads_and_says_what_it_cannot_move(guest):
    code = """
import threading, time
os.sched_setaffinity(0, {0})
ballast = b"x" * (70 << 20)
thread = threading.Thread(target=time.sleep, args=(99,), daemon=True); thread.start()
os.sched_setaffinity(0, range(12))
nemo_numa.bind()
print([sorted(os.sched_getaffinity(each)) for each in (0, thread.native_id)])
"""
    masks, log = printed(guest, code, torchrun_env(2, 4))
    assert masks == [NODE_CPUS[1]] * 2
    assert "cannot move the memory policy of 1 existing thread or pages already allocated on other nodes" in log


def test_another_gpu_is_planned_from_the_first_mask_and_drift_is_undone(guest):
    code = """
options = nemo_numa.Options(cpus="exclusive")
cpus = [nemo_numa.bind(device, options).cpus for device in (None, 1, "cuda:3")]
os.sched_setaffinity(0, range(12))
print((cpus, nemo_numa.bind(3).cpus, sorted(os.sched_getaffinity(0))))
"""
    outcome, log = printed(guest, code, torchrun_env(0, 4))
    assert outcome == (["0-1", "2-3", "6-7"], "6-7", [6, 7])
    assert (log.count("code=gpu-changed"), log.count("code=binding-restored")) == (1, 1)


def test_check_warns_of_the_containers_limits(guest):
    setup = "echo 4G >$cgroup/memory.max"
    command = ["python", "-m", "nemo_numa.check", "--json", "--memory=bind"]
    result = guest.run(command, {"CUDA_VISIBLE_DEVICES": "3"}, cpuset="0-4,8-11", setup=setup)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert [(rank["gpu_pci"], rank["cpus"], rank["memory"]["nodes"], rank["status"]) for rank in report["ranks"]] == [
        (GPUS[3], "4", [1], "bound")
    ]
    findings = {finding["code"]: finding for finding in report["findings"]}
    assert findings.keys() == {"few-cpus", "memory-limit"}
    assert "memory=auto" in findings["memory-limit"]["remedy"]
