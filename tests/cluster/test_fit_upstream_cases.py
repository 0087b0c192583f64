"""The unit tests of NodeResourceTopologyMatch, through the command line."""

import json

import pytest
import yaml

from tests.cluster.support.objects import container, node, pod


@pytest.fixture(scope="module")
def cases(shared_data):
    return json.loads((shared_data / "k8s" / "nrt-cases.json").read_text())


def objects_of(cases, key, with_topology=True):
    entry = cases["nodes"][key]
    found = {"kind": "Node", "metadata": {"name": key}, "status": {"allocatable": entry["node_allocatable"]}}
    return [found, {**entry["nrt"], "metadata": {"name": key}}] if with_topology else [found]


def test_every_filter_case(cases, fit):
    assert len(cases["filter_cases"]) == 71
    for case in cases["filter_cases"]:
        (found,) = fit(case["pod"], *objects_of(cases, case["node"])).json["nodes"]
        assert found["scheduler_passes"] == case["fits"], case["id"]
        if not case["fits"]:
            assert found["reason"].startswith(case["message"]), case["id"]


def test_every_most_and_least_allocated_score_case(cases, fit):
    chosen = [case for case in cases["score_cases"] if case["strategy"] in ("MostAllocated", "LeastAllocated")]
    assert len(chosen) == 4
    for case in chosen:
        objects = [one for key in case["nodes"] for one in objects_of(cases, key, key not in case["nodes_without_nrt"])]
        nodes = fit(case["pod"], *objects, flags=["--strategy", case["strategy"]]).json["nodes"]
        winner = max(nodes, key=lambda found: found["score"] or 0)
        assert {winner["name"]: winner["score"]} == case["scores"], case["id"]


def test_the_example_in_nfds_documentation(shared_data, fit):
    topology = yaml.safe_load((shared_data / "k8s" / "nrt-nfd-docs-example.yaml").read_text())
    asks = container(cpu=None, memory=None, more={"vendor/nic2": 6})
    (found,) = fit(pod(asks), node("node1", **{"vendor/nic2": "6"}), topology).json["nodes"]
    assert found["verdict"] == "fits"
    assert "in node-1;" in found["reason"]
