import gzip
import os
import shlex
import shutil

import pytest

from tests.commands.report.test_report import ERROR
from tests.support.cli import assert_one_clear_line
from tests.support.docs import run_shell
from tests.support.in_process import command
from tests.support.logs import job_lines, write
from tests.support.standins import on_loopback


def test_only_the_logs_of_a_folder_are_read_oldest_first(tmp_path):
    (tmp_path / "task/code").mkdir(parents=True)
    write(tmp_path / "task/code/sample.log", job_lines(2))
    write(tmp_path / "task/notes.md", job_lines(3))
    (tmp_path / "task/events.out.tfevents.1.n0").write_bytes(bytes(range(256)))
    os.mkfifo(tmp_path / "task/pipe.log")
    os.utime(write(tmp_path / "task/z-first.err", [*job_lines()[:5], ERROR]), (1, 1))
    write(tmp_path / "task/log-train_7_1.out", job_lines(restart=1)[:4])
    (tmp_path / "task/stderr.log.1.gz").write_bytes(gzip.compress("\n".join(job_lines(restart=1)[4:]).encode()))
    result = command("report", "--json", tmp_path)
    assert (result.codes(), result.codes("warnings"), result.json["ranks"]) == ([], ["recovered"], 8)


def test_the_tasks_of_an_experiment_do_not_pass_for_one_job(tmp_path):
    (tmp_path / "_TASKS").touch()
    for task, lines in (("download", ["done"]), ("pretrain", job_lines()[:4]), ("finetune", job_lines())):
        (tmp_path / task).mkdir()
        write(tmp_path / task / "log-allranks_0.out", lines)
    [finding] = command("report", "--json", tmp_path).json["findings"]
    assert finding["code"] == "missing-ranks" and "pretrain/log-allranks_0.out: 4 of the ranks" in finding["message"]
    assert command("report", tmp_path / "finetune").returncode == 0


@pytest.mark.parametrize(
    ("second", "codes"),
    [(job_lines(2), []), (["step 1"] * 2, ["no-rank-lines"]), (["step 1", job_lines(2)[1]], ["missing-ranks"])],
)
def test_each_task_of_a_local_experiment_is_one_job(tmp_path, second, codes):
    for task, lines in (("pretrain", job_lines(2)), ("finetune", second), ("evaluate", job_lines(2))):
        app = tmp_path / task / "nemo_run" / f"{task}-vs2l1cwdxg16n"
        logs = {app / task / "0": lines}
        for rank, line in enumerate(lines):
            logs[app / f"torchelastic/{task}/6079_rbgwpgjn/attempt_0/{rank}"] = [line]
        for folder, text in logs.items():
            folder.mkdir(parents=True)
            write(folder / "stderr.log", text)
            write(folder / "stdout.log", ["done"])
    result = command("report", "--json", tmp_path)
    tasks = [{log.partition("/nemo_run/")[0] for log in job["logs"]} for job in result.json["jobs"]]
    assert ([len(each) for each in tasks], result.codes()) == ([1, 1, 1], codes)


def test_a_program_is_skipped_and_a_name_in_capitals_is_read(tmp_path):
    shutil.copy(shutil.which("true"), tmp_path / "a.out")
    assert_one_clear_line(command("report", tmp_path), 2, "a.out is not a text file")
    write(tmp_path / "JOB.LOG", job_lines())
    for paths in ([tmp_path], [tmp_path / "a.out", tmp_path / "JOB.LOG"]):
        result = command("report", "--json", *paths)
        assert (result.codes(), result.codes("warnings"), result.json["ranks"]) == ([], ["skipped-files"], 8)


def test_a_named_log_that_cannot_be_unpacked_is_not_skipped(tmp_path):
    (tmp_path / "today.log.zip").write_bytes(b"PK\x03\x04" + bytes(9))
    good = write(tmp_path / "yesterday.log", job_lines())
    assert_one_clear_line(command("report", good, tmp_path / "today.log.zip"), 2, "unpack it")
    assert "today.log.zip" in command("report", "--json", tmp_path).json["warnings"][0]["message"]


def test_a_link_to_a_log_is_no_second_job(tmp_path):
    (tmp_path / "latest.log").symlink_to(write(tmp_path / "train.log", job_lines()))
    assert len(command("report", "--json", tmp_path, tmp_path / "train.log").json["jobs"]) == 1


def test_a_folder_without_logs(tmp_path):
    assert_one_clear_line(command("report", tmp_path), 2, "holds no *.log")


RECIPE = """
import nemo_numa, nemo_run as run
executor = run.LocalExecutor(launcher="torchrun", ntasks_per_node=2, env_vars={"NEMO_NUMA_NODES": "0,0"})
task = nemo_numa.wrap_task(run.Script("train.py", entrypoint="python"), executor, enabled=True)
with run.Experiment("killed") as experiment:
    experiment.add(task, executor=executor)
    experiment.run()
"""
TRAIN = """
import os, pathlib, time
pathlib.Path("started" + os.environ["RANK"]).touch()
while not (os.environ["RANK"] == "1" and os.path.exists("started0")):
    time.sleep(0.1)
os.kill(os.getpid(), 9)
"""


@pytest.mark.slow
def test_a_real_experiment_in_which_torchrun_loses_a_rank(tmp_path):
    (tmp_path / "recipe.py").write_text(RECIPE)
    (tmp_path / "train.py").write_text(TRAIN)
    output = run_shell(
        shlex.join(on_loopback(tmp_path, "python", "recipe.py")),
        tmp_path,
        {"NEMORUN_HOME": str(tmp_path), "NEMO_NUMA_MEMORY": "bind"},
    )
    [experiment] = tmp_path.glob("experiments/killed/*")
    result = command("report", "--json", experiment)
    assert (result.codes(), result.json["ranks"]) == (["strict-bind-kill"], 2), output
    assert result.json["findings"][0]["message"].startswith("rank 1 on")
    assert "mixed-attempts" not in result.codes("warnings")
