import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nemo_numa._cluster.fit.verdict import Verdict, judge
from nemo_numa._cluster.model.nodes import read_inventory
from nemo_numa._cluster.model.objects import as_object
from nemo_numa._cluster.model.workload import read_pod, single_container
from nemo_numa._cluster.names import Scheduler
from tests.cluster.support.objects import GPU, container, node, nrt, pod


def only_node(result):
    (found,) = result.json["nodes"]
    assert result.returncode == (0 if found["verdict"] in ("fits", "unchecked") else 1)
    return found


def assert_verdict(result, passes, verdict, *words):
    found = only_node(result)
    assert (found["scheduler_passes"], found["verdict"]) == (passes, verdict), found["reason"]
    for word in words:
        assert word in found["reason"]


def test_a_pod_that_fits_names_its_zone_its_score_and_the_largest_request(fit):
    found = only_node(fit(pod(container(gpus=4, cpu=23, memory="250Gi")), node(), nrt(free_gpus=(1, 4))))
    assert (found["verdict"], found["score"]) == ("fits", (0 + 50 + 50) // 3)
    assert "in node-1;" in found["reason"]
    assert found["largest_fit"] == {"cpu": "46", "memory": "500Gi", GPU: "4"}


def test_three_and_three_free_makes_four_wait(fit):
    result = fit(pod(container(gpus=4)), node(), nrt(free_gpus=(3, 3)))
    assert_verdict(result, False, "waits", f"needs 4 {GPU} in one zone", "node-0=3 node-1=3")
    assert (only_node(result)["largest_fit"][GPU], only_node(result)["score"]) == ("3", None)


@pytest.mark.parametrize(
    ("scheduler", "free_gpus", "is_said"),
    [("default-scheduler", (3, 3), True), ("default-scheduler", (1, 1), False), ("numa-scheduler", (3, 3), False)],
)
def test_a_pod_that_waits_is_told_how_the_default_scheduler_would_end(fit, scheduler, free_gpus, is_said):
    found = only_node(fit(pod(container(gpus=4), scheduler=scheduler), node(), nrt(free_gpus=free_gpus)))
    assert found["verdict"] == "waits"
    assert bool(re.search("default scheduler.* TopologyAffinityError", found["reason"])) == is_said


def test_more_gpus_than_a_zone_has_never_run(fit):
    assert_verdict(fit(pod(container(gpus=8)), node(), nrt(free_gpus=(3, 3))), False, "never", "node-0=4 node-1=4")


def test_cpus_above_allocatable_but_within_capacity_never_run(fit):
    assert_verdict(fit(pod(container(gpus=4, cpu=47)), node(), nrt()), False, "never", "47 cpu", "node-0=46")


def test_gpus_in_one_zone_and_cpus_in_the_other_wait(fit):
    result = fit(pod(container(gpus=4, cpu=40)), node(), nrt(free_gpus=(4, 0), free_cpus=(2, 46)))
    assert_verdict(result, False, "waits", "cpu node-0=2 node-1=46", f"{GPU} node-0=4 node-1=0")


@pytest.mark.parametrize("policy", ["best-effort", "none"])
def test_a_whole_node_pod_passes_a_lenient_node_unchecked(fit, policy):
    assert_verdict(fit(pod(container(gpus=8)), node(), nrt(policy=policy)), True, "unchecked", policy)


@pytest.mark.parametrize("cpu", [4, None], ids=["Guaranteed", "Burstable"])
def test_zones_without_memory_name_the_memory_manager(fit, cpu):
    result = fit(pod(container(gpus=1, cpu=cpu)), node(), nrt(without=["memory"]))
    assert_verdict(result, False, "never", "memoryManagerPolicy: Static")


def test_zones_without_cpus_name_the_cpu_manager(fit):
    assert_verdict(
        fit(pod(container(gpus=1)), node(), nrt(without=["cpu"])), False, "never", "cpuManagerPolicy: static"
    )


def test_zones_without_gpus_leave_them_unchecked(fit):
    assert_verdict(fit(pod(container(gpus=8)), node(), nrt(without=[GPU])), True, "unchecked", "restart")


def test_ephemeral_storage_is_ignored(fit):
    assert_verdict(fit(pod(container(gpus=4, more={"ephemeral-storage": "1Ti"})), node(), nrt()), True, "fits")


def test_a_node_without_a_topology_object_is_unchecked(fit):
    assert_verdict(fit(pod(container(gpus=8)), node()), True, "unchecked", "no NodeResourceTopology")


def test_a_pod_with_nothing_to_align_is_unchecked(fit):
    assert_verdict(fit(pod(container(memory=None)), node(), nrt()), True, "unchecked", "Burstable")


def test_a_burstable_pod_has_only_its_gpus_aligned(fit):
    result = fit(pod(container(gpus=4, cpu=60, memory=None)), node(), nrt())
    assert_verdict(result, True, "fits", "not aligned: cpu")
    assert only_node(result)["score"] == 100


@pytest.mark.parametrize(
    ("asks", "free_gpus", "verdict", "word"),
    [
        ({"cpu": 1, "memory": "600Gi"}, (4, 4), "refused", "600Gi memory in 2"),
        ({"gpus": 4}, (2, 2), "refused", "node-0=2 node-1=2"),
        ({"gpus": 4}, (1, 1), "waits", "node-0=1 node-1=1"),
        ({"gpus": 8, "cpu": 40, "memory": "600Gi"}, (4, 4), "refused", "40 cpu in 1"),
        ({"gpus": 8, "cpu": 80, "memory": "600Gi"}, (4, 4), "fits", "node-0+node-1"),
        ({"gpus": 8, "cpu": "500m", "memory": "600Gi"}, (4, 4), "fits", "not aligned: cpu"),
        ({"gpus": 4, "cpu": 47}, (4, 4), "refused", "47 cpu in one zone"),
        ({"gpus": 16}, (4, 4), "never", "the node has 8"),
    ],
)
def test_a_restricted_kubelet(fit, asks, free_gpus, verdict, word):
    assert_verdict(
        fit(pod(container(**asks)), node(), nrt(policy="restricted", free_gpus=free_gpus)), True, verdict, word
    )


@pytest.mark.parametrize(("scope", "verdict"), [("pod", "never"), ("container", "fits")])
def test_the_scope_decides_whether_containers_may_part(fit, scope, verdict):
    result = fit(pod(container("a", gpus=3), container("b", gpus=3)), node(), nrt(scope=scope))
    assert only_node(result)["verdict"] == verdict


@pytest.mark.parametrize(("fields", "verdict"), [({}, "fits"), ({"restartPolicy": "Always"}, "refused")])
def test_only_the_kubelet_sees_that_a_sidecar_keeps_its_cpus(fit, fields, verdict):
    result = fit(pod(container(cpu=40), initContainers=[container("side", cpu=10, **fields)]), node(), nrt())
    assert_verdict(result, True, verdict)


@pytest.mark.parametrize(
    ("scope", "init", "verdict", "word"),
    [
        ("container", {"cpu": 1}, "refused", "an init container's cpu ties the later containers to node-0"),
        ("container", {"cpu": "500m", "gpus": 1}, "refused", f"an init container's {GPU} ties"),
        ("container", {"cpu": "500m"}, "fits", "in node-1;"),
        ("pod", {"cpu": 1}, "fits", "in node-1;"),
    ],
)
def test_in_container_scope_an_init_container_decides_the_zone(fit, scope, init, verdict, word):
    training = pod(container(gpus=4), initContainers=[container("init", **init)])
    assert_verdict(fit(training, node(), nrt(scope=scope, free_gpus=(1, 4))), True, verdict, word)


@pytest.mark.parametrize(
    ("free_in_zone_0", "init", "first", "scope", "verdict"),
    [
        (3, 1, 2, "container", "refused"),  # The real kubelet refuses this pod.
        (5, 3, 4, "container", "refused"),
        (3, 1, 1, "container", "fits"),
        (3, 1, 3, "container", "fits"),
        (3, 2, 2, "container", "fits"),
        (4, 1, 2, "container", "fits"),
        (3, 1, 2, "pod", "fits"),
    ],
)
def test_a_container_takes_whole_cores_and_leaves_an_init_containers_lone_thread(
    fit, free_in_zone_0, init, first, scope, verdict
):
    training = pod(container("a", cpu=first), container("b", cpu=5), initContainers=[container("init", cpu=init)])
    result = fit(training, node(), nrt(scope=scope, free_cpus=(free_in_zone_0, 8)))
    words = ["TopologyAffinityError", "if each core has two threads"] if verdict == "refused" else []
    assert_verdict(result, True, verdict, *words)


def with_free_memory(topology, *amounts):
    for zone, amount in zip(topology["zones"], amounts, strict=True):
        zone["resources"][-1]["available"] = amount
    return topology


WHOLE_NODE = {"gpus": 8, "cpu": 80, "memory": "600Gi"}


@pytest.mark.parametrize("policy", ["restricted", "best-effort", "none"])
def test_memory_that_needs_two_zones_is_refused_beside_a_guaranteed_pod(fit, policy):
    result = fit(pod(container(**WHOLE_NODE)), node(), with_free_memory(nrt(policy=policy), "499Gi", "500Gi"))
    assert_verdict(result, True, "refused", "UnexpectedAdmissionError", "has its memory on node-0,")
    assert only_node(result)["largest_fit"]["memory"] == "500Gi"


def test_memory_that_needs_two_zones_is_refused_beside_the_pods_own_sidecar(fit):
    training = pod(container(**WHOLE_NODE), initContainers=[container("side", cpu="100m", restartPolicy="Always")])
    assert_verdict(fit(training, node(), nrt(policy="best-effort", scope="container")), True, "refused", "Unexpected")


def test_a_small_pod_is_refused_beside_one_whose_memory_spans_the_zones(fit):
    result = fit(pod(container(gpus=1)), node(), with_free_memory(nrt(policy="restricted"), "0", "400Gi"))
    assert_verdict(result, True, "refused", "TopologyAffinityError", "has its memory on node-0+node-1")


def test_overhead_counts_in_pod_scope(fit):
    assert_verdict(fit(pod(container(cpu=46), overhead={"cpu": "250m"}), node(), nrt()), False, "never", "46250m cpu")


def test_attributes_win_over_the_old_list_of_policies(fit):
    topology = {**nrt(policy="best-effort"), "topologyPolicies": ["SingleNUMANodePodLevel"]}
    assert_verdict(fit(pod(container(gpus=8)), node(), topology), True, "unchecked")


def affinity(*expressions):
    required = {"nodeSelectorTerms": [{"matchExpressions": list(expressions)}]}
    return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}}


TAINTED = {"taints": [{"key": "team", "value": "a", "effect": "NoSchedule"}]}


@pytest.mark.parametrize(
    ("pod_spec", "node_spec", "verdict"),
    [
        ({"nodeSelector": {"pool": "a100"}}, {}, "never"),
        ({"nodeSelector": {"pool": "h100"}}, {}, "fits"),
        (affinity({"key": "pool", "operator": "NotIn", "values": ["h100"]}), {}, "never"),
        (
            affinity({"key": "rack", "operator": "Gt", "values": ["6"]}, {"key": "x", "operator": "DoesNotExist"}),
            {},
            "fits",
        ),
        (affinity({"key": "rack", "operator": "Lt", "values": ["6"]}), {}, "never"),
        ({}, TAINTED, "never"),
        ({"tolerations": [{"key": "team", "value": "b"}]}, TAINTED, "never"),
        ({"tolerations": [{"key": "team", "operator": "Exists"}]}, TAINTED, "fits"),
        ({}, {"taints": [{"key": GPU, "effect": "NoSchedule"}]}, "fits"),
        ({}, {"unschedulable": True}, "waits"),
    ],
)
def test_the_stock_filters_come_first(fit, pod_spec, node_spec, verdict):
    result = fit(pod(container(gpus=4), **pod_spec), node(labels={"pool": "h100", "rack": "7"}, spec=node_spec), nrt())
    assert_verdict(result, True, verdict)


def test_a_node_without_gpus_never_runs_a_gpu_pod(fit):
    assert_verdict(fit(pod(container(gpus=1)), node(gpus=0)), True, "never", "the node has 0")


def test_the_largest_fit_follows_the_resources_that_the_pod_requests(fit):
    result = fit(pod(container(cpu=46)), node(), nrt(free_gpus=(4, 0), free_cpus=(2, 40)))
    assert only_node(result)["largest_fit"]["cpu"] == "40"


@given(
    st.sampled_from(["single-numa-node", "restricted", "best-effort"]),
    st.tuples(*[st.integers(0, 4)] * 2),
    st.tuples(*[st.integers(0, 46)] * 2),
)
def test_the_largest_fit_runs_and_one_gpu_more_does_not(policy, free_gpus, free_cpus):
    objects = [as_object(found, "test") for found in (node(), nrt("n1", policy, "pod", free_gpus, free_cpus))]
    (target,) = read_inventory(objects, Scheduler.NUMA).nodes
    largest = judge(read_pod(as_object(pod(container(gpus=1)), "test")), target, Scheduler.NUMA).largest_fit
    assert judge(single_container(largest), target, Scheduler.NUMA).verdict.runs
    larger = single_container({**largest, GPU: largest[GPU] + 1000})
    assert judge(larger, target, Scheduler.NUMA).verdict in (Verdict.WAITS, Verdict.NEVER, Verdict.REFUSED)


@pytest.mark.parametrize("policy", ["single-numa-node", "restricted", "best-effort", "none"])
@pytest.mark.parametrize("cpu_entry", [[], [{"name": "cpu", "capacity": "0", "allocatable": "0", "available": "0"}]])
def test_a_superchips_gpu_memory_is_not_the_pods_memory(fit, policy, cpu_entry):
    topology = nrt(policy=policy)
    memory = {"name": "memory", "capacity": "600Gi", "allocatable": "600Gi", "available": "600Gi"}
    topology["zones"] += [{"name": f"node-{n}", "type": "Node", "resources": [memory, *cpu_entry]} for n in (2, 10)]
    for wanted in ("16Gi", "550Gi", "1100Gi"):
        asked = pod(container(cpu="500m", memory=wanted))
        [expected] = fit(asked, node(), nrt(policy=policy)).json["nodes"]
        report = fit(asked, node(memory="2200Gi"), topology).json
        [found] = report["nodes"]
        assert (found["verdict"], found["largest_fit"]) == (expected["verdict"], expected["largest_fit"])
        assert "zones without CPUs" in report["warnings"][-1]
    with_cxl = node(memory="2200Gi", labels={"kubernetes.io/arch": "amd64"})
    report = fit(pod(container(cpu="500m", memory="550Gi")), with_cxl, topology).json
    assert report["warnings"] == [] and report["runs_now"] == (policy != "single-numa-node")
