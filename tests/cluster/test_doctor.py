import pytest

from nemo_numa._cluster import names
from nemo_numa._cluster.doctor.hosts import check_numa_nodes
from nemo_numa._cluster.doctor.topologies import check_objects, check_zones
from nemo_numa._cluster.model.nodes import read_inventory
from nemo_numa._cluster.model.objects import as_object
from nemo_numa._cluster.names import Scheduler
from tests.cluster.support import dra
from tests.cluster.support.installation import install, mark_ready
from tests.cluster.support.objects import GPU, container, misnamed_numatopology, node, nrt, numatopology, pod
from tests.support.in_process import cluster_command


def doctor(*flags):
    result = cluster_command("doctor", "--json", *flags)
    failed = any(check["status"] == "FAIL" for check in result.json["checks"])
    assert (result.returncode, result.json["ok"]) == (int(failed), not failed)
    assert all(check["remedy"] for check in result.json["checks"] if check["status"] in ("FAIL", "WARN"))
    return result.checks


def with_status(checks, status):
    return {name for name, check in checks.items() if check["status"] == status}


def test_from_an_empty_cluster_to_a_healthy_one(plane):
    plane.create(node(), node("cpu-only", gpus=0))
    assert with_status(doctor(), "FAIL") == {"crd", "exporter", "scheduler", "topology-objects"}

    install("--scheduler-image", "example.com/kube-scheduler:v0.30.12")
    plane.await_crd(names.NRT)
    plane.create(nrt(without=[GPU]))
    checks = doctor()
    assert with_status(checks, "FAIL") == {"exporter", "scheduler", "zone-gpus"}
    assert "restart the topology updater" in checks["zone-gpus"]["remedy"]

    mark_ready(plane)
    plane.api.delete(names.NRT, "n1")
    plane.create(nrt())
    checks = doctor()
    assert with_status(checks, "PASS") == checks.keys() - {"scheduler", "trainer"}
    assert (checks["scheduler"]["status"], checks["trainer"]["status"]) == ("WARN", "SKIP")
    assert "v0.30.12" in checks["scheduler"]["detail"]
    assert "PASS  zone-memory" in cluster_command("doctor").stdout


def test_volcano_is_found_and_its_plugin_must_be_on(plane):
    install(scheduler="volcano")
    mark_ready(plane)
    plane.await_crd(names.NUMATOPOLOGY)
    plane.serve(names.NRT)
    plane.create(node(), numatopology())
    checks = doctor()
    assert (with_status(checks, "FAIL"), with_status(checks, "WARN")) == (set(), {"zone-gpus"})
    plane.api.apply(
        names.CONFIG_MAP.new(
            "volcano-config", "volcano-system", labels={}, data={"scheduler.conf": "# - name: numa-aware"}
        )
    )
    assert "does not enable numa-aware" in doctor()["scheduler"]["detail"]


def test_someone_who_may_only_read_nodes_gets_those_answers(plane, tmp_path, monkeypatch):
    rule = {"apiGroups": ["*"], "resources": ["nodes", names.NRT.plural], "verbs": ["list"]}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "reader"}
    plane.create(
        names.CLUSTER_ROLE.new("reader", labels={}, rules=[rule]),
        names.CLUSTER_ROLE_BINDING.new(
            "reader", labels={}, roleRef=role, subjects=[{"kind": "User", "name": "nobody"}]
        ),
        node(),
        nrt(),
    )
    checks = doctor("--kubeconfig", plane.kubeconfig_for({"token": "nobody"}, tmp_path / "config"))
    assert with_status(checks, "SKIP") == {"releases", "exporter", "scheduler", "trainer"}
    assert with_status(checks, "FAIL") == set()


@pytest.mark.parametrize(
    ("objects", "expected", "word"),
    [
        ([nrt("a")], {"topology-objects": "FAIL"}, "b: no NodeResourceTopology"),
        ([nrt("a"), nrt("b", free_gpus=[4], free_cpus=[46])], {"zone-gpus": "FAIL"}, "b (zones 4, Node 8)"),
        ([nrt("a"), nrt("b", without=["memory"])], {"zone-memory": "FAIL"}, "memoryManagerPolicy: Static"),
        ([nrt("a"), nrt("b", without=["cpu"])], {"zone-cpus": "FAIL"}, "cpuManagerPolicy: static"),
        ([nrt("a"), nrt("b", "restricted")], {"kubelet-policy": "WARN"}, "TopologyAffinityError"),
        ([nrt("a", "none"), nrt("b", "best-effort")], {"kubelet-policy": "FAIL"}, "single-numa-node"),
        ([nrt("a"), nrt("b", "none", without=["memory"])], {"kubelet-policy": "WARN", "zone-memory": "WARN"}, "1 none"),
    ],
)
def test_each_fault_of_a_node_has_its_finding(objects, expected, word):
    findings = findings_for(node("a"), node("b"), *objects)
    faults = {check: found for check, found in findings.items() if found.status != "PASS"}
    assert {check: found.status for check, found in faults.items()} == expected
    first, *_ = faults.values()
    assert word in f"{first.detail} {first.remedy}"
    assert "b" in first.nodes


def findings_for(*objects, scheduler=Scheduler.NUMA):
    nodes = read_inventory([as_object(found, "test") for found in objects], scheduler).nodes
    return {
        "topology-objects": check_objects(nodes, scheduler),
        **check_zones(nodes, scheduler),
        "numa-nodes": check_numa_nodes(nodes),
    }


def test_old_kernels_are_named_where_the_static_cpu_manager_runs(plane):
    kernels = {"a": "5.15.0-1051-aws", "b": "6.1.112+", "c": "6.2.0", "d": "6.12.9", "e": ""}
    for name, kernel in kernels.items():
        plane.create(node(name, info={"kernelVersion": kernel}), nrt(name))
    old = {"kernelVersion": "5.4.0"}
    plane.create(node("shared-cpus", info=old), nrt("shared-cpus", without=["cpu"]))
    plane.create(node("cpu-only", gpus=0, info=old), nrt("cpu-only", without=[GPU]))
    kernel = doctor()["kernel"]
    assert (kernel["status"], kernel["nodes"]) == ("WARN", ["a", "b"])
    assert "erases a rank's CPU affinity; only a rank that nemo_numa has bound" in kernel["detail"]
    assert "Guaranteed" in kernel["remedy"]
    assert "6.2" in kernel["remedy"]


@pytest.mark.parametrize(
    ("product", "zones", "status"),
    [
        ("NVIDIA-GB200", 0, "WARN"),
        ("NVIDIA-GH200-480GB", 1, "WARN"),
        ("NVIDIA-B200", 8, "PASS"),
        ("NVIDIA-H200", 9, "WARN"),
    ],
)
def test_hosts_with_more_numa_nodes_than_the_kubelet_accepts(product, zones, status):
    topologies = [nrt(policy="none", free_gpus=[4] * zones, free_cpus=[46] * zones)] if zones else []
    found = findings_for(node(labels={"nvidia.com/gpu.product": product}), *topologies)["numa-nodes"]
    assert found.status == status
    assert ("max-allowable-numa-nodes" in found.detail) == (status == "WARN")


@pytest.mark.parametrize(("kubelet", "suspected"), [("v1.32.4", True), ("v1.33.0", False), ("", False)])
def test_an_old_kubelet_without_a_topology_points_to_its_file(kubelet, suspected):
    found = findings_for(node(info={"kubeletVersion": kubelet}))["topology-objects"]
    assert ("--kubelet-config" in found.remedy) == suspected


def test_gpus_that_volcano_ignores():
    objects = (node("a"), node("b"), misnamed_numatopology(name="a"), numatopology("b", free_gpus="0-7"))
    found = findings_for(*objects, scheduler=Scheduler.VOLCANO)["zone-gpus"]
    assert (found.status, found.nodes) == ("FAIL", ("a",))
    assert f"no {GPU} in numares" in found.detail
    assert "Volcano ignores" in found.detail
    assert "cluster images --exporter" in found.remedy


def test_an_exporter_that_sees_no_gpu_as_taken(plane):
    plane.create(names.SERVICE_ACCOUNT.new("default", "default", labels={}))
    hosts = {"blind": ("0-7", 2, "Running"), "right": ("2-7", 2, "Running")}
    hosts |= {"ended": ("0-7", 2, "Succeeded"), "cpu-pod": ("0-7", 0, "Running")}
    for name, (free, gpus, phase) in hosts.items():
        placed = pod(container(gpus=gpus), nodeName=name) | {"metadata": {"name": name, "namespace": "default"}}
        plane.create(node(name), numatopology(name, free_gpus=free), placed)
        plane.set_status(names.POD, name, "default", phase=phase)
    found = doctor()["gpu-use"]
    assert (found["status"], found["nodes"]) == ("FAIL", ["blind"])
    plane.set_status(names.POD, "blind", "default", phase="Succeeded")
    assert doctor()["gpu-use"]["status"] == "PASS"


def test_nodes_whose_gpus_come_from_dra_are_checked_too(plane, judge):
    judge.create(*dra.CLASSES, *dra.slices(node="dra"), *dra.slices([], node="only-nics"))
    plane.create(node("dra", gpus=0), node("only-nics", gpus=0))
    assert doctor()["topology-objects"]["nodes"] == ["dra"]
    plane.create(nrt("dra", without=[GPU, "memory"]))
    checks = doctor()
    assert (checks["topology-objects"]["status"], checks["zone-memory"]["nodes"]) == ("PASS", ["dra"])
    assert checks["zone-gpus"]["status"] == "WARN" and "come from a DRA driver" in checks["zone-gpus"]["detail"]
