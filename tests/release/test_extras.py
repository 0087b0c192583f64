"""Each extra installed alone, at the newest releases that it allows. scripts/setup-tools makes the venvs."""

import json

import pytest

from tests.cluster.support.objects import node, nrt
from tests.release.package import V1_0, Package, stdout_of
from tests.release.ranks import TwoNodes
from tests.submit.jobs import KUBECONFIG
from tests.support.cli import OWN_PID_NAMESPACE
from tests.support.paths import ROOT, TOOLS, require_program

pytestmark = pytest.mark.slow

IMPORTABLE = "import importlib.util as u, sys; print(*filter(u.find_spec, sys.argv[1:]))"
SUBMIT = """
import nemo_run as run, nemo_numa
task = run.Script(inline="echo $NEMO_NUMA_BOUND >$MARKER")
with run.Experiment("alone") as experiment:
    experiment.add(task, executor=run.LocalExecutor(), plugins=[nemo_numa.NumaPlugin()])
    experiment.run()
print(nemo_numa.use_numa_scheduler(run.KubeflowExecutor()).runtime_ref)
"""


def installed_with(extra):
    return Package(ROOT, require_program("python", TOOLS / f"extra-{extra}" / "bin"))


@pytest.mark.parametrize(
    ("extra", "present", "absent"),
    [
        ("none", "", "kubernetes nemo_run prometheus_client torch"),
        ("cluster", "kubernetes", "nemo_run prometheus_client torch"),
        ("monitor", "prometheus_client", "kubernetes nemo_run torch"),
        ("nemo-run", "kubernetes nemo_run", "torch"),  # NeMo-Run's own dependencies bring prometheus_client.
        ("torch", "torch", "kubernetes nemo_run prometheus_client"),
    ],
)
def test_it_is_alone(extra, present, absent, tmp_path):
    found = installed_with(extra).python("-c", IMPORTABLE, *present.split(), *absent.split(), cwd=tmp_path)
    assert stdout_of(found).split() == present.split()


def test_no_extra(tmp_path):
    package = installed_with("none")
    assert "cluster" in stdout_of(package.command("--help", cwd=tmp_path))
    assert json.loads(stdout_of(package.command("check", "--numa-nodes", "0", "--json", cwd=tmp_path)))["ok"]
    assert "0000:" in stdout_of(package.command("plan", "--topology", V1_0.frozen / "capture.json", cwd=tmp_path))
    assert "pip install '.[cluster]'" in package.command("cluster", "doctor", cwd=tmp_path).stderr
    assert "pip install '.[monitor]'" in package.command("monitor", "--once", cwd=tmp_path).stderr


@pytest.mark.xdist_group("release-cluster")
def test_cluster(api_server, tmp_path):
    package, target = installed_with("cluster"), ["--kubeconfig", api_server.kubeconfig, "--json"]
    api_server.create(node(), nrt())
    fit = package.command("cluster", "fit", "--gpus", "1", *target, cwd=tmp_path)
    assert [found["name"] for found in json.loads(stdout_of(fit))["nodes"]] == ["n1"]

    doctor = package.command("cluster", "doctor", *target, cwd=tmp_path)
    assert (doctor.returncode, doctor.stderr) == (1, "")  # No scheduler is installed.
    statuses = {check["check"]: check["status"] for check in json.loads(doctor.stdout)["checks"]}
    assert statuses["topology-objects"] == "PASS"


def test_monitor(standins, tmp_path):
    package = installed_with("monitor")
    host = TwoNodes(tmp_path, standins, installed=package)
    monitor = [package.interpreter, "-m", "nemo_numa", "monitor", "--once"]
    metrics = host.run([*OWN_PID_NAMESPACE, *monitor], {"PYTHONPATH": str(package.parent)}).stdout
    assert "nemo_numa_collection_success 1.0" in metrics.splitlines()


def test_nemo_run(tmp_path):
    (tmp_path / "kubeconfig").write_text(json.dumps(KUBECONFIG))
    env = {"KUBECONFIG": str(tmp_path / "kubeconfig"), "MARKER": str(tmp_path / "marker"), "NEMO_NUMA_NODES": "0"}
    (tmp_path / "submit.py").write_text(SUBMIT)
    output = stdout_of(installed_with("nemo-run").python("submit.py", cwd=tmp_path, env=env))
    assert "status=bound" in (tmp_path / "marker").read_text()
    assert output.splitlines()[-1] == "torch-distributed-numa-scheduler"


def test_torch(standins, tmp_path):
    """Without a GPU, bench gets as far as asking torch for one."""
    env = {**standins.driver(["0000:18:00.0"]), "NEMO_NUMA_NODES": "0"}
    bench = installed_with("torch").command("bench", "--size", "8", "--rounds", "1", "--json", cwd=tmp_path, env=env)
    result = json.loads(stdout_of(bench))
    assert "Warning" not in bench.stderr  # As torch gives where numpy is missing.
    assert result["copies"]
    assert result["gpus"] or "no-cuda" in [notice["code"] for notice in result["warnings"]]
