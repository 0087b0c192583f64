"""Whatever a file holds, the answer is a report or an InputError."""

import contextlib
import copy
import json
import math

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from nemo_numa._cluster.admission.topology_match import Strategy
from nemo_numa._cluster.fit.question import read_workload
from nemo_numa._cluster.fit.report import FitReport, fit_warnings, judge_and_score
from nemo_numa._cluster.model.documents import parse_objects
from nemo_numa._cluster.model.nodes import read_inventory
from nemo_numa._cluster.model.quantity import format_quantity, parse_quantity
from nemo_numa._cluster.model.yaml_values import load_documents
from nemo_numa._cluster.names import VOLCANO_POLICY_ANNOTATION, Scheduler
from nemo_numa._cluster.overrides import as_entry
from nemo_numa._rank.errors import InputError
from tests.cluster.support.objects import container, node, nrt, numatopology, pod, runtime, trainjob

NODES = [node(), nrt(scope="container"), numatopology(free_gpus="0-7"), node("n2"), nrt("n2", "restricted")]
POD = pod(
    container(gpus=4),
    initContainers=[container("side", restartPolicy="Always")],
    tolerations=[{"key": "a", "value": "b"}],
    annotations={VOLCANO_POLICY_ANNOTATION: "single-numa-node"},
)
JOB = trainjob(runtimePatches=[as_entry("runtimePatches", {"spec": {"nodeSelector": {"a": "b"}}})])
VALUES = st.sampled_from(
    [None, True, 0, -1, 64, 1.5, 10**40, "", "0", "x", "1e99", "0-9999", "\ud800", [], [[]], [None], {}, {"a": []}]
)


def answer(text):
    with contextlib.suppress(InputError):
        objects = parse_objects(text, "file")
        workload, _pod = read_workload(objects, "file", lambda *reference: None)
        for scheduler in Scheduler:
            inventory = read_inventory(objects, scheduler)
            fits = judge_and_score(workload, inventory.nodes, scheduler, Strategy.MOST_ALLOCATED)
            report = FitReport(scheduler, workload, fits, fit_warnings(workload, inventory))
            assert all(found["reason"] for found in json.loads(json.dumps(report.to_json()))["nodes"])


def places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


@settings(max_examples=400)
@given(
    st.sampled_from([[POD], [JOB, runtime()]]),
    st.lists(st.tuples(st.randoms(use_true_random=True), VALUES), max_size=3),
)
def test_objects_with_any_field_replaced(workload, changes):
    objects = copy.deepcopy([*workload, *NODES])
    for random, value in changes:
        parent, key = random.choice(list(places(objects)))
        parent[key] = copy.deepcopy(value)
    answer(json.dumps(objects))


TEXT = yaml.safe_dump_all([POD, *NODES[:2]])


@settings(max_examples=300)
@given(st.integers(0, len(TEXT)), st.integers(0, 30), st.text(" \n\t-:[]{}&*!?|>'\"#<%@\\a0é\x85\x01", max_size=8))
def test_yaml_with_any_part_replaced(start, length, inserted):
    answer(TEXT[:start] + inserted + TEXT[start + length :])


WORDS = st.text("ab1 :-#~'\n", max_size=4) | st.sampled_from(["null", "no", "1_0"])
TREES = st.recursive(WORDS | st.none(), lambda tree: st.lists(tree) | st.dictionaries(WORDS, tree), max_leaves=12)


@given(TREES, st.booleans())
def test_yaml_reads_back_with_its_aliases(tree, flow):
    documents = [{"first": tree, "again": tree}, [tree]]
    assert load_documents(yaml.safe_dump_all(documents, default_flow_style=flow), "file") == documents


def test_yaml_merges_agree_with_pyyaml():
    text = "a: &a {x: a, y: a}\nb: &b {y: b, z: b, <<: *a}\nc: {z: c, <<: [*b, *a]}"
    assert load_documents(text, "file") == [yaml.safe_load(text)]


@given(st.sampled_from(["cpu", "memory", "hugepages-2Mi"]), st.integers(0, 2**70))
def test_a_formatted_quantity_reads_back(resource, amount):
    assert parse_quantity(format_quantity(resource, amount)) == amount


@pytest.mark.slow
@given(
    st.from_regex(r"\+?([0-9]{1,6}(\.[0-9]{0,4})?|\.[0-9]{1,4})([KMGT]i|[numkMGTPE]|[eE][+-]?[0-9])?", fullmatch=True)
)
def test_quantities_agree_with_the_kubernetes_client(text):
    from kubernetes.utils import parse_quantity as reference

    assert parse_quantity(text) == math.ceil(reference(text) * 1000)
