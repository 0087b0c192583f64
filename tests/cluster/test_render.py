"""What render writes, judged by the programs that read it: Helm, kubectl, the API server and kubeadm."""

import resource
import shlex
import subprocess

import pytest
import yaml

from nemo_numa._cluster import names
from tests.cluster.support.control_plane import BIN
from tests.cluster.support.installation import CHART_FLAGS, CHARTS, mark_ready
from tests.support.cli import assert_one_clear_line, nemo_numa
from tests.support.in_process import cluster_command
from tests.support.paths import require_program

# With the version and the address given, kubeadm looks nothing up.
KUBEADM_CLUSTER = """
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.1}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.0
---
"""


@pytest.fixture
def render(tmp_path):
    def render(*flags):
        result = cluster_command("render", tmp_path / "out", "--json", *flags)
        files = {path.name: next(yaml.safe_load_all(path.read_text())) for path in (tmp_path / "out").iterdir()}
        assert sorted(result.json["files"]) == sorted(str(tmp_path / "out" / name) for name in files)
        return files, result.json

    return render


@pytest.fixture
def apply(plane, render, tmp_path):
    """Render for the stand-in charts, and run the printed commands in a shell."""

    def apply(scheduler, *flags):
        for command in render(*CHART_FLAGS[scheduler], *flags)[1]["commands"]:
            done = subprocess.run(command, shell=True, cwd=tmp_path / "out", capture_output=True, text=True)
            assert done.returncode == 0, done.stderr

    return apply


@pytest.mark.parametrize("scheduler", list(names.Scheduler), ids=lambda scheduler: scheduler.value)
def test_the_printed_commands_give_an_installation_that_doctor_passes(plane, apply, scheduler):
    apply(scheduler.value, "--namespace", "elsewhere")
    plane.await_crd(scheduler.topology_kind)
    mark_ready(plane)
    checks = cluster_command("doctor", "--json", "--scheduler", scheduler.value).checks
    for check in ("releases", "crd", "exporter", "scheduler"):
        assert checks[check]["status"] == "PASS", checks[check]
    assert "elsewhere/" in checks["exporter"]["detail"]


def test_labels_that_look_like_numbers_reach_the_server_as_text(plane, apply):
    labels = {"a": "1e3", "b": "y", "c": "0o7", "d": "true", "e": ""}
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    apply("numa-scheduler", "--gpu-node-selector", selector, "--infra-toleration", "pool=n:NoSchedule")
    (updater,) = plane.api.list(names.DAEMON_SET)
    assert updater["spec"]["template"]["spec"]["nodeSelector"] == labels
    (scheduler,) = plane.api.list(names.DEPLOYMENT)
    (toleration,) = scheduler["spec"]["template"]["spec"]["tolerations"]
    assert toleration == {"key": "pool", "operator": "Equal", "value": "n", "effect": "NoSchedule"}


def test_volcanos_exporter_may_run_and_publish_and_no_more(plane, apply, upstream_crd):
    apply("volcano")
    plane.serve(names.NUMATOPOLOGY, upstream_crd("volcano-numatopologies-v1.15.1"))
    (daemons,) = plane.api.list(names.DAEMON_SET)
    pod = daemons["spec"]["template"]["spec"]
    plane.create(names.POD.new("exporter", "volcano-system", labels={}, spec=pod))

    account = f"--as=system:serviceaccount:volcano-system:{pod['serviceAccountName']}"
    for verb in ("get", "create", "update"):
        assert plane.kubectl("auth", "can-i", verb, "numatopologies", account).strip() == "yes"
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        plane.kubectl("auth", "can-i", "get", "secrets", account)
    assert refusal.value.stdout.strip() == "no"


@pytest.mark.slow
def test_kubeadm_knows_every_kubelet_setting(render, tmp_path):
    def validate(kubelet_config):
        (tmp_path / "kubeadm.yaml").write_text(KUBEADM_CLUSTER + kubelet_config)
        command = [require_program("kubeadm", BIN), "config", "validate", "--config", tmp_path / "kubeadm.yaml"]
        return subprocess.run(command, capture_output=True, text=True)

    render()
    text = (tmp_path / "out" / "kubelet-config.yaml").read_text()
    accepted = validate(text)
    assert (accepted.returncode, accepted.stderr) == (0, "")
    assert "numaNodes" in validate(text.replace("numaNode", "numaNodes")).stderr


def test_the_values_avoid_the_charts_traps(render):
    files, report = render()
    nfd, scheduler = files["numa-topology.values.yaml"], files["numa-scheduler.values.yaml"]
    assert not any([nfd["master"]["enable"], nfd["worker"]["enable"], nfd["gc"]["enable"], nfd["postDeleteCleanup"]])
    assert nfd["topologyUpdater"]["updateInterval"] == "15s"
    assert nfd["topologyUpdater"]["nodeSelector"] == {"nvidia.com/gpu.present": "true"}
    assert scheduler["plugins"] == {"enabled": ["NodeResourceTopologyMatch"], "disabled": []}
    assert scheduler["pluginConfig"][0]["args"] == {"scoringStrategy": {"type": "MostAllocated"}}
    helm = [shlex.split(command) for command in report["commands"][1:]]
    assert [(command[3], "--skip-crds" in command) for command in helm] == [
        ("numa-topology", True),
        ("numa-scheduler", True),
    ]
    assert "--kubernetes-version" in report["warnings"][0]


def test_the_kubelets_reserved_memory_adds_up(render):
    """The rule is the kubelet's, from "Control Memory Management Policies on a Node"."""
    from kubernetes.utils import parse_quantity

    kubelet = render("--policy", "restricted")[0]["kubelet-config.yaml"]
    parts = (
        kubelet["kubeReserved"]["memory"],
        kubelet["systemReserved"]["memory"],
        kubelet["evictionHard"]["memory.available"],
    )
    assert parse_quantity(kubelet["reservedMemory"][0]["limits"]["memory"]) == sum(map(parse_quantity, parts))
    policies = [kubelet[f"{manager}ManagerPolicy"] for manager in ("topology", "cpu", "memory")]
    assert policies == ["restricted", "static", "Static"]


@pytest.mark.parametrize(
    ("flags", "version"),
    [
        (["1.30"], "0.30.12"),
        (["v1.33.4-eks-1"], "0.33.5"),
        (["1.35"], "0.34.7"),
        (["1.40", "--chart-version", "0.40.1"], "0.40.1"),
    ],
)
def test_the_scheduler_matches_the_cluster(render, flags, version):
    commands = render("--kubernetes-version", *flags)[1]["commands"]
    (scheduler,) = [command for command in commands if "--install numa-scheduler " in command]
    assert f"--version {version} " in scheduler


@pytest.mark.parametrize(
    ("image", "registry", "controller"),
    [
        ("team/vc-scheduler:gpu", None, None),
        ("example.com:5000/team/vc-scheduler:gpu", "example.com:5000", "team/vc-controller-manager"),
    ],
)
def test_volcano_with_its_gpu_builds(render, tmp_path, image, registry, controller):
    images = ("--scheduler-image", image, "--exporter-image", "example.com/numatopo:gpu")
    flags = ("--scheduler", "volcano", "--volcano-gpus", *images)
    assert_one_clear_line(cluster_command("render", tmp_path / "out", *flags), 2, "crd-drops-gpus", "--scheduler-chart")
    values = render(*flags, "--scheduler-chart", CHARTS / "volcano")[0]["volcano.values.yaml"]
    basic = values["basic"]
    assert (basic["scheduler_image_name"], basic["scheduler_image_tag_version"]) == ("team/vc-scheduler", "gpu")
    assert (basic.get("image_registry"), basic.get("controller_image_name")) == (registry, controller)
    tiers = yaml.safe_load(values["custom"]["scheduler_config_override"])["tiers"]
    assert {"gang", "predicates", "numa-aware"} <= {plugin["name"] for tier in tiers for plugin in tier["plugins"]}
    *_, daemons = yaml.safe_load_all((tmp_path / "out" / "resource-exporter.yaml").read_text())
    (exporter,) = daemons["spec"]["template"]["spec"]["containers"]
    assert exporter["image"] == "example.com/numatopo:gpu"
    assert exporter["args"][-1].startswith("--device-plugin-checkpoint=")


def test_a_charts_path_stays_one_word_and_one_line(render, tmp_path):
    chart = tmp_path / "a b;$(c)\nkind: x.tgz"
    chart.touch()
    files, report = render("--scheduler-chart", chart)
    assert str(chart) in shlex.split(report["commands"][-1])
    assert "kind" not in files["numa-scheduler.values.yaml"]


def test_an_edited_file_is_kept_unless_forced(render, tmp_path):
    render()
    render()
    edited = tmp_path / "out" / "kubelet-config.yaml"
    edited.write_text("mine: 1\n")
    assert_one_clear_line(cluster_command("render", tmp_path / "out"), 2, "--force")
    assert edited.read_text() == "mine: 1\n"
    assert render("--force")[0]["kubelet-config.yaml"]["kind"] == "KubeletConfiguration"
    assert_one_clear_line(cluster_command("render", edited), 2, "unwritable-file")


def test_a_write_that_fails_leaves_the_old_files_whole(render, tmp_path):
    render()
    folder = tmp_path / "out"
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    room = len(before["namespace.yaml"]) + 10  # For the first file, and not for the others.

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    flags = ("--force", "--namespace", "other")
    no_bytecode = {"PYTHONDONTWRITEBYTECODE": "1"}
    result = nemo_numa("cluster", "render", folder, *flags, env=no_bytecode, preexec_fn=limit_file_size)
    assert_one_clear_line(result, 2, "unwritable-file", "File too large")
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    "flags",
    [
        ("--namespace", "a/b"),
        ("--gpu-node-selector", "a: b\nc"),
        ("--infra-toleration", "a:Never"),
        ("--scheduler-image", "no-tag"),
        ("--scheduler-chart", "missing"),
        ("--volcano-gpus",),
        ("--kubelet-config", "a: b"),
        ("--kubernetes-version", "1.32.4-gke.1"),
        ("--chart-version", "--wait"),
        ("--kubernetes-version", "1.29"),
        ("--kubernetes-version", "1.36"),
    ],
)
def test_a_bad_option_writes_nothing(tmp_path, flags):
    assert_one_clear_line(cluster_command("render", tmp_path / "out", *flags), 2, flags[-1].split("\n")[0])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "is_old"),
    [
        *((["--kubernetes-version", f"1.{minor}"], minor < 33) for minor in range(30, 36)),
        (["--chart-version", "0.31.8"], True),
        ([], False),
    ],
)
def test_only_old_kubelets_make_the_updater_read_their_file(render, flags, is_old):
    files, _ = render(*flags)
    path = files["numa-topology.values.yaml"]["topologyUpdater"].get("kubeletConfigPath")
    assert path == ("/var/lib/kubelet/config.yaml" if is_old else None)
    assert "nodes/proxy" not in str(files)


def test_the_limit_on_numa_nodes_is_named_with_its_cost(render):
    report = render("--kubernetes-version", "1.34")[1]
    assert report["warning_codes"] == ["many-numa-nodes"]
    assert "max-allowable-numa-nodes" in report["warnings"][0]
    assert "hang" in report["warning_remedies"][0]
    assert render("--kubernetes-version", "1.34", "--policy", "none", "--force")[1]["warnings"] == []


def test_volcanos_moving_image_is_not_pulled_again_and_can_be_pinned(render, tmp_path):
    def exporter(*flags):
        report = render("--scheduler", "volcano", "--force", *flags)[1]
        *_, daemons = yaml.safe_load_all((tmp_path / "out" / "resource-exporter.yaml").read_text())
        return daemons["spec"]["template"]["spec"]["containers"][0], "image-not-pinned" in report["warning_codes"]

    moving, warned = exporter()
    assert (moving["imagePullPolicy"], warned) == ("IfNotPresent", True)
    digest = f"{moving['image']}@sha256:{'0' * 64}"
    pinned, warned = exporter("--exporter-image", digest)
    assert (pinned["image"], warned) == (digest, False)
