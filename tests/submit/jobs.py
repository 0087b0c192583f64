"""Package a task with the real NeMo-Run, then execute what it would have submitted."""

import io
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from tests.launchers.slurm import CLIENTS
from tests.launchers.views import without_hook
from tests.submit import clouds
from tests.support.paths import LESS_PYTHON_GC
from tests.support.standins import SOURCES, on_loopback

KUBECONFIG = {
    "clusters": [{"name": "none", "cluster": {"server": "http://127.0.0.1:1"}}],
    "contexts": [{"name": "none", "context": {"cluster": "none"}}],
    "current-context": "none",
}
DEFAULT_POLICY = "prefer-many:0"
PYTHON_FOLDER = os.path.dirname(sys.executable)


class Jobs:
    """Every job has the same directories, so that two runs can be compared."""

    def __init__(self, folder, launcher_folder=None, get_slurm=None):
        self.folder, self.get_slurm = folder, get_slurm
        self.report = folder / "report.json"
        self.workloads = None  # How many helper workloads shipped the last job to a cloud.
        self.programs = folder / "programs"
        self.programs.mkdir()
        shutil.copy(SOURCES / "witness.py", self.programs)
        folders = [launcher_folder, SOURCES / "slurm", SOURCES / "nsight", CLIENTS, PYTHON_FOLDER, "/usr/bin", "/bin"]
        self.env = {"PATH": ":".join(map(str, filter(None, folders))), "HOME": str(folder), "LANG": "C.UTF-8"}
        self.env |= {"TMPDIR": str(folder), **LESS_PYTHON_GC}
        self.env_vars = {"REPORT": str(self.report), "PYTHONPATH": str(self.programs)}

    def executor(self, kind, launcher=None, **details):
        import nemo_run as run
        from nemo_run.core.execution.launcher import SlurmTemplate

        if launcher == "nsys":
            launcher = run.Torchrun(nsys_profile=True)
        common = {"launcher": launcher, "env_vars": {**self.env_vars, **details.pop("env_vars", {})}, **details}
        if kind == "local":
            return run.LocalExecutor(**common)
        if kind == "docker":
            return run.DockerExecutor(container_image="image", **common)
        if kind.startswith("kubeflow"):
            pvc = {} if kind == "kubeflow-no-pvc" else {"workdir_pvc": "work"}
            mount = {"workdir_pvc_path": "/volume"} if kind == "kubeflow-moved-pvc" else {}
            return run.KubeflowExecutor(image="image", num_nodes=1, **pvc, **mount, **common)
        if kind == "lepton":
            volume = str(self.folder / "volume")
            return run.LeptonExecutor(container_image="image", nemo_run_dir=volume, node_group="gpus", **common)
        if kind.startswith("dgx"):
            inside = kind == "dgx-inside"
            account = dict.fromkeys(("client_id", "client_secret", "project_name"), "team")
            servers = dict.fromkeys(("base_url", "kube_apiserver_url"), "http://127.0.0.1:1")
            volume = str(self.folder / ("home" if inside else "volume"))
            pvc = {"pvc_nemo_run_dir": volume, "pvcs": [{"path": volume, "claimName": "work"}]}
            return run.DGXCloudExecutor(
                container_image="image", launched_from_cluster=inside, **account, **servers, **pvc, **common
            )
        if kind == "slurm-template":
            common["launcher"] = SlurmTemplate(template_inline="{{ command }}")
        tunnel = run.LocalTunnel(job_dir=str(self.folder / "home" / "experiments"))
        image = None if kind == "slurm-no-container" else "image"
        return run.SlurmExecutor(
            account="team", tunnel=tunnel, container_image=image, packager=run.Packager(), **common
        )

    def package(self, task, executor, **details):
        """The job, after NeMo-Run's dry run."""
        import nemo_run as run

        shutil.rmtree(self.folder / "home", ignore_errors=True)
        quiet = {"clean_mode": True, "enable_goodbye_message": False, "skip_status_at_exit": True}
        experiment = run.Experiment("trial", id="trial_1", base_dir=self.folder / "home", **quiet)
        with mock.patch("sys.stdin", io.StringIO()), experiment:  # The Slurm executor's shell calls read stdin.
            experiment.add(task, executor=executor, **details)
            experiment.dryrun(log=False, delete_exp_dir=False)
        return experiment.jobs[0]

    def command(self, job):
        """The argv and environment that the cluster would start."""
        executor = getattr(job, "executor", None) or job.executors
        container = SOURCES / "container"
        kind = type(executor).__name__
        if kind == "SlurmExecutor":
            # salloc starts at once, where sbatch waits for the scheduler's next round.
            slurm, script = self.get_slurm(), Path(executor.experiment_dir) / f"{executor.job_name}_sbatch.sh"
            salloc = ["salloc", "--quiet", "--ntasks=1", f"--chdir={self.folder}"]
            return [*slurm.enter, *salloc, "bash", script], slurm.env
        request = job._dryrun_info.request
        if kind == "LocalExecutor":
            [[replica]] = request.role_params.values()
            return on_loopback(self.folder, *replica.args), replica.env
        if kind == "DockerExecutor":
            engine = mock.Mock()
            request.containers[0].run(client=engine, id="job")
            (_, command), details = engine.containers.run.call_args
            Path(executor.job_dir, "code").mkdir(exist_ok=True)
            mount = f"{executor.job_dir}:/nemo_run"
            return [container, mount, details["working_dir"], *shlex.split(command)], details["environment"]
        volume = self.folder / "volume"
        shutil.rmtree(volume, ignore_errors=True)
        if kind in ("LeptonExecutor", "DGXCloudExecutor"):
            argv, env, self.workloads = clouds.submit(job, self.folder)
            return argv, env
        if executor.workdir_pvc:
            code = volume / os.path.relpath(executor.code_dir, executor.workdir_pvc_path)
            for source in filter(None, [executor.job_dir, executor.workdir_local_path]):
                shutil.copytree(source, code, dirs_exist_ok=True)
        # A pod sees nothing of the submitter's directories.
        hidden = [f"{self.folder / 'empty'}:{each}" for each in (executor.job_dir, executor.workdir_local_path) if each]
        (self.folder / "empty").mkdir(exist_ok=True)
        mounts = [*hidden, *([f"{volume}:{executor.workdir_pvc_path}"] if executor.workdir_pvc else [])]
        return [container, ",".join(mounts), "/", *request.cmd], executor.env_vars

    def run(self, task, executor, **details):
        with mock.patch.dict(os.environ, self.env):
            job = self.package(task, executor, **details)
        return self.execute(job)

    def execute(self, job, **variables):
        with mock.patch.dict(os.environ, self.env):
            argv, env = self.command(job)
        return self.start(argv, env, **variables)

    def start(self, argv, env, **variables):
        self.report.unlink(missing_ok=True)
        result = subprocess.run(
            argv,
            env={**env, **self.env, **variables},
            cwd=self.folder,
            input="from stdin",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        report = json.loads(self.report.read_text()) if self.report.exists() else None
        from_slurm = "".join(path.read_text() for path in self.folder.glob("home/**/log-*.out"))
        return SimpleNamespace(code=result.returncode, log=result.stdout + from_slurm, report=report)


def assert_same_but_bound(plain, wrapped):
    assert plain.report, plain.log
    assert wrapped.report, wrapped.log
    assert "status=bound" in wrapped.report["environment"]["NEMO_NUMA_BOUND"]
    environment = without_hook(wrapped.report["environment"])
    assert wrapped.report["policy"] == DEFAULT_POLICY
    assert {**wrapped.report, "environment": environment, "policy": plain.report["policy"]} == plain.report
    assert wrapped.code == plain.code
