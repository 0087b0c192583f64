"""Stand-ins for the APIs of Lepton and DGX Cloud. The executors' own code ships a job through them, onto a folder."""

import io
import json
import os
import shlex
import subprocess
from types import SimpleNamespace
from unittest import mock

from tests.support.standins import SOURCES


def submit(job, folder):
    """Returns the argv and environment of the job's container, and how many helper workloads shipped its files."""
    is_lepton = type(job.executor).__name__ == "LeptonExecutor"
    remote_folder = job.executor.lepton_job_dir if is_lepton else job.executor.pvc_job_dir
    assert remote_folder.startswith(f"{folder}/")  # A workload starts by removing it.
    with mock.patch("sys.stdin", io.StringIO()):  # The executors' shell calls read stdin.
        command, env, workloads = (_to_lepton if is_lepton else _to_dgx_cloud)(job._dryrun_info)

    # Lepton's launch script downloads another, which sets torchrun's variables.
    wget = folder / "wget"
    wget.write_text("#!/bin/sh\necho 'export MASTER_ADDR=127.0.0.1 MASTER_PORT=29400 NODE_RANK=0' >\"$2\"\n")
    wget.chmod(0o755)
    (folder / "empty").mkdir(exist_ok=True)
    hidden = "" if remote_folder == job.executor.job_dir else f"{folder / 'empty'}:{job.executor.experiment_dir}"
    path = f"PATH={folder}:{os.environ['PATH']}"
    return [SOURCES / "container", hidden, folder, "env", path, *command], env, workloads


def _to_lepton(dryrun_info):
    from leptonai.api.v1.types.job import LeptonJobState
    from nemo_run.run.torchx_backend.schedulers.lepton import create_scheduler

    created = []

    def create(job):
        created.append(job.spec)
        if job.spec.container.image.startswith("busybox"):
            subprocess.run(job.spec.container.command, check=True)
        return job

    api = mock.Mock()
    api.job.create = create
    api.job.get().status.state = LeptonJobState.Completed
    api.nodegroup.list_all.return_value = [SimpleNamespace(metadata=SimpleNamespace(name="gpus", id_="1"))]
    api.nodegroup.list_nodes.return_value = []
    with mock.patch("nemo_run.core.execution.lepton.APIClient", return_value=api):
        create_scheduler("trial").schedule(dryrun_info)
    *helpers, training = created
    return training.container.command, {each.name: each.value for each in training.envs}, len(helpers)


def _to_dgx_cloud(dryrun_info):
    from nemo_run.core.execution import dgxcloud
    from nemo_run.run.torchx_backend.schedulers.dgxcloud import create_scheduler

    created = []
    answer = {
        "accessToken": "token",
        "projects": [{"name": "team", "id": "1", "clusterId": "1"}],
        "workloadId": "1",
        "actualPhase": "Completed",
    }
    response = SimpleNamespace(status_code=200, text=json.dumps(answer), json=lambda: answer)

    def post(url, json, headers):
        if "/workloads/" in url:
            created.append(spec := json["spec"])
            if url.endswith("/workspaces"):
                assert len(spec["args"]) <= 10_000  # The API's limit.
                subprocess.run(shlex.split(f"{spec['command']} {spec['args']}"), check=True)
        return response

    api = mock.Mock(post=post, **{"get.return_value": response, "delete.return_value": response})
    with mock.patch.multiple(dgxcloud, requests=api, time=mock.Mock()):
        create_scheduler("trial").schedule(dryrun_info)
    *helpers, training = created
    env = {each["name"]: each["value"] for each in training["environmentVariables"]}
    return shlex.split(training["command"]), env, len(helpers)
