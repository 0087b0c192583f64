"""`check`'s table, and its trials' lives."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from nemo_numa._commands.check import trial
from nemo_numa._rank.host.process import Process
from tests.launchers.host import GPUS, sandbox
from tests.support.cli import is_running
from tests.support.machines import Sysfs

CHECK = [sys.executable, "-m", "nemo_numa.check"]


def test_table_shows_the_room_and_all_of_a_ranks_gpus(tmp_path, standins):
    command = [*sandbox(tmp_path, nodes=1), *CHECK, "--gpus-per-rank", "2", "--memory", "bind"]
    result = subprocess.run(command, env={**os.environ, **standins.driver(GPUS)}, capture_output=True, text=True)
    assert [line.split() for line in result.stdout.splitlines()[:3]] == [
        ["Rank", "GPU", "Node", "CPUs", "Memory", "NICs", "Room", "Result"],
        ["0", ",".join(GPUS[:2]), "0", "0-1", "bind:0", "-", "32.0GiB", "bound"],
        ["1", ",".join(GPUS[2:]), "0", "0-1", "bind:0", "-", "32.0GiB", "bound"],
    ], result.stderr


@pytest.fixture
def stuck_trials(tmp_path):
    """The variables under which a trial hangs as it imports py-libnuma, to set its memory policy."""
    (tmp_path / "numa").mkdir()
    (tmp_path / "numa/schedule.py").touch()
    (tmp_path / "numa/__init__.py").write_text("import time; time.sleep(300)")
    return {**os.environ, "PYTHONPATH": str(tmp_path), "NEMO_NUMA_NODES": "0,0"}


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_trials_end_with_check(stuck_trials, stop):
    def with_default_signals():  # The tests may themselves run under nohup.
        signal.signal(stop, signal.SIG_DFL)

    with subprocess.Popen(CHECK, env=stuck_trials, stderr=subprocess.PIPE, preexec_fn=with_default_signals) as check:
        trials = []
        while len(trials) < 2 and check.poll() is None:
            time.sleep(0.2)
            trials = [child for child in Process(check.pid).children() if trial.__name__ in child.command()]
        time.sleep(0.2)
        check.send_signal(stop)
        assert (check.wait(), check.stderr.read()) == (128 + stop, b"")
    assert [is_running(child.pid) for child in trials] == [False, False]


def test_trial_that_hangs_ends_itself(stuck_trials):
    result = subprocess.run(trial.command({}, "RANK", seconds=1), env={**stuck_trials, "RANK": "0"}, timeout=100)
    assert result.returncode == -signal.SIGALRM


def check_json(tmp_path, standins, *flags, before=(), **variables):
    command = [*sandbox(tmp_path, nodes=1), *before, *CHECK, "--json", *flags]
    env = {**os.environ, **standins.driver(GPUS), **variables}
    return json.loads(subprocess.run(command, env=env, capture_output=True, text=True).stdout)


def test_ranks_that_share_gpus_and_other_binders(tmp_path, standins):
    interleave = "import os, sys; from ctypes import *; CDLL('libnuma.so.1').set_mempolicy(3, byref(c_ulong(1)), 64)"
    like_numactl = [sys.executable, "-c", f"{interleave}; os.execv(sys.argv[1], sys.argv[1:])"]
    flags = ["--ranks-per-gpu", "2", "--ranks", "3", "--memory", "host"]
    result = check_json(tmp_path, standins, *flags, before=like_numactl, ACCELERATE_CPU_AFFINITY="1")
    assert [rank["gpu_pci"] for rank in result["ranks"]] == [GPUS[0], GPUS[0], GPUS[1]]
    by_variable, by_policy = (each["cause"] for each in result["findings"] if each["code"] == "two-binders")
    assert "ACCELERATE_CPU_AFFINITY=1" in by_variable and "interleave:0" in by_policy


def test_trials_take_a_real_ranks_route_to_the_driver(tmp_path, standins):
    (tmp_path / "pynvml.py").write_text("import os; os._exit(9)")
    result = check_json(
        tmp_path, standins, "--ranks", "1", PYTHONPATH=str(tmp_path), PATH=f"{standins.smi}:{os.defpath}"
    )
    assert [(rank["gpu_pci"], rank["status"]) for rank in result["ranks"]] == [(GPUS[0], "bound")]


def test_equally_near_ports_of_two_kinds_are_a_warning(tmp_path, standins):
    sysfs = Sysfs(tmp_path)
    sysfs.nic("ib", "0000:30:00.0", 0)
    sysfs.nic("eth", "0000:31:00.0", 0, layer="Ethernet")
    with_verbs = ["bwrap", "--dev-bind", "/", "/", "--dev", "/dev", "--bind", f"{tmp_path}/dev/infiniband"]
    result = check_json(tmp_path, standins, "--ranks", "1", before=[*with_verbs, "/dev/infiniband"])
    assert "nic-tie" in [finding["code"] for finding in result["findings"]]
