"""`nemo-numa submit`: how it starts a command, and what it does with the command's tasks."""

import copy
import json
import os
import subprocess
import sys

import pytest

from nemo_numa import NumaError, Options, wrap_task
from nemo_numa._submit.interception import Interception
from tests.submit.jobs import PYTHON_FOLDER, Jobs
from tests.support.standins import WITHOUT_TORCH, on_loopback

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("nemo-run")]
FLAG = "NEMO_KUBEFLOW_NUMA_BINDING"
SUBMIT = [f"{PYTHON_FOLDER}/nemo-numa", "submit"]


@pytest.fixture
def jobs(tmp_path):
    return Jobs(tmp_path)


def start(jobs, *command, **env):
    env = {**jobs.env, **jobs.env_vars, "KUBECONFIG": os.devnull, **env}
    env["PYTHONPATH"] += f":{WITHOUT_TORCH}"
    return subprocess.run(on_loopback(jobs.programs, *command), env=env, input="", capture_output=True, text=True)


def write_program(path, text):
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def submit(run, monkeypatch, capsys):
    """Runs a function as the submit script, and returns the exit status and our lines."""
    from nemo_run.run.ray.cluster import RayCluster
    from nemo_run.run.ray.job import RayJob

    methods = [(run.Experiment, name) for name in ("add", "dryrun", "run")] + [(RayJob, "start"), (RayCluster, "start")]
    for owner, name in methods:
        monkeypatch.setattr(owner, name, getattr(owner, name))  # So that it is put back after the test.

    def submit(script, delivery=None, **options):
        status = 0
        try:
            Interception(Options(**options), delivery).run(script)
        except SystemExit as ending:
            status = ending.code
        return status, [line for line in capsys.readouterr().err.splitlines() if line.startswith("nemo-numa: ")]

    return submit


@pytest.mark.parametrize(
    "command",
    [
        "python witness.py",
        "python -u -W ignore -m witness",
        "./console-script",
        "./long-shebang",
        "./with-env",
        "{other}/python witness.py",
        "./of-other-python",
    ],
)
def test_command_sees_what_it_would_have_seen_and_keeps_its_status(jobs, standins, command):
    body = "import witness\nwitness.testify()\n"
    write_program(jobs.programs / "console-script", f"#!{sys.executable}\n{body}")
    write_program(
        jobs.programs / "long-shebang", f"#!/bin/sh\n'''exec' \"{sys.executable}\" \"$0\" \"$@\"\n' '''\n{body}"
    )
    write_program(jobs.programs / "with-env", f"#!/usr/bin/env -S python -u\n{body}")
    write_program(jobs.programs / "of-other-python", f"#!{standins.bare_python}\n{body}")
    words = [*command.format(other=standins.bare_path).split(), "--cpus", "two words", "--", "$HOME", ""]

    views = []
    for before in ([], [*SUBMIT, "--"]):
        result = start(jobs, *before, *words, EXIT_CODE="3", **{FLAG: "1"})
        assert result.returncode == 3, result.stderr
        views.append(json.loads(jobs.report.read_text()))
    assert views[1] == views[0]
    assert result.stderr == "nemo-numa: wrapped 0 tasks\n"


@pytest.mark.parametrize(
    ("arguments", "env", "code"),
    [
        ("--cpus all -- python witness.py", {}, "bad-option"),
        ("--delivery posted -- python witness.py", {}, "bad-option"),
        ("-- python witness.py", {FLAG: "maybe"}, "bad-option"),
        ("-- python missing.py", {}, "cannot-start"),
        ("-- python3.0 witness.py", {}, "cannot-start"),
        ("-- missing", {}, "cannot-start"),
        ("-- python -c pass", {}, "usage"),
        ("-- python", {}, "usage"),
        ("-- bash submit.sh", {}, "not-python"),
        ("-- ./submit.sh", {}, "not-python"),
    ],
)
def test_bad_input_is_refused_before_the_command_starts(jobs, arguments, env, code):
    write_program(jobs.programs / "submit.sh", "#!/bin/bash\npython witness.py")
    result = start(jobs, *SUBMIT, *arguments.split(), **env)
    [line] = result.stderr.splitlines()
    assert (result.returncode, line.endswith(f"(code={code})"), jobs.report.exists()) == (2, True, False), line


def test_command_that_adds_no_task_fails(jobs):
    result = start(jobs, *SUBMIT, "witness.py")
    assert (result.returncode, result.stderr.endswith("(code=no-tasks)\n")) == (1, True), result.stderr


@pytest.mark.parametrize("text", ["raise KeyError('mine')", "def broken(:"])
def test_error_of_the_script_is_shown_as_python_shows_it(jobs, text):
    (jobs.programs / "submit.py").write_text(text)
    plain, result = start(jobs, "python", "submit.py"), start(jobs, *SUBMIT, "--", "python", "submit.py")
    assert (result.returncode, result.stderr.removeprefix("nemo-numa: wrapped 0 tasks\n")) == (1, plain.stderr)


def test_entrypoint_of_nemo_runs_command_line(jobs):
    (jobs.programs / "train.py").write_text("""
import os
os.environ["NEMORUN_HOME"] = os.path.abspath("chosen-home")
import nemo_run as run

def train(lr: float = 0.1):
    import witness
    witness.testify(lr=lr)

if __name__ == "__main__":
    run.cli.main(train, default_executor=run.LocalExecutor())
""")
    result = start(jobs, *SUBMIT, "--memory", "bind", "--", "python", "train.py", "lr=0.3", "--yes")
    assert (result.returncode, result.stderr.splitlines()[-1]) == (0, "nemo-numa: wrapped 1 task"), result.stderr
    report = json.loads(jobs.report.read_text())
    assert (report["lr"], report["policy"]) == (0.3, "bind:0")
    [saved] = jobs.programs.glob("chosen-home/**/*_config.yaml")
    assert "lr: 0.3\n" in saved.read_text()


def test_compare_switches_the_binding_off_and_on(jobs):
    (jobs.programs / "submit.py").write_text("""
import nemo_run as run

task = run.Script(inline="for step in 1 2 3; do echo step took 0.$step s; done")
run.run(task, executor=run.LocalExecutor(env_vars={"NEMO_KUBEFLOW_NUMA_BINDING": "1"}), name="job")
""")
    flags = ["--pairs", "2", "--metric", r"step took (\S+) s", "--skip", "0", "--log-dir", "logs"]
    result = start(jobs, SUBMIT[0], "compare", *flags, "--", *SUBMIT, "--", "python", "submit.py")
    assert result.returncode == 0, result.stdout + result.stderr
    bound = {log.name: "status=bound" in log.read_text() for log in jobs.programs.glob("logs/*.log")}
    assert bound == {"off-1.log": False, "off-2.log": False, "on-1.log": True, "on-2.log": True}


def test_every_task_is_wrapped_after_its_plugins_and_the_users_objects_stay(run, jobs, submit):
    from tests.submit.later_plugin import ReplaceProgram

    script, partial, executor = run.Script("first.sh"), run.Partial(copy.copy, x=1), jobs.executor("local")
    before = copy.deepcopy((script, partial, executor))
    experiment = run.Experiment("trial", executor, base_dir=jobs.folder, clean_mode=True)

    def submit_script():
        with experiment:
            experiment.add(script, plugins=[ReplaceProgram()])
            experiment.add(partial, name="partial", plugins=[ReplaceProgram()])
            experiment.add([script, partial], name="group")
            experiment.add(wrap_task(script, enabled=True, delivery="installed"), name="wrapped")
            experiment.add(run.Script("prepare.sh", env={FLAG: "0"}))
            experiment.jobs[1].task.x += 1
            experiment.dryrun(log=False, delete_exp_dir=False)

    status, lines = submit(submit_script, cpus="exclusive")
    assert (status, lines[-1]) == (0, f"nemo-numa: wrapped 5 tasks, and left 1 unwrapped because {FLAG} is off")
    first, second, group, wrapped, opted_out = experiment.jobs
    assert all(
        task.arguments == {"cpus": "exclusive"} for task in [first.task, second.task, *group.tasks, wrapped.task]
    )
    assert (first.task.original["path"], wrapped.task.delivery) == ("replaced.sh", "installed")
    assert "x: 101\n" in next(jobs.folder.glob("**/partial_config.yaml")).read_text()
    assert type(opted_out.task) is run.Script
    assert (script, partial, executor) == before


@pytest.mark.parametrize(("adds_task", "status"), [(True, 0), (False, 1)])
def test_wrapping_none_is_no_failure_if_the_flag_is_off(run, jobs, submit, monkeypatch, adds_task, status):
    monkeypatch.setenv(FLAG, "0")
    assert submit(lambda: adds_task and jobs.package(run.Script("train.sh"), jobs.executor("local")))[0] == status


def test_refused_task_cannot_run_even_if_the_script_goes_on(run, jobs, submit):
    experiment = run.Experiment("trial", base_dir=jobs.folder, clean_mode=True)

    def submit_script():
        with experiment, pytest.raises(NumaError):
            experiment.add(run.Script(inline="srun python train.py"))

    status, lines = submit(submit_script)
    assert (status, experiment.jobs, lines[-1].endswith("(code=launcher-wrapped)")) == (2, [], True)


@pytest.mark.parametrize(("delivery", "status"), [(None, 2), ("installed", 0)])
def test_delivery_flag_is_the_remedy_for_kubeflow_without_a_pvc(run, jobs, submit, delivery, status):
    found, lines = submit(lambda: jobs.package(run.Script("train.sh"), jobs.executor("kubeflow-no-pvc")), delivery)
    assert (found, "--delivery installed" in lines[-1]) == (status, bool(status))


@pytest.mark.parametrize(("flag", "status"), [("1", 2), ("0", 0)])
@pytest.mark.parametrize("kind", ["job", "cluster"])
def test_ray_is_refused_unless_the_flag_is_off(run, jobs, submit, empty_queue, kind, flag, status):
    from nemo_run.run.ray.cluster import RayCluster
    from nemo_run.run.ray.job import RayJob

    def submit_script():
        executor = jobs.executor("slurm", env_vars={FLAG: flag})
        if kind == "job":
            RayJob(name="job", executor=executor).start("python driver.py", None, dryrun=True)
        else:
            RayCluster(name="cluster", executor=executor).start(dryrun=True)

    found, lines = submit(submit_script)
    assert (found, "NEMO_NUMA_SITE=1" in lines[-1]) == (status, bool(status))
