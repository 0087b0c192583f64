"""Lepton, DGX Cloud and SkyPilot: a job is shipped by the executor's own code, and then run here."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nemo_numa import wrap_task
from tests.rank.plan.models import refusal
from tests.submit.jobs import DEFAULT_POLICY, assert_same_but_bound
from tests.support.paths import ROOT, TOOLS, unavailable
from tests.support.standins import SOURCES, WITHOUT_TORCH, on_loopback

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("nemo-run")]
INLINE = "exec python -m witness"


@pytest.fixture(autouse=True)
def _jobs_are_in_nemo_runs_home(run, jobs, monkeypatch):
    """These executors name a job's remote folder after its path within that home."""
    monkeypatch.setattr(run.config, "_NEMORUN_HOME", str(jobs.folder / "home"))


def packager_of(run, jobs, kibibytes):
    """Packages a file that can't be compressed."""
    file = jobs.programs / "weights"
    file.write_bytes(random.Random(0).randbytes(kibibytes * 1024))
    return run.PatternPackager(include_pattern=str(file), relative_path=str(jobs.programs))


@pytest.mark.parametrize("launcher", [None, "torchrun", "ft", "nsys"])
@pytest.mark.parametrize(("kind", "delivery"), [("lepton", "carried"), ("dgx", "installed"), ("dgx-inside", "carried")])
def test_job_is_the_same_but_bound_and_takes_no_more_workloads(run, jobs, kind, delivery, launcher):
    task, executor = run.Script(inline=INLINE), jobs.executor(kind, launcher)
    plain, plain_workloads = jobs.run(task, executor), jobs.workloads
    assert_same_but_bound(plain, jobs.run(wrap_task(task, executor, enabled=True, delivery=delivery), executor))
    assert jobs.workloads == plain_workloads == (0 if kind == "dgx-inside" else 1)


@pytest.mark.parametrize(("kind", "kibibytes"), [("lepton", 30), ("dgx", 1)])
def test_job_that_the_zip_would_break_is_refused_and_the_remedy_works(run, jobs, kind, kibibytes):
    task, executor = run.Script(inline=INLINE), jobs.executor(kind, packager=packager_of(run, jobs, kibibytes))
    error = refusal(jobs.package, wrap_task(task, executor, enabled=True), executor)
    assert (error.code, "delivery='installed'" in error.remedy) == ("job-too-large", True)
    result = jobs.run(wrap_task(task, executor, enabled=True, delivery="installed"), executor)
    assert (result.report["policy"], jobs.workloads) == (DEFAULT_POLICY, 1), result.log


def test_largest_job_that_is_accepted_for_lepton_can_be_shipped(run, jobs):
    from nemo_numa import NumaError

    task = wrap_task(run.Script(inline=INLINE), enabled=True)
    for kibibytes in range(12, 0, -1):  # The executor ships each file twice: in a tarball, and unpacked.
        try:
            result = jobs.run(task, jobs.executor("lepton", packager=packager_of(run, jobs, kibibytes)))
            break
        except NumaError as error:
            assert error.code == "job-too-large"
    else:
        pytest.fail("the zip leaves no room for a job's own files")
    assert (kibibytes < 12, result.report["policy"]) == (True, DEFAULT_POLICY)


@pytest.mark.parametrize("launcher", [None, "torchrun"])
def test_job_that_dgx_cloud_splits_anyway_runs_without_its_permissions(run, jobs, launcher):
    executor = jobs.executor("dgx", launcher, packager=packager_of(run, jobs, 8))
    result = jobs.run(wrap_task(run.Script(inline=INLINE), executor, enabled=True), executor)
    assert result.report and result.report["policy"] == DEFAULT_POLICY, result.log
    [preamble] = jobs.folder.glob("volume/**/*.numa.sh")
    assert not os.access(preamble, os.X_OK)


def test_skypilot(jobs):
    skypilot = next(TOOLS.glob("skypilot/lib/python*/site-packages"), None) or unavailable("SkyPilot")
    git = ["git", "-C", jobs.programs, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    subprocess.run(
        on_loopback(jobs.programs, sys.executable, Path(__file__).with_name("skypilot_tasks.py"), INLINE, "tasks.json"),
        env={**jobs.env, "PYTHONPATH": f"{ROOT}:{skypilot}:{WITHOUT_TORCH}", "KUBECONFIG": os.devnull},
        stdin=subprocess.DEVNULL,
        check=True,
    )

    tasks = json.loads((jobs.programs / "tasks.json").read_text())
    assert len(tasks) == 8
    for name, task in tasks.items():
        # A managed job's files go through a bucket, which keeps no permissions.
        copy = shutil.copyfile if name.startswith("SkypilotJobsExecutor") else shutil.copy
        mounted = shutil.copytree(task["file_mounts"]["/nemo_run"], jobs.folder / name, copy_function=copy)
        command = [SOURCES / "container", f"{mounted}:/nemo_run", "/", "bash", "-c", task["run"]]
        result = jobs.start(command, {**jobs.env_vars, "SKYPILOT_NODE_IPS": "127.0.0.1", "SKYPILOT_NODE_RANK": "0"})
        assert result.report, result.log
        assert (result.report["policy"], result.report["cwd"]) == (DEFAULT_POLICY, "/nemo_run/code")
