"""Ending the runs of a job that would go on for a week."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.cli import is_running
from tests.support.in_process import command
from tests.support.logs import rank_line, write

BOUND_HERE = rank_line(0, host=os.uname().nodename)

# It never flushes its output. At SIGTERM it logs a slow step and fails, as a trainer does that saves a checkpoint.
JOB = f"""
import itertools, os, signal, subprocess, sys, time

def stop(*_):
    print("completed step: 999999999, seconds: 900.0,")
    open("stopped", "a").write("x")
    sys.exit(143)

signal.signal(signal.SIGTERM, stop)
daemon = subprocess.run("setsid env -i sleep 97 >/dev/null & echo $!", shell=True, stdout=subprocess.PIPE, text=True)
open("pids", "a").write(f"{{os.getpid()}} {{daemon.stdout}}")
bound = os.environ["NEMO_KUBEFLOW_NUMA_BINDING"] == "1"
if bound:
    print({BOUND_HERE!r})
hangs = len(open("pids").readlines()) == int(os.environ.get("HANG_IN_RUN", 0))
for step in range(int(os.environ["HANG_AFTER"])) if hangs else itertools.count():
    for rank in range(3):
        print(f"{{rank}}: completed step: {{step}}, seconds: {{(9 if bound else 10) + step / 1000:.3f}},")
    time.sleep(0.005)
time.sleep(97)
"""


def compare(*flags):
    Path("job.py").write_text(JOB)
    result = command("compare", "--json", "--metric", "auto", *flags, "--", sys.executable, "-S", "job.py")
    assert not any(is_running(int(pid)) for pid in Path("pids").read_text().split())
    return result


def test_steps_ends_each_run_and_counts_exactly_those_steps():
    result = compare("--pairs", 2, "--steps", 5, "--warm-up-runs", 1, "--log-dir", "logs")
    assert (result.returncode, result.json["verdict"], result.codes()) == (0, "better", [])
    assert [(run["value"], run["samples"]) for run in result.json["runs"][:2]] == [(9.004, 5), (10.004, 5)]
    assert Path("stopped").read_text() == "xxxxx"
    assert result.stderr.splitlines()[-1].endswith("s left)")
    again = command("compare", "--json", "--metric", "maxtext", "--off", "logs/off-*", "--on", "logs/on-*").json
    assert again["ratio"] == pytest.approx(result.json["ratio"])


def test_seconds_ends_each_run_and_leaves_out_what_it_logs_while_stopping():
    script = f"""
    trap 'echo 0; echo took 900; exit 1' TERM
    [ $NEMO_KUBEFLOW_NUMA_BINDING = 0 ] || echo '{BOUND_HERE}'
    printf 'took 12\\ntook 12\\ntook 1'; sleep 97 & wait
    """
    flags = ("--pairs", 2, "--seconds", 0.7, "--metric", r"took (\d+)")
    result = command("compare", "--json", *flags, "--", "sh", "-c", script)
    assert result.returncode == 0 and "(about 3 s left)" in result.stderr
    assert [(run["value"], run["samples"]) for run in result.json["runs"]] == [(12, 2)] * 4


@pytest.mark.parametrize("flag", ["--seconds", "--step-timeout"])
def test_a_job_that_hangs_before_its_first_step_is_ended_with_an_error(flag):
    result = command("compare", "--metric", "auto", "--steps", 5, flag, 0.5, "sh", "-c", "echo $$; exec sleep 97")
    [log] = Path().glob("*/on-1.log.unfinished")
    error = result.stderr.splitlines()[-1]
    assert result.returncode == 1 and not is_running(int(log.read_text()))
    assert all(words in error for words in ("no first step", f"raise {flag}", str(log), "(code=no-steps)"))


@pytest.mark.parametrize(
    ("flag", "steps", "words"),
    [("--step-timeout", 4, "logged 4 values, then none for"), ("--seconds", 1, "the first 2 are warm-up")],
)
def test_a_later_hang_keeps_the_finished_pairs(monkeypatch, flag, steps, words):
    monkeypatch.setenv("HANG_IN_RUN", "3")
    monkeypatch.setenv("HANG_AFTER", str(steps))
    result = compare("--steps", 5, flag, 2.5)
    assert (result.returncode, result.codes(), len(result.json["runs"])) == (1, ["no-steps"], 2)
    assert words in result.stderr and all(os.path.exists(run["log"]) for run in result.json["runs"])


@pytest.mark.parametrize(("exit_code", "findings"), [(0, []), (3, ["run-failed"])])
def test_a_job_that_ends_before_its_limit_is_judged_by_its_exit_code(exit_code, findings):
    script = f"[ $NEMO_KUBEFLOW_NUMA_BINDING = 0 ] || echo '{BOUND_HERE}'; echo took 5; echo >> runs"
    script += f"; [ $(wc -l < runs) = 3 ] && exit {exit_code}; true"
    result = command("compare", "--json", "--pairs", 2, "--steps", 9, "--metric", r"took (\d)", "sh", "-c", script)
    assert result.codes() == findings and {run["samples"] for run in result.json["runs"]} == {1}


@pytest.mark.parametrize("flags", [(), ("--warm-up-runs", 3), ("--baseline", "on", "--candidate", "off")])
def test_a_command_that_only_submits_does_so_once(flags):
    result = command("compare", *flags, "--", "sh", "-c", "echo job >> jobs; echo Submitted batch job 7")
    assert (result.returncode, Path("jobs").read_text()) == (2, "job\n")
    assert "scancel 7" in result.stderr and "must wait for it" in result.stderr.splitlines()[-1]


def test_a_command_that_fails_after_submitting_names_its_job():
    result = command("compare", "--", "sh", "-c", "echo Submitted batch job 7; exit 1")
    assert "scancel 7" in result.stderr and "(code=run-failed)" in result.stderr


def follow(program, output, *flags):
    """Compare a script whose `program` shows this output and one step, and then goes on."""
    bound_only = '[ $NEMO_KUBEFLOW_NUMA_BINDING = 1 ] || sed -i "/nemo_numa/d" shown'
    script = ["#!/bin/sh", "echo job >> jobs", "cp output shown", bound_only, "cat shown", "sleep 97 & wait"]
    write(Path("output"), output)
    write(Path(program), script).chmod(0o755)
    write(Path("launch"), ["#!/bin/sh", f"./{program}; exit"]).chmod(0o755)
    result = command("compare", "--pairs", 2, "--steps", 1, "--metric", r"took (\d)", *flags, "./launch")
    return result, len(Path("jobs").read_text().split())


@pytest.mark.parametrize(
    ("program", "output", "words"),
    [
        ("follow", [rank_line(0), rank_line(4)], "still be running on n0, n1"),
        ("follow", [BOUND_HERE, rank_line(4)], "still be running on n1:"),
        ("follow", ["Submitted batch job 7", BOUND_HERE], "`scancel 7`"),
        ("srun", ["Submitted batch job 7", rank_line(0)], "`scancel 7`"),
        ("follow", ["trainjob.trainer.kubeflow.org/a created", BOUND_HERE], "delete trainjob.trainer.kubeflow.org/a`"),
        ("follow", ["-- Entering Experiment a with id: a_17 --", rank_line(0)], "`nemo experiment cancel a_17 0`"),
        ("follow", ["Launched app: slurm_tunnel://nemo_run/7", BOUND_HERE], "submitted it"),
        ("sbatch", [BOUND_HERE], "uses sbatch"),
        ("docker", [BOUND_HERE], "uses docker"),
    ],
)
def test_no_second_job_starts_beside_one_that_was_not_ended(program, output, words):
    result, jobs = follow(program, [*output, "took 5"])
    error = result.stderr.splitlines()[-1]
    assert (result.returncode, jobs) == (1, 1) and words in error and "(code=job-elsewhere)" in error


def test_a_warm_up_run_counts_as_such_a_job():
    assert follow("follow", [rank_line(0), "took 5"], "--warm-up-runs", 2)[1] == 1


def test_a_job_that_waits_in_a_queue_for_too_long_is_named():
    result, jobs = follow("follow", ["Submitted batch job 7"], "--step-timeout", 2)
    assert jobs == 1 and "scancel 7" in result.stderr and "(code=no-steps)" in result.stderr


@pytest.mark.parametrize(
    ("program", "output"),
    [
        ("srun", [rank_line(0), rank_line(4)]),
        ("mpirun", [rank_line(0)]),
        ("python", ["Entering Experiment a with id: a_17", "Launched app: local_persistent://nemo_run/a", BOUND_HERE]),
    ],
)
def test_a_job_that_ends_with_its_launcher_is_compared(program, output):
    result, jobs = follow(program, [*output, "took 5"])
    assert (result.returncode, jobs) == (0, 4)
