"""Real Helm against a real API server."""

import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest

from nemo_numa._cli.cluster import options
from nemo_numa._cluster import names
from nemo_numa._cluster.names import CLUSTER_RUNTIME, CONFIG_MAP, CRD, DAEMON_SET, DEPLOYMENT, NAMESPACE, NRT
from nemo_numa._cluster.setup import manifests
from tests.cluster.support.control_plane import BIN, CONTEXT, SECRET, VOLCANO_JOB, VOLCANO_QUEUE, eventually
from tests.cluster.support.installation import CHART_FLAGS, CHARTS, install, try_install
from tests.cluster.support.objects import container, node, nrt, pod, runtime, trainjob
from tests.support.cli import assert_one_clear_line
from tests.support.in_process import cluster_command

HOME = "numa-scheduler"


def pod_spec(plane, kind, name, namespace=HOME):
    return plane.api.get(kind, name, namespace)["spec"]["template"]["spec"]


def trainer_pod(found):
    return found["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]


def uninstall(*flags):
    return cluster_command("uninstall", "--yes", "--json", *flags).json


def is_deleted(plane, namespace):
    return "deletionTimestamp" in plane.api.get(NAMESPACE, namespace)["metadata"]


def test_install_upgrade_and_uninstall(plane):
    plane.create(node(), node("unlabelled", labels={}), runtime())
    first = install("--runtime", "torch-distributed")
    assert first["warnings"] == ["--gpu-node-selector misses these GPU nodes: unlabelled"]
    assert pod_spec(plane, DAEMON_SET, "numa-topology-updater")["nodeSelector"] == {"nvidia.com/gpu.present": "true"}
    assert not plane.api.get(CRD, "podgroups.example.com")
    crd = plane.api.get(CRD, NRT.crd)

    install("--infra-node-selector", "pool=1e3,spot=n", "--infra-toleration", "infra=yes:NoSchedule")
    scheduler = pod_spec(plane, DEPLOYMENT, "numa-scheduler")
    assert scheduler["nodeSelector"] == {"pool": "1e3", "spot": "n"}
    assert scheduler["tolerations"] == [{"key": "infra", "operator": "Equal", "value": "yes", "effect": "NoSchedule"}]
    assert plane.api.get(CRD, NRT.crd)["metadata"]["uid"] == crd["metadata"]["uid"]
    assert_one_clear_line(try_install("--yes", "--namespace", "other"), 2, "already-installed", HOME)

    removal = uninstall()
    assert "with its CRDs" in removal["changes"][-2]
    assert plane.names_of(DEPLOYMENT) == plane.names_of(DAEMON_SET) == []
    assert plane.names_of(CLUSTER_RUNTIME) == ["torch-distributed"]
    assert is_deleted(plane, HOME), removal
    eventually(lambda: not plane.api.get(CRD, NRT.crd))
    assert uninstall()["changes"] == []


def test_a_forgotten_flag_resets_nothing(plane):
    install("--gpu-node-selector", "pool=gpu", "--scheduler-image", "example.com/scheduler:1")
    refused = try_install("--yes", "--gpu-node-selector", "rack=7")
    assert_one_clear_line(refused, 2, "flags-forgotten", "installed with --scheduler-image, which")
    assert pod_spec(plane, DAEMON_SET, "numa-topology-updater")["nodeSelector"] == {"pool": "gpu"}
    install("--reset")
    assert pod_spec(plane, DAEMON_SET, "numa-topology-updater")["nodeSelector"] == {"nvidia.com/gpu.present": "true"}
    install()


def test_what_others_made_survives(plane):
    plane.serve(NRT)
    install()
    plane.create(CONFIG_MAP.new("notes", HOME, labels={}))
    assert "ConfigMap notes" in uninstall()["warnings"][0]
    assert plane.api.serves(NRT)
    assert not is_deleted(plane, HOME)
    assert plane.names_of(CONFIG_MAP, HOME) == ["notes"]


def test_the_rendered_commands_install_it_and_those_releases_are_not_ours(plane, tmp_path):
    for command in cluster_command("render", tmp_path, "--json", *CHART_FLAGS[HOME]).json["commands"]:
        subprocess.run(shlex.split(command), cwd=tmp_path, check=True, capture_output=True)
    assert_one_clear_line(try_install("--yes"), 2, "not-ours", "--runtime-only")
    assert "still holds" in uninstall()["warnings"][0]
    assert plane.names_of(DEPLOYMENT) == ["numa-scheduler"]


def test_an_updater_that_is_there_is_not_doubled(plane):
    labels = {"role": "topology-updater"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    plane.create(
        DAEMON_SET.new("theirs", "default", labels={}, spec={"selector": {"matchLabels": labels}, "template": template})
    )
    plane.serve(NRT)
    report = try_install("--dry-run", "--json").json
    assert "DaemonSet default/theirs" in report["warnings"][0]
    assert not any("numa-topology" in change for change in report["changes"])


def test_volcano_and_its_exporter(plane):
    plane.create(runtime())
    flags = ("--runtime", "torch-distributed", "--policy", "restricted")
    install(*flags, scheduler="volcano")
    again = install(*flags, "--exporter-image", "example.com/numatopo:2", scheduler="volcano")
    assert {change.split()[0] for change in again["changes"]} == {"upgrade", "update"}
    exporter = pod_spec(plane, DAEMON_SET, "numa-resource-exporter", "volcano-system")
    assert exporter["containers"][0]["image"] == "example.com/numatopo:2"
    clone = trainer_pod(plane.api.get(CLUSTER_RUNTIME, "torch-distributed-numa-volcano"))
    assert clone["spec"]["schedulerName"] == "volcano"
    assert clone["metadata"]["annotations"] == {names.VOLCANO_POLICY_ANNOTATION: "restricted"}

    assert uninstall()["changes"] == []
    assert any("with its CRDs" in change for change in uninstall("--scheduler", "volcano")["changes"])
    assert plane.names_of(DAEMON_SET) == plane.names_of(names.CLUSTER_ROLE, labels=names.OWNER_LABEL) == []


@pytest.mark.parametrize("answer", ["", "n\n"])
def test_it_names_the_context_and_changes_nothing_without_a_yes(plane, answer):
    result = try_install(stdin=answer)
    assert result.returncode == 2
    assert f"In context {CONTEXT} ({plane.address})" in result.stderr
    assert "--yes" in result.stderr.splitlines()[-1]
    assert not plane.api.get(NAMESPACE, HOME)


def test_a_dry_run_picks_the_chart_of_the_clusters_version(plane):
    report = cluster_command("install", "--dry-run", "--json").json
    minor = plane.api.version().split(".")[1]
    assert f"from scheduler-plugins 0.{minor}." in report["changes"][-1]
    assert not report["made"]
    assert not plane.api.get(NAMESPACE, HOME)


def test_a_chart_that_fails_gives_one_line_and_can_be_tried_again(plane, tmp_path, monkeypatch):
    monkeypatch.setenv("HELM_KUBETOKEN", "nobody")  # It must not reach Helm.
    (tmp_path / "broken.tgz").write_text("not an archive")
    result = try_install("--yes", "--scheduler-chart", tmp_path / "broken.tgz")
    assert result.returncode == 2
    assert "helm upgrade failed: Error" in result.stderr.splitlines()[-1]
    assert [change.split()[0] for change in install()["changes"]] == ["upgrade", "install"]


def test_sigterm_lets_helm_end_in_good_order(plane, monkeypatch, tmp_path):
    helm = tmp_path / "bin" / "helm"
    helm.parent.mkdir()
    helm.write_text("#!/bin/sh\ntrap 'touch $0.ended; exit' TERM\ntouch $0.started\nwhile :; do sleep 0.1; done\n")
    helm.chmod(0o755)
    monkeypatch.setenv("PATH", str(helm.parent), prepend=os.pathsep)
    with subprocess.Popen([sys.executable, "-m", "nemo_numa", "cluster", "uninstall", "--yes"]) as process:
        try:
            eventually(helm.with_suffix(".started").exists)
        finally:
            process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert helm.with_suffix(".ended").exists()


def test_a_missing_helm(plane, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    for command in ("install", "uninstall"):
        assert_one_clear_line(cluster_command(command, "--yes"), 2, "missing-helm")
    assert plane.names_of(SECRET) == []


@pytest.mark.parametrize(
    ("crd", "reference"),
    [
        ("clustertrainingruntimes-v2.1.0", "torch-distributed"),
        ("clustertrainingruntimes-v2.3.0", "torch-distributed"),
        ("trainingruntimes-v2.1.0", "default/torch-distributed"),
    ],
)
def test_a_cloned_runtime_passes_trainers_schema(plane, upstream_crd, crd, reference):
    namespace = reference.rpartition("/")[0]
    kind = names.NAMESPACED_RUNTIME if namespace else CLUSTER_RUNTIME
    plane.serve(kind, upstream_crd(crd))
    plane.create(runtime(namespace=namespace))
    source = plane.api.get(kind, "torch-distributed", namespace)
    result = cluster_command("install", "--runtime-only", "--runtime", reference, stdin="y\n")
    assert result.returncode == 0, result.stderr
    clone = plane.api.get(kind, "torch-distributed-numa-scheduler", namespace)
    assert trainer_pod(clone)["spec"].pop("schedulerName") == "numa-scheduler"
    assert clone["spec"] == source["spec"]
    assert set(clone["metadata"]["labels"]) == {"trainer.kubeflow.org/framework", names.OWNER_LABEL}
    assert plane.api.get(kind, "torch-distributed", namespace) == source


def test_runtimes_that_cannot_be_cloned(plane):
    def clone(name):
        return cluster_command("install", "--yes", "--runtime-only", "--runtime", name)

    assert_one_clear_line(clone("torch"), 2, "missing-crd", "Trainer")
    plane.create(runtime("torch"), runtime("torch-numa-scheduler"))
    assert_one_clear_line(clone("jax"), 2, "no-runtime", "choose one of torch")
    assert_one_clear_line(clone("torch"), 2, "not-ours", "torch-numa-scheduler")


def test_the_updater_reads_the_file_of_a_kubelet_that_lags_behind_and_gets_no_permission(plane):
    def host_paths():
        volumes = pod_spec(plane, DAEMON_SET, "numa-topology-updater").get("volumes", ())
        return [volume["hostPath"]["path"] for volume in volumes]

    plane.create(node("new", info={"kubeletVersion": "v1.33.0"}))
    plane.create(node("cpu-only", gpus=0, labels={}, info={"kubeletVersion": "v1.31.0"}))
    install()
    assert host_paths() == []

    ours = names.Scheduler.NUMA
    plane.create(node("old", info={"kubeletVersion": "v1.32.9-eks-1"}))
    plane.create(names.CLUSTER_ROLE.new("numa-topology-kubelet-proxy", labels=ours.labels))
    assert_one_clear_line(try_install("--yes"), 2, "v1.32.9-eks-1", "--kubelet-config")
    install("--kubelet-config", "/etc/kubelet.json")
    assert host_paths() == ["/etc/kubelet.json"]
    assert plane.names_of(names.CLUSTER_ROLE, labels=ours.selector) == []


def test_uninstall_deletes_nobodys_volcano_jobs_or_queues(plane, monkeypatch):
    def refusal(*flags):
        result = cluster_command("uninstall", "--scheduler", "volcano", *flags)
        assert result.returncode == 2 and "(code=in-use)" in result.stderr
        assert plane.names_of(DEPLOYMENT) and plane.names_of(DAEMON_SET)
        return result.stderr.splitlines()[-1]

    job, queue = VOLCANO_JOB, VOLCANO_QUEUE
    install(scheduler="volcano")
    for kind in (job, queue):
        plane.await_crd(kind)
    for name in ("default", "root"):
        plane.api.create(queue.new(name, labels={}))
    with monkeypatch.context() as patch:  # The job is submitted while uninstall waits for its answer.
        patch.setattr(options, "confirm", lambda *_: plane.api.create(job.new("llama", "default", labels={})))
        assert "would delete Job default/llama." in refusal()
    plane.api.create(queue.new("team", labels={}))
    assert "Job default/llama, Queue team" in refusal("--yes")
    plane.api.delete(job, "llama", "default")
    plane.api.delete(queue, "team")
    assert uninstall("--scheduler", "volcano")["made"]


def test_uninstall_strands_no_job(plane):
    plane.serve(names.TRAIN_JOB)
    plane.create(runtime(), names.SERVICE_ACCOUNT.new("default", "default", labels={}))
    install("--runtime", "torch-distributed")
    plane.await_crd(NRT)
    plane.create(nrt())
    for found in (pod(container()), trainjob(runtime_name="torch-distributed-numa-scheduler")):
        plane.api.create({**found, "metadata": {"name": "train", "namespace": "default"}})
    assert_one_clear_line(cluster_command("uninstall", "--yes"), 2, "TrainJob default/train, Pod default/train")
    plane.api.delete(names.TRAIN_JOB, "train", "default")
    plane.set_status(names.POD, "train", "default", phase="Succeeded")
    assert uninstall()["made"]


def test_an_installation_that_cannot_work_is_refused_before_any_change(plane):
    with_gangs = runtime()
    with_gangs["spec"]["podGroupPolicy"] = {"volcano": {}}
    plane.create(with_gangs, NAMESPACE.new("strict", labels={manifests.POD_SECURITY_LABEL: "baseline"}))
    assert_one_clear_line(try_install("--yes", "--namespace", "strict"), 2, "pod-security", "--namespace")
    assert_one_clear_line(try_install("--yes", "--runtime", "torch-distributed"), 2, "gang-ignored", "volcano")
    assert plane.names_of(DEPLOYMENT) == []
    assert try_install("--dry-run", "--runtime", "torch-distributed", scheduler="volcano").returncode == 0


def test_helm_does_not_see_the_working_directory_but_relative_paths_hold(plane, tmp_path, monkeypatch):
    shutil.copytree(CHARTS / "volcano", tmp_path / "volcano")
    shutil.copy(plane.kubeconfig, tmp_path / "config")
    helm = tmp_path / "bin" / "helm"
    helm.parent.mkdir()
    # Like Helm 3.19, which takes such a folder for the chart in the repository.
    helm.write_text(f'#!/bin/sh\n[ ! -e volcano ] && exec {shlex.quote(str(BIN / "helm"))} "$@"\n')
    helm.chmod(0o755)
    monkeypatch.setenv("PATH", "bin", prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    install("--kubeconfig", "config", "--scheduler-chart", "volcano", scheduler="volcano")
    assert plane.names_of(DEPLOYMENT) == ["volcano-scheduler"]
