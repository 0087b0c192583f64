import io
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.launchers.slurm import running_slurm
from tests.submit.jobs import KUBECONFIG, Jobs
from tests.support.paths import TOOLS, require_program, unavailable


@pytest.fixture(scope="session", autouse=True)
def _own_home_and_kubeconfig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("submitter")
    (folder / "kubeconfig").write_text(json.dumps(KUBECONFIG))
    return folder


@pytest.fixture
def run(_own_home_and_kubeconfig, monkeypatch):
    """The nemo_run module, with a kubeconfig that leads nowhere."""
    import nemo_run
    from kubernetes.config import kube_config

    kubeconfig = str(_own_home_and_kubeconfig / "kubeconfig")
    monkeypatch.setenv("KUBECONFIG", kubeconfig)
    monkeypatch.setattr(kube_config, "KUBE_CONFIG_DEFAULT_LOCATION", kubeconfig)  # It read the variable on import.
    return nemo_run


@pytest.fixture(scope="session")
def warm_launchers():
    """A folder with torchrun and ft_launcher."""
    script = str(Path(__file__).with_name("warm_torchrun.py"))
    with tempfile.TemporaryDirectory() as folder:  # Short, for the socket's sake.
        socket = os.path.join(folder, "socket")
        for name in ("torchrun", "ft_launcher"):
            launcher = Path(folder, name)
            launcher.write_text(
                f'#!/bin/sh\nexec {shlex.join([sys.executable, "-S", script, "call", socket, name])} "$@"\n'
            )
            launcher.chmod(0o755)
        frameworks = next(TOOLS.glob("launchers/lib/python*/site-packages"), None) or unavailable("ft_launcher")
        command = [sys.executable, script, "serve", socket, frameworks]
        env = {**os.environ, "TMPDIR": folder}  # torchrun leaves a folder there for each job.
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as server:
            assert server.stdout.readline() == b"ready\n"
            yield folder
            server.kill()


@pytest.fixture
def empty_queue(tmp_path, monkeypatch):
    """Even the dry run of a RayJob asks Slurm about its jobs. It must not ask a real cluster."""
    folder = tmp_path / "empty-queue"
    folder.mkdir()
    for name in ("squeue", "sacct"):
        (folder / name).symlink_to("/bin/true")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setattr(sys, "stdin", io.StringIO())


@pytest.fixture(scope="session")
def slurm():
    with running_slurm(nodes=1) as cluster:
        yield cluster


@pytest.fixture
def jobs(request, tmp_path, run, warm_launchers):
    require_program("bwrap")
    return Jobs(tmp_path, warm_launchers, lambda: request.getfixturevalue("slurm"))
