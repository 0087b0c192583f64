import functools
import json
import os
from unittest import mock

import pytest
import yaml

from nemo_numa._cluster import names
from nemo_numa._cluster.names import POD
from nemo_numa._cluster.schedulers import PROFILES
from nemo_numa._rank.errors import InputError
from tests.cluster.support.control_plane import BIN, control_plane
from tests.cluster.support.dra import judge_on
from tests.cluster.support.gpu_node import running_gpu_node
from tests.cluster.support.installation import install, mark_ready
from tests.cluster.support.objects import listing
from tests.support.in_process import cluster_command
from tests.support.paths import ROOT, require_program


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups, and before -m deselects.
def pytest_collection_modifyitems(items):
    for item in items:
        if "plane" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.slow)
            item.add_marker(pytest.mark.xdist_group("apiserver"))


@pytest.fixture(scope="session")
def _manual():
    return "".join(path.read_text() for path in (ROOT / "docs").rglob("*.md"))


@pytest.fixture(autouse=True)
def _every_error_is_in_the_manual(_manual):
    codes = set()
    make_error = InputError.__init__

    def recording(error, code, *details):
        codes.add(code)
        make_error(error, code, *details)

    with mock.patch.object(InputError, "__init__", recording):
        yield
    assert [code for code in codes if f"`{code}`" not in _manual] == []


@pytest.fixture(scope="package")
def _shared_plane(tmp_path_factory):
    """It ends with these tests, because even an idle API server uses CPU time."""
    with control_plane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane


@pytest.fixture
def plane(_shared_plane, monkeypatch, tmp_path):
    """An empty cluster, which KUBECONFIG names; and a real Helm on the PATH, with a home of its own."""
    require_program("helm", BIN)
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("KUBECONFIG", str(_shared_plane.kubeconfig))
    for name in [name for name in os.environ if name.startswith("HELM_")]:
        monkeypatch.delenv(name)
    for part in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"HELM_{part}_HOME", str(tmp_path / "helm"))
    monkeypatch.setenv("KUBECACHEDIR", str(tmp_path / "kube-cache"))
    _shared_plane.reset()
    return _shared_plane


@pytest.fixture(scope="session")
def upstream_crd(shared_data):
    @functools.cache
    def load(name):
        return yaml.load((shared_data / "k8s" / "crds" / f"{name}.yaml").read_text(), yaml.CSafeLoader)

    return load


@pytest.fixture
def save(tmp_path):
    def save(name, *objects):
        (tmp_path / name).write_text(json.dumps(listing(*objects)))
        return tmp_path / name

    return save


@pytest.fixture
def fit(save):
    """`cluster fit --json` for a pod on these objects."""

    def fit(pod, *objects, flags=()):
        return cluster_command("fit", save("pod.json", pod), "--from", save("nodes.json", *objects), "--json", *flags)

    return fit


@pytest.fixture
def make_executor(plane, monkeypatch):
    import nemo_run

    # The client reads KUBECONFIG once, when it is imported.
    monkeypatch.setattr("kubernetes.config.kube_config.KUBE_CONFIG_DEFAULT_LOCATION", str(plane.kubeconfig))
    return functools.partial(nemo_run.KubeflowExecutor, image="example.com/train:1", gpus_per_node=4)


@pytest.fixture(scope="module")
def _shared_gpu_node(_shared_plane, tmp_path_factory):
    with running_gpu_node(_shared_plane, tmp_path_factory.mktemp("gpu-node")) as gpu_node:
        yield gpu_node


@pytest.fixture
def cluster(plane, _shared_gpu_node):
    """Installs a scheduler, publishes a topology, and returns the stand-in node."""

    def set_up(topology):
        scheduler = names.Scheduler.NUMA if topology["kind"] == names.NRT.name else names.Scheduler.VOLCANO
        _shared_gpu_node.reset()
        _shared_gpu_node.register()
        install(scheduler=scheduler.value)
        mark_ready(plane)
        plane.await_crd(scheduler.topology_kind)
        home = PROFILES[scheduler].default_namespace
        spec = {"nodeName": "n1", "containers": [{"name": "scheduler", "image": "a"}]}
        labels = {"component": "scheduler", "app": "volcano-scheduler"}
        account = names.SERVICE_ACCOUNT.new("default", home, labels={})
        plane.create(topology, account, POD.new("scheduler", home, labels=labels, spec=spec))
        plane.set_status(POD, "scheduler", home, phase="Running")
        return _shared_gpu_node

    return set_up


@pytest.fixture
def judge(plane):
    with judge_on(plane) as judge:
        yield judge
