"""What the releases left behind: captures, logs, a lab's record and experiments."""

import json
import os
import shutil
import subprocess

import pytest

from nemo_numa._cluster.lab.record import load_lab
from tests.release.package import RELEASES, TODAY, stdout_of
from tests.submit.jobs import PYTHON_FOLDER
from tests.support.standins import WITHOUT_TORCH, on_loopback

NEEDS_NO_TORCH = {"PYTHONPATH": f"{TODAY.parent}:{WITHOUT_TORCH}"}
JOBS = ["path", "inline", "torchrun", "partial", "plugin"]
# Opens the experiment in each home, and prepares it again as for a rerun.
REOPEN = """
import json, os, sys, fiddle, nemo_run as run
from nemo_run.config import set_nemorun_home
from nemo_run.core.serialization.zlib_json import ZlibJSONSerializer
from nemo_numa import NumaPlugin, Options

commands = {}
for version in sys.argv[1:]:
    set_nemorun_home(os.path.abspath(version))
    stored = run.Experiment.from_id("old_1").jobs
    since_1_1 = {} if version == "1.0.0" else {"follow": "on", "gpus_per_rank": 1}
    [plugin] = stored[-1].plugins
    assert plugin == NumaPlugin(options=Options(numa_nodes=[0], memory="preferred", **since_1_1)), plugin
    with run.Experiment("again") as experiment:
        for job in stored:
            task = fiddle.build(ZlibJSONSerializer().deserialize(job.task))
            assert ("--gpus-per-rank=1" in task.to_command(with_entrypoint=True)) == bool(since_1_1)
            experiment.add(task, executor=job.executor, name=job.id)
        experiment.dryrun(log=False, delete_exp_dir=False)
    for job in experiment.jobs:
        [[replica]] = job._dryrun_info.request.role_params.values()
        commands.setdefault(version, {})[job.id] = replica.args
with open("commands.json", "w") as file:
    json.dump(commands, file)
"""
LOGS = [log for release in RELEASES for log in sorted(release.frozen.glob("*.log"))]


def assert_includes(today, released, path="$"):
    """Equal, but for added keys and the wording of messages."""
    if isinstance(released, dict):
        for key in released.keys() - {"message", "warnings"}:
            assert_includes(today[key], released[key], f"{path}.{key}")
    elif isinstance(released, list):
        assert len(today) == len(released), path
        for new, old in zip(today, released, strict=True):
            assert_includes(new, old, f"{path}[]")
    else:
        assert today == released, path


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_a_capture_gives_the_same_plan(release):
    """A strict bind was the default when these plans were made."""
    result = TODAY.command("plan", "--topology", "capture.json", "--memory", "bind", "--json", cwd=release.frozen)
    assert_includes(json.loads(stdout_of(result)), json.loads((release.frozen / "plan.json").read_text()))


@pytest.mark.parametrize("log", LOGS, ids=lambda log: f"{log.parent.name}/{log.name}")
def test_a_log_gives_the_same_report(log):
    result = TODAY.command("report", log.name, "--json", cwd=log.parent)
    assert_includes(json.loads(result.stdout), json.loads(log.with_suffix(".report.json").read_text()))


@pytest.mark.parametrize("release", RELEASES[1:], ids=str)
def test_the_record_of_a_lab_opens(release, tmp_path, monkeypatch):
    """Without its record, `cluster lab delete` can't find a VM that costs money."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    folder = tmp_path / "nemo-numa/labs/old"
    folder.mkdir(parents=True)
    shutil.copy(release.frozen / "lab.json", folder)
    lab = load_lab("old")
    assert_includes({"schema": 1, **lab.model_dump(mode="json")}, json.loads((folder / "lab.json").read_text()))


@pytest.fixture(scope="module")
def reopened(tmp_path_factory):
    """A folder in which today's package has opened each release's experiment, and the commands of their jobs."""
    folder = tmp_path_factory.mktemp("reopened")
    (folder / "train.py").write_text("import sys; print('trains with', *sys.argv[1:])")
    for release in RELEASES:
        shutil.copytree(release.frozen / "experiment", folder / release.version / "experiments/old/old_1")
    stdout_of(TODAY.python("-c", REOPEN, *RELEASES, cwd=folder, env=NEEDS_NO_TORCH))
    return folder, json.loads((folder / "commands.json").read_text())


@pytest.mark.slow
@pytest.mark.xdist_group("reopened")
@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_a_stored_task_runs_and_binds(release, job, reopened):
    """The first three jobs were wrapped for an installed package, and the last two carry it."""
    folder, commands = reopened
    assert list(commands[release.version]) == JOBS
    env = TODAY.environment({"PATH": f"{PYTHON_FOLDER}:{os.environ['PATH']}"})
    if job != "torchrun":
        env.update(NEEDS_NO_TORCH)
    command = on_loopback(folder, *commands[release.version][job])
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    output = stdout_of(result) + result.stderr
    assert job == "partial" or "trains with --lr 1\n" in output
    assert " memory=preferred:0 " in output and " status=bound" in output
