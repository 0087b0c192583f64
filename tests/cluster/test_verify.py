import signal
import subprocess
import sys

import pytest
import yaml

from nemo_numa._cluster import names
from nemo_numa._cluster.doctor.findings import Diagnosis
from nemo_numa._cluster.model.objects import as_object
from nemo_numa._cluster.model.topology import read_node_resource_topology
from nemo_numa._cluster.names import NAMESPACE
from nemo_numa._cluster.verify import results
from nemo_numa._cluster.verify.evidence import EvidenceFolder
from nemo_numa._cluster.verify.pods import probe_command
from nemo_numa._cluster.verify.workspace import workspace
from nemo_numa._submit.archive import zip_as_argument
from tests.cluster.support.control_plane import eventually
from tests.cluster.support.gpu_node import container_state
from tests.cluster.support.objects import node, nrt, numatopology
from tests.support.cli import assert_one_clear_line
from tests.support.in_process import cluster_command

STEPS = ("probe", "aligned-job", "spanning-job", "scheduler-log")


def live_workspaces(plane):
    found = plane.api.list(NAMESPACE, labels=f"{names.OWNER_LABEL}=verify")
    return [one["metadata"]["name"] for one in found if "deletionTimestamp" not in one["metadata"]]


@pytest.fixture
def verify(plane, tmp_path):
    def verify(expected, *flags):
        result = cluster_command("verify", "--yes", "--json", "--timeout", 200, "--out", tmp_path / "out", *flags)
        assert " ".join(result.checks[step]["status"] for step in STEPS) == expected, result.stderr
        assert result.returncode == int(expected != "PASS PASS PASS PASS") == int(not result.json["ok"])
        assert live_workspaces(plane) == []
        return result.checks

    return verify


def test_a_cluster_that_aligns(cluster, verify, tmp_path):
    gpu_node = cluster(nrt())
    checks = verify("PASS PASS PASS PASS")
    assert checks["probe"]["detail"].startswith("GPUs: 4 on NUMA node 0, 4 on NUMA node 1")
    assert checks["aligned-job"]["detail"] == "GPUs: 2 on NUMA node 0; CPUs on node 0; memory on node 0"
    assert "5 GPUs fit no NUMA node" in checks["spanning-job"]["detail"]
    assert [pod["spec"]["schedulerName"] for pod in gpu_node.seen] == ["default-scheduler", "numa-scheduler"]

    evidence = {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}
    assert '"0000:17:00.0": 1' in evidence["probe.log"]
    assert '"0000:11:00.0": 0' in evidence["aligned-job.log"]
    assert "cannot align pod" in evidence["spanning-job.status.yaml"]
    assert "cannot align pod" in evidence["scheduler.log"]
    assert "unrelated" not in evidence["scheduler.log"]
    assert yaml.safe_load(evidence["topology.yaml"])["items"][0]["zones"] == nrt()["zones"]
    assert "| aligned-job | PASS |" in evidence["summary.md"]
    assert_one_clear_line(cluster_command("verify", "--yes", "--out", tmp_path / "out"), 2, "is not empty")


def test_a_kubelet_that_splits_the_gpus_and_a_scheduler_that_lets_anything_through(cluster, verify):
    gpu_node = cluster(nrt())
    gpu_node.gpu_order, gpu_node.holds_wide_pods = [3, 4], False
    gpu_node.forced_status["spanning-job"] = {"phase": "Failed", "reason": "TopologyAffinityError"}
    checks = verify("PASS FAIL FAIL PASS")
    assert "1 on NUMA node 0, 1 on NUMA node 1" in checks["aligned-job"]["detail"]
    assert "TopologyAffinityError" in checks["spanning-job"]["detail"]


def test_under_volcano_a_restricted_node_runs_the_spanning_job(cluster, verify):
    gpu_node = cluster(numatopology(policy="restricted"))
    gpu_node.holds_wide_pods = False
    assert "4 on NUMA node 0, 1 on NUMA node 1" in verify("PASS PASS PASS PASS")["spanning-job"]["detail"]
    assert gpu_node.seen[1]["metadata"]["annotations"] == {names.VOLCANO_POLICY_ANNOTATION: "restricted"}


def test_a_busy_node_is_skipped_and_an_image_that_wont_start_fails(cluster, verify):
    cluster(nrt(free_gpus=(1, 1))).forced_status["probe"] = container_state(waiting={"reason": "ImagePullBackOff"})
    checks = verify("FAIL SKIP SKIP SKIP")
    assert "ImagePullBackOff" in checks["probe"]["detail"]
    assert "node-0=1 node-1=1" in checks["aligned-job"]["detail"]


def test_a_run_that_skipped_its_jobs_has_not_passed(cluster, verify, tmp_path):
    cluster(nrt(free_gpus=(1, 1)))
    verify("PASS SKIP SKIP SKIP")
    assert "Kubernetes: INCOMPLETE" in (tmp_path / "out" / "summary.md").read_text()


def test_the_time_limit(cluster, verify):
    cluster(nrt()).forced_status["probe"] = {}
    assert "still Pending" in verify("FAIL FAIL FAIL SKIP", "--timeout", 5)["probe"]["detail"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_an_interrupt_removes_the_namespace_and_keeps_the_evidence(plane, cluster, tmp_path, number):
    gpu_node = cluster(nrt())
    gpu_node.forced_status["probe"] = {}
    command = [sys.executable, "-m", "nemo_numa", "cluster", "verify", "--yes", "--out", tmp_path / "out"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually(lambda: gpu_node.seen)
        finally:
            process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + number
    assert live_workspaces(plane) == []
    assert "stopped early" in (tmp_path / "out" / "summary.md").read_text()


def test_no_pod_starts_without_a_yes_or_on_an_unknown_node(plane, cluster, tmp_path):
    cluster(nrt())
    assert "not-confirmed" in cluster_command("verify", "--out", tmp_path / "out").stderr
    assert_one_clear_line(cluster_command("verify", "--out", tmp_path / "out", "--node", "n2"), 2, "n2")
    assert plane.names_of(NAMESPACE, labels=f"{names.OWNER_LABEL}=verify") == []
    assert not (tmp_path / "out").exists()


def test_without_a_scheduler_the_pods_are_skipped(plane, tmp_path):
    plane.create(node(), nrt())
    result = cluster_command("verify", "--json", "--out", tmp_path / "out")
    assert result.returncode == 1
    assert {result.checks[step]["status"] for step in STEPS} == {"SKIP"}


def test_cleanup_deletes_only_what_a_finished_verify_made(plane):
    expired = NAMESPACE.new("nemo-numa-verify-old", labels={names.OWNER_LABEL: "verify"})
    expired["metadata"]["annotations"] = {"nemo-numa/lifetime-seconds": "0"}
    plane.create(expired)
    plane.create(NAMESPACE.new("nemo-numa-verify-theirs", labels={}))
    with workspace(plane.api, "nemo-numa-verify-running", timeout=1):
        report = cluster_command("verify", "--cleanup", "--yes", "--json").json
        assert live_workspaces(plane) == ["nemo-numa-verify-running"]
    assert report["changes"] == ["delete Namespace nemo-numa-verify-old"]
    assert report["warning_codes"] == ["namespace-kept"]


TOPOLOGY = read_node_resource_topology(as_object(nrt(), "test"))


@pytest.mark.parametrize(
    ("seen", "word"),
    [
        (results.ProbeResult({"a": 0, "b": 0}, [0, 1], [0]), "cpuManagerPolicy"),
        (results.ProbeResult({"a": 1, "b": 1}, [1], [0, 1]), "memoryManagerPolicy"),
        (results.ProbeResult({"a": 0, "b": 0}, [1], [0]), "topologyManagerPolicy"),
        (results.ProbeResult({"a": 0, "b": None}, [0], [0]), "hides"),
        (results.ProbeResult({}, [0], [0]), "--runtime-class"),
    ],
)
def test_what_a_misaligned_job_is_told(seen, word):
    finding = results.judge_aligned(seen, 2, TOPOLOGY)
    assert finding.status == "FAIL"
    assert word in finding.remedy


def test_a_map_that_contradicts_the_topology_object_fails():
    finding = results.judge_map(results.ProbeResult({str(gpu): 0 for gpu in range(8)}, [0], [0]), TOPOLOGY)
    assert finding.status == "FAIL"
    assert "8 on NUMA node 0; but" in finding.detail


def test_outside_text_stays_text_in_the_summary(tmp_path):
    finding = Diagnosis("FAIL", "a|b\n# <img> [x](y)")
    EvidenceFolder(tmp_path).summarize({"Context": "`*c*`"}, {"probe": finding}, "FAIL")
    summary = (tmp_path / "summary.md").read_text()
    assert "- Context: \\`\\*c\\*\\`\n" in summary
    assert "| probe | FAIL | a\\|b\\\\n\\# \\<img\\> \\[x\\](y) |  |\n" in summary


def test_the_probe_carries_the_zip_in_an_argument_that_linux_allows():
    words = probe_command("host")
    assert words.count(zip_as_argument()) == 1 and max(map(len, words)) < 128 * 1024
