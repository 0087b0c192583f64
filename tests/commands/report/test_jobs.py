"""Several files: the pieces of one job count as one, and one job's lines never stand in for another's."""

import os
import re

import pytest

from tests.commands.report.test_following import following, worker
from tests.commands.report.test_report import ERROR, bridge_line
from tests.support.in_process import command
from tests.support.logs import job_lines, rank_line, write

GOOD = job_lines()
N0, N1 = GOOD[:4], GOOD[4:]
ONE_HOST = job_lines(4)
AGAIN = job_lines(restart=1)
FAILED = [*GOOD[:5], ERROR, *GOOD[6:]]
STEPS = ["step 1 loss 2.5"]
FOLLOWED = [following("n0"), following("n1")]


def each_rank(template, lines=GOOD):
    return {template.format(rank=rank, host=rank // 4, local=rank % 4): [line] for rank, line in enumerate(lines)}


ONE_JOB = {
    "by host": {"n0.log": N0, "n1.log": N1},
    "by host, with any names": {"a.log": N0, "b.log": N1},
    "by host, in folders": {"alpha/train.log": [following("n0"), *N0], "beta/train.log": [following("n1"), *N1]},
    "by rank": each_rank("rank{rank}.log"),
    "by process id": each_rank("train.4100{rank}.log"),
    "by rank, with the launcher's log": {"console.log": FOLLOWED, **each_rank("rank{rank}.log")},
    "by host, with the launcher's log": {"launcher.log": FOLLOWED, "n0.log": N0, "n1.log": N1},
    "both streams": {"train.out": STEPS, "train.err": GOOD},
    "both streams by rank": each_rank("r{rank}.err") | each_rank("r{rank}.out", STEPS * 8),
    "PBS": {"train.o4711": STEPS, "train.e4711": GOOD},
    "torchrun's folders": {
        "slurm-7.out": FOLLOWED,
        **each_rank("none_x{host}y/attempt_0/{local}/stderr.log"),
        **each_rank("none_x{host}y/attempt_0/{local}/stdout.log", STEPS * 8),
    },
    "torchrun --tee": {
        **each_rank("none_x{host}y/attempt_0/{local}/stderr.log"),
        "console.log": [f"[default0]:{line}" for line in GOOD],
    },
    "torchrun's restart": {
        **each_rank("none_x{host}y/attempt_0/{local}/stderr.log", FAILED),
        **each_rank("none_x{host}y/attempt_1/{local}/stderr.log", AGAIN),
    },
    "a requeued job": {"sbatch_x_7.out": STEPS, "log-x_7_0.out": FAILED, "log-x_7_1.out": AGAIN},
    "a restarted pod": {"previous.log": FAILED, "current.log": AGAIN},
    "a batch shell that follows": {"sbatch_x_7.out": FOLLOWED, "log-x_7_0.out": GOOD},
    "every line twice": {"log-allranks_0.out": GOOD, "log_n0.out": N0, "log_n1.out": N1},
    "rotated": {"job.log.1": GOOD, "job.log": STEPS},
    "under mpirun": {"job-launcher.log": GOOD, "job-worker-0.log": ["sshd"], "job-worker-1.log": ["sshd"]},
    "gathered on the first host": {"n0.log": GOOD, "n1.log": ["sshd"]},
    "tools' logs": {"train.log": GOOD, "wandb/run/files/output.log": STEPS, "nccl.n0.41.log": ["NCCL INFO"]},
    "workers without a launcher": {"n0.log": map(worker, range(4)), "n1.log": map(worker, range(4, 8))},
    "Megatron-Bridge": {"n0.log": map(bridge_line, range(4)), "n1.log": map(bridge_line, range(4, 8))},
}

# The good job comes first. The findings are those of the other job, whose files have "today" or 101 in their names.
TWO_JOBS = {
    "followed in vain": ({"yesterday.log": [*FOLLOWED, *GOOD], "today.log": FOLLOWED}, "never-bound"),
    "followed only today": ({"yesterday.log": GOOD, "today.log": FOLLOWED}, "never-bound"),
    "followed, beside one rank": ({"yesterday.log": job_lines(1), "today.log": FOLLOWED}, "never-bound"),
    "followed, beside ranks' files": ({**each_rank("old/rank{rank}.log"), "today.log": FOLLOWED}, "never-bound"),
    "followed, by host": (
        {"old-n0.log": N0, "old-n1.log": N1, "today-n0.log": FOLLOWED[:1], "today-n1.log": FOLLOWED[1:]},
        "never-bound",
    ),
    "another job's launcher": ({"old.log": GOOD, "today-launcher.log": FOLLOWED}, "never-bound"),
    "no line": ({"yesterday.log": GOOD, "today.log": STEPS}, "no-rank-lines"),
    "no line, beside hosts' files": ({"n0.log": N0, "n1.log": N1, "today.log": STEPS}, "no-rank-lines"),
    "no line, in folders": (
        {"old/worker-0.log": N0, "old/worker-1.log": N1, "today/worker-0.log": STEPS, "today/worker-1.log": STEPS},
        "no-rank-lines",
    ),
    "no line, in numbered runs": (
        {"today/1/n0.log": N0, "today/1/n1.log": N1, "today/2/n0.log": STEPS, "today/2/n1.log": STEPS},
        "no-rank-lines",
    ),
    "no line, by job id": ({"slurm-100.out": STEPS, "slurm-100.err": GOOD, "slurm-101.out": STEPS}, "no-rank-lines"),
    "no line, in PBS": ({"train.e100": GOOD, "train.e101": STEPS}, "no-rank-lines"),
    "no line, in numbered folders": ({"100/stderr.log": GOOD, "101/stderr.log": STEPS}, "no-rank-lines"),
    "no line, in numbered files": ({"100.log": GOOD, "101.log": STEPS}, "no-rank-lines"),
    "no output at all": ({"slurm-100.out": GOOD, "slurm-101.out": []}, "no-rank-lines"),
    "no line in a task of an array": ({"slurm-7_100.out": GOOD, "slurm-7_101.out": STEPS}, "no-rank-lines"),
    "no line on another host": ({"n0.log": ONE_HOST, "n101.log": STEPS}, "no-rank-lines"),
    "no line after a requeue": ({"log-x_7_0.out": GOOD, "log-x_7_101.out": STEPS}, "no-rank-lines"),
    "half the ranks": ({"yesterday.log": GOOD, "today.log": N0}, "missing-ranks"),
    "a host's file is missing": ({"old/n0.log": N0, "old/n1.log": N1, "today/n1.log": N1}, "missing-ranks"),
    "a host's file is silent": (
        {"100-n0.log": N0, "100-n1.log": N1, "101-n0.log": N0, "101-n1.log": STEPS},
        "missing-ranks",
    ),
    "a rank's file is missing": (each_rank("a/{rank}.log") | each_rank("today/{rank}.log", GOOD[:7]), "missing-ranks"),
    "an error": ({"yesterday.log": GOOD, "today.log": FAILED}, "no-locality"),
    "an error, beside a restart": ({"yesterday.log": AGAIN, "today.log": FAILED}, "no-locality"),
    "unbound, beside a restart": ({"old.log": GOOD + AGAIN, "today.log": job_lines(status="unbound")}, "unbound"),
    "one unbound process": ({"old.log": GOOD, "today.log": [rank_line(0, 1, pid=7, status="unbound")]}, "unbound"),
    "workers without a launcher": (
        {"old.log": [following("n0"), worker(0)], "today.log": [following("n0")]},
        "never-bound",
    ),
}


def save(folder, files):
    """Each file is a minute newer than the one before."""
    for minute, (name, lines) in enumerate(files.items(), 1):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        os.utime(write(folder / name, lines), (60 * minute, 60 * minute))
    return [folder / name for name in files]


@pytest.fixture
def folder(tmp_path_factory):
    """Its path has no word of the test's name, which would count as a word of each log's name."""
    return tmp_path_factory.mktemp("x")


@pytest.mark.parametrize("case", ONE_JOB)
def test_the_files_of_one_job_are_one_job(folder, case):
    save(folder, ONE_JOB[case])
    result = command("report", "--json", folder)
    assert (result.returncode, len(result.json["jobs"]), result.json["ranks"]) == (0, 1, 8), result.json["findings"]


@pytest.mark.parametrize("case", TWO_JOBS)
def test_a_good_job_does_not_cover_for_a_bad_one(folder, case):
    files, code = TWO_JOBS[case]
    paths = save(folder, files)
    for arguments in ([folder], paths, paths[::-1]):
        result = command("report", "--json", *arguments)
        assert (result.returncode, result.json["ok"], result.codes()) == (1, False, [code])
        good, bad = result.json["jobs"]
        assert good["ok"] and bad["ranks"] == result.json["ranks"]
        assert all(re.search("today|101", log.removeprefix(str(folder))) for log in bad["logs"])


def test_two_halves_of_different_jobs_make_no_whole(folder):
    save(folder / "ids", {"slurm-100.out": N0, "slurm-101.out": N1})
    assert command("report", "--json", folder / "ids").codes() == ["missing-ranks"] * 2
    save(folder / "followed", {"a.log": [*FOLLOWED, *N0], "b.log": [*FOLLOWED, *N1]})
    assert command("report", "--json", folder / "followed").codes() == ["host-never-bound", "missing-ranks"] * 2


def test_the_launchers_copy_of_an_error_is_no_second_job(folder):
    save(folder, {**each_rank("rank{rank}.log", FAILED), "console.log": [*FOLLOWED, f"traceback : {ERROR}"]})
    assert command("report", "--json", folder).codes() == ["no-locality"]


def test_good_jobs_of_different_sizes_pass_and_each_is_shown(folder):
    save(folder, {"small.log": ONE_HOST, "large.log": GOOD})
    result = command("report", folder)
    assert result.returncode == 0 and result.stdout.endswith("2 jobs: none with findings.\n")
    assert f"Job 1 of 2: {folder}/small.log" in result.stdout and "4 of 4 ranks" in result.stdout


def test_a_kill_counts_against_its_own_job(folder):
    strict, killed = job_lines(room="31.5GiB"), ["srun: error: n1: task 4: Killed"]
    save(folder, {"slurm-100.err": strict, "slurm-100.out": killed, "slurm-101.err": strict})
    assert [job["ok"] for job in command("report", "--json", folder).json["jobs"]] == [False, True]


def test_a_file_that_is_only_presumed_to_be_no_job_is_named(folder):
    save(folder, {"train.log": GOOD, "debug.log": STEPS})
    [warning] = command("report", "--json", folder).json["warnings"]
    assert warning["code"] == "silent-logs" and "debug.log" in warning["message"]


def test_the_user_can_say_that_the_logs_are_one_job(folder):
    save(folder, {"train.log": GOOD, "notes.log": STEPS})
    assert "--one-job" in command("report", folder).stdout
    result = command("report", "--json", "--one-job", folder)
    assert (result.returncode, result.json["warnings"], len(result.json["jobs"])) == (0, [], 1)
