"""A wrapped task goes through the stock KubeflowExecutor to a real API server."""

import contextlib
import functools
import json
import os
import subprocess
import sys
import threading

import pytest

from nemo_numa import preflight, use_numa_scheduler, wrap_task
from nemo_numa._cluster.model.objects import as_object
from nemo_numa._cluster.model.trainjob import pod_overrides
from nemo_numa._cluster.names import POD, SERVICE_ACCOUNT, TRAIN_JOB
from nemo_numa._rank.errors import InputError
from tests.cluster.support.objects import node, nrt, runtime
from tests.support.in_process import cluster_command
from tests.support.paths import ROOT
from tests.support.standins import WITHOUT_TORCH

RECIPE = ["env", f"PYTHONPATH={WITHOUT_TORCH}", sys.executable, ROOT / "recipes" / "kubeflow_numa_scheduler.py"]
FINISHED = {"name": "node", "succeeded": 1, "active": 0, "ready": 0, "failed": 0, "suspended": 0}


@pytest.fixture
def volume(plane, tmp_path, monkeypatch):
    """What reaches the workdir PVC. Stand-ins start the copier pod, copy as `kubectl cp` would, and end the job."""
    programs, volume = tmp_path / "bin", tmp_path / "volume"
    programs.mkdir()
    volume.mkdir()
    for name, text in {"kubectl": '[ "$1" != cp ] || cp -r "$4" "$VOLUME"', "rsync": 'cp -r "$2." "$3"'}.items():
        (programs / name).write_text(f"#!/bin/sh\n{text}\n")
        (programs / name).chmod(0o755)
    monkeypatch.setenv("VOLUME", str(volume))
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    plane.create(SERVICE_ACCOUNT.new("default", "default", labels={}), runtime())
    cluster_command("install", "--yes", "--runtime-only", "--runtime", "torch-distributed")
    stopping = threading.Event()

    def play_controllers():
        while not stopping.wait(0.1):
            with contextlib.suppress(InputError):
                for name in plane.names_of(POD, "default"):
                    plane.set_status(POD, name, "default", phase="Running")
                for name in plane.names_of(TRAIN_JOB, "default"):
                    plane.set_status(TRAIN_JOB, name, "default", jobsStatus=[FINISHED])

    controllers = threading.Thread(target=play_controllers)
    controllers.start()
    yield volume
    stopping.set()
    controllers.join()


def assert_job_reaches_the_preamble(plane, volume, form):
    (job,) = plane.api.list(TRAIN_JOB)
    assert job["spec"]["runtimeRef"]["name"] == "torch-distributed-numa-scheduler"
    (template,) = pod_overrides(as_object(job, "job"), form)
    spec = template.value["spec"]
    assert spec["volumes"][0]["persistentVolumeClaim"] == {"claimName": "work"}
    (trainer,) = [container for container in spec["containers"] if container["name"] == "node"]
    mount = trainer["volumeMounts"][0]["mountPath"]
    assert job["spec"]["trainer"]["command"][-1].startswith(f"{mount}/")
    (preamble,) = (volume / "scripts").glob("*.numa.*")
    assert preamble.name in (volume / "launch.sh").read_text()


def test_a_wrapped_task_is_accepted_under_strict_validation(plane, upstream_crd, make_executor, volume, monkeypatch):
    import nemo_run as run
    from kubernetes.client import CustomObjectsApi

    strictly = functools.partialmethod(CustomObjectsApi.create_namespaced_custom_object, field_validation="Strict")
    monkeypatch.setattr(CustomObjectsApi, "create_namespaced_custom_object", strictly)
    plane.serve(TRAIN_JOB, upstream_crd("trainjobs-v2.1.0"))
    executor = use_numa_scheduler(make_executor(workdir_pvc="work", launcher="torchrun"))
    assert preflight(executor).ok
    task = wrap_task(run.Script("/workspace/train.py", entrypoint="python"), executor, enabled=True)
    with run.Experiment("strict", enable_goodbye_message=False) as experiment:
        experiment.add(task, executor=executor, name="train")
        experiment.run()
    assert_job_reaches_the_preamble(plane, volume, "podTemplateOverrides")


def test_the_recipe_keeps_its_workdir_on_the_newest_trainer(plane, upstream_crd, volume):
    plane.serve(TRAIN_JOB, upstream_crd("trainjobs-v2.3.0"))
    done = subprocess.run([*RECIPE, "--image", "a", "--pvc", "work"], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert_job_reaches_the_preamble(plane, volume, "runtimePatches")
    assert (volume / "train.py").exists()


@pytest.mark.slow
def test_the_recipes_dry_run_can_be_given_to_fit(fit):
    job = subprocess.run([*RECIPE, "--dry-run"], stdout=subprocess.PIPE, check=True).stdout
    report = fit(json.loads(job), node(), nrt()).json
    assert (report["qos"], report["nodes"][0]["verdict"]) == ("Guaranteed", "fits")
