"""A strictly bound rank that dies by SIGKILL."""

import sys

import pytest

from tests.commands.report.test_report import report  # noqa: F401
from tests.support.logs import job_lines
from tests.support.standins import torchrun_env

# ruff: noqa: F811
STRICT = job_lines(room="31.5GiB")
TORCHRUN = "E0101 00:00:00 7 api.py:1002] failed (exitcode: -9) local_rank: 3 (pid: 41) of binary: /usr/bin/python"
SRUN = "srun: error: n1: tasks 4-5: Killed"
MPIRUN = "mpirun noticed that process rank 6 with PID 0 on node n1 exited on signal 9 (Killed)."
CANCELLED = "slurmstepd: error: *** STEP 7.0 ON n0 CANCELLED AT 2026-01-01T00:00:00 ***"
OOM_KILL = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0."
LOADER = "RuntimeError: DataLoader worker (pid 42) is killed by signal: Killed. "
ANY = "one of ranks 0-7 on n0, n1 died"


@pytest.mark.parametrize(
    ("death", "subject"),
    [
        (TORCHRUN, "one of ranks 3, 7 on n0, n1 died"),
        (MPIRUN, "rank 6 on n1 died"),
        (MPIRUN.replace("on signal", "on\nsignal"), ANY),
        (SRUN, ANY),
        (f"srun: error: n1: task 4: Out Of Memory\n{CANCELLED}\n{OOM_KILL}", ANY),
        ("srun: error: n1: task 4: Out Of Memory", ANY),
        (f"{CANCELLED}\n{OOM_KILL}", ANY),
        ("Slurm Job_id=7 Name=train Failed, Run time 00:09:00, OUT_OF_MEMORY", ANY),
        ("srun: error: n1: task 4: Exited with exit code 137", ANY),
        (TORCHRUN.replace("-9", "137"), "one of ranks 3, 7 on n0, n1 died"),
        (LOADER, ANY),
        (f"[rank6]: {LOADER}", "rank 6 on n1 died"),
        ("job.sh: line 1:    77 Killed                  python -m nemo_numa.run -- train.py", ANY),
        (
            "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0. Some of the step tasks have been OOM Killed.",
            ANY,
        ),
        ("      Reason:       OOMKilled", ANY),
        ("torch.multiprocessing.spawn.ProcessExitedException: process 1 terminated with signal SIGKILL", ANY),
        ("[rank: 1] Child process with PID 41 terminated with code -9. Forcefully terminating all other", ANY),
        ("[ERROR] [launch.py:325:sigkill_handler] ['python', 'train.py'] exits with return code = -9", ANY),
    ],
)
def test_the_strict_bind_is_named(report, death, subject):
    result = report([*STRICT, death])
    assert (result.returncode, result.codes()) == (1, ["strict-bind-kill"])
    message = result.json["findings"][0]["message"]
    assert message.startswith(subject) and "room=31.5GiB" in message and "memory=auto" in message


@pytest.mark.parametrize(
    "lines",
    [
        pytest.param([*job_lines(memory="preferred:0"), TORCHRUN], id="no strict bind"),
        pytest.param([*job_lines(memory="preferred-many:0"), TORCHRUN], id="the default policy"),
        pytest.param([*job_lines(), TORCHRUN], id="lines of the first release"),
        pytest.param([*STRICT, "Unable to shutdown process 41 via 15, forcefully exiting via SIGKILL"], id="clean-up"),
        pytest.param([*STRICT, "error: *** STEP 7.0 ON n0 CANCELLED AT 2026 DUE TO TIME LIMIT ***", SRUN], id="time"),
        pytest.param([*STRICT, SRUN, "Memory cgroup out of memory: Killed process 41 (python)"], id="a limit"),
        pytest.param([*STRICT, '"OOMKilled": false,'], id="Docker's state"),
        pytest.param([*STRICT, CANCELLED, LOADER], id="a loader of a cancelled job"),
        pytest.param([*STRICT, LOADER.replace("Killed", "Bus error")], id="a loader that filled /dev/shm"),
        pytest.param([*STRICT, "CUDA_ERROR_OUT_OF_MEMORY: out of memory"], id="the GPU's memory"),
    ],
)
def test_other_deaths_are_not_blamed_on_it(report, lines):
    assert report(lines).codes() == []


@pytest.mark.slow
@pytest.mark.xdist_group("guest")
def test_rank_that_outgrows_its_node_on_a_real_kernel(guest, report):
    fill = "open('/proc/self/oom_score_adj', 'w').write('1000'); import mmap; "
    fill += "mmap.mmap(-1, 800 << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)"
    script = '"$0" -m nemo_numa.run --memory "$1" -- "$0" -c "$2"; status=$?; dmesg -c; exit $status'
    env = {**torchrun_env(3, 4), "WORLD_SIZE": 1, "RANK": 0}
    killed, spared = (
        guest.run(["bash", "-c", script, sys.executable, memory, fill], env) for memory in ("bind", "auto")
    )
    assert (killed.returncode, spared.returncode) == (137, 0), killed.stderr + spared.stderr
    assert "CONSTRAINT_MEMORY_POLICY" in killed.stdout
    rank_lines = [line for line in killed.stderr.splitlines() if "[nemo_numa]" in line]
    for log in (killed.stderr.splitlines(), rank_lines + killed.stdout.splitlines()):
        [finding] = report(log).json["findings"]
        assert finding["code"] == "strict-bind-kill" and "memory=bind:1 room=0." in finding["message"]
