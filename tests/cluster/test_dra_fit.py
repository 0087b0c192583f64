"""`cluster fit` on claims, from files."""

import copy
import json
import random
import subprocess
import sys

import pytest
import yaml

from tests.cluster.support import dra
from tests.cluster.support.dra import CLASSES, GPU_CLASS, NIC_CLASS, ROOT_COMPLEX, claim, pair, request, slices
from tests.cluster.support.objects import container, listing, node, nrt, pod, runtime, trainjob
from tests.support.in_process import cluster_command

ONE_GPU = request("gpu", GPU_CLASS)


@pytest.fixture
def judged(fit):
    """The first node's verdict and reason."""

    def judged(wanted, *objects):
        result = fit(wanted, *CLASSES, *objects)
        found = result.json["nodes"][0]
        assert result.returncode == (0 if result.json["runs_now"] else 1)
        assert result.json["runs_now"] == any(one["verdict"] == "fits" for one in result.json["nodes"])
        return found["verdict"], found["reason"]

    return judged


def test_a_claim_a_template_and_a_pod_give_the_same_devices(fit):
    template = dra.as_template(pair(gpus=2))
    plain = fit(pod(container(gpus=1)), node(), nrt()).json
    for wanted in (pair(gpus=2), template, listing(template, dra.pod_with(template)), dra.pod_with(template)):
        report = fit(wanted, node(), template, *CLASSES, *slices(), dra.holding("gpu-0")).json
        (found,) = report["nodes"]
        assert (report["claims"], report["warnings"], found["verdict"]) == (["wanted"], [], "fits")
        assert found["devices"] == {
            "gpu": ["gpu.nvidia.com/n1/gpu-2", "gpu.nvidia.com/n1/gpu-3"],
            "nic": ["dra.net/n1/nic-1"],
        }
        assert report["scheduler"] == "default-scheduler"
        assert report.keys() > plain.keys() and found.keys() > plain["nodes"][0].keys()


@pytest.mark.parametrize(
    ("wanted", "held", "verdict", "said"),
    [
        (
            pair(gpus=3),
            (),
            "never",
            f"matchAttribute {ROOT_COMPLEX} fails on the devices that match: gpu needs 3, of 2 with r0",
        ),
        (pair(attribute=dra.NUMA_NODE), (), "never", "no device for gpu has that attribute"),
        (pair(gpus=9), (), "never", "devices match: gpu needs 9, and has 8"),
        (pair(), ("nic-0", "nic-1", "nic-2", "gpu-6", "gpu-7"), "waits", "nic needs 1, of 1 with r3"),
        (pair(), ("nic-0", "nic-1", "nic-2", "nic-3"), "waits", "and are free: nic needs 1, and has 0"),
        (claim(request("all", GPU_CLASS, "all")), ("gpu-7",), "waits", "and are free: all needs 8, and has 7"),
        (claim(request("all", GPU_CLASS, "all"), ONE_GPU), (), "never", "the requests before it leave too few"),
        (claim(request("x", "absent")), (), "unchecked", "the DeviceClass absent is not known"),
        (dra.holding("gpu-1"), ("gpu-1",), "fits", "already allocated: any: gpu-1"),
        (dra.holding("gpu-1", node="n2"), (), "never", "already allocated"),
    ],
)
def test_the_reason_names_what_fails(judged, wanted, held, verdict, said):
    found, reason = judged(wanted, *slices(), *([dra.holding(*held)] if held else []))
    assert found == verdict and said in reason


def test_admin_access_leaves_a_device_free(judged):
    assert judged(claim(ONE_GPU), *slices([dra.gpu(0)]), dra.holding("gpu-0", adminAccess=True))[0] == "fits"


@pytest.mark.parametrize(
    ("wanted", "said"),
    [
        (claim(request("gpu", GPU_CLASS, 1, "url('a').getHost() == ''")), "undeclared reference to 'url'"),
        (claim(request("gpu", GPU_CLASS, 1, "device.driver ==")), "Syntax error"),
        (claim(request("gpu", GPU_CLASS, 1, "device.driver")), "it gives gpu.nvidia.com"),
        (claim(request("gpu", GPU_CLASS, 1, "semver('1.0.0-a').isLessThan(semver('1.0.0'))")), "no plain version"),
        (claim(request("gpu", GPU_CLASS, 1, "quantity('1') < quantity('2')")), "no matching overload"),
        (claim(request("gpu", GPU_CLASS, 1, "[1,2,3,4,5,6,7,8,9].all(a," * 9 + "true" + ")" * 9)), "budget"),
        (claim(request("gpu", GPU_CLASS, adminAccess=True)), "adminAccess"),
        (claim(request("gpu", GPU_CLASS, capacity={"requests": {"memory": "1Gi"}})), "capacity"),
        (claim(ONE_GPU, constraints=[{"distinctAttribute": ROOT_COMPLEX}]), "distinctAttribute"),
        (claim(request("gpu", GPU_CLASS, selector=dra.cel("false"))), "has selector"),
        (dra.pod_with(pair(name="absent")), "'absent' was not found"),
    ],
)
def test_a_claim_that_is_not_modelled_is_no_yes(judged, wanted, said):
    verdict, reason = judged(wanted, *slices())
    assert verdict == "unchecked" and said in reason


@pytest.mark.parametrize(
    "fields",
    [
        {"taints": [{"key": "a", "effect": "NoSchedule"}]},
        {"consumesCounters": [{"counterSet": "a"}]},
        {"allowMultipleAllocations": True},
        {"bindingConditions": ["a"]},
        {"nodeName": "n2"},
    ],
)
def test_a_device_that_is_not_modelled_is_not_counted_on(judged, fields):
    objects = slices([dra.gpu(0, **fields), dra.gpu(1)])
    assert judged(claim(ONE_GPU), *objects) == ("fits", "there is room, such as gpu: gpu-1")
    for count in (2, "all"):
        verdict, reason = judged(claim(request("gpu", GPU_CLASS, count)), *objects)
        assert verdict == "unchecked" and next(iter(fields)) in reason


def test_pools_in_doubt(judged):
    def pool(*numbers, **fields):
        return dra.resource_slice("gpu.nvidia.com", [dra.gpu(number) for number in numbers], **fields)

    rule = {"kind": "DeviceTaintRule", "spec": {"deviceSelector": {"pool": "n1"}}}
    for objects, said in [
        ([pool(0, count=2)], "1 of its 2 slices"),
        ([pool(0, count=2), pool(0, count=2, suffix="-b")], "lists gpu-0 twice"),
        ([pool(0), rule], "DeviceTaintRule"),
        ([node(), pool(0, perDeviceNodeSelection=True)], "names no nodes"),
    ]:
        verdict, reason = judged(claim(ONE_GPU), *objects)
        assert verdict == "unchecked" and said in reason
    assert judged(claim(ONE_GPU), pool(0), pool(0))[0] == "fits"


def test_devices_for_several_nodes(fit):
    term = {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a"]}]}
    rack = dra.resource_slice("dra.net", [dra.nic(0, "r0")], "rack", nodeSelector={"nodeSelectorTerms": [term]})
    objects = [*CLASSES, rack, slices()[0], slices(node="n2")[0]]
    report = fit(pair(), *objects, node(labels={"rack": "a"}), node("n2"), node("n3")).json
    assert [(found["name"], found["verdict"]) for found in report["nodes"]] == [("n1", "fits"), ("n2", "never")]
    assert {found["verdict"] for found in fit(pair(), *objects).json["nodes"]} == {"unchecked"}


def test_a_pod_needs_room_for_itself_and_for_all_its_claims(judged):
    template = dra.as_template(pair(gpus=2))
    cluster = [*slices(), template]
    assert judged(dra.pod_with(*[template] * 4), node(), *cluster)[0] == "fits"
    assert judged(dra.pod_with(*[template] * 5), node(), *cluster)[0] == "never"
    assert judged(dra.pod_with(template, nodeSelector={"a": "b"}), node(), *cluster)[0] == "never"
    assert judged(template, node(spec={"unschedulable": True}), *cluster) == ("waits", "the node is cordoned")
    large = dra.pod_with(template, containers=[container(cpu="40")])
    assert "room for 40 cpu" in judged(large, node(), nrt(), *cluster)[1]
    assert judged(large, node(), nrt(free_cpus=(30, 30)), *cluster)[0] == "waits"


def test_a_pod_finds_its_claims_in_its_own_namespace(judged):
    other = dra.as_template(pair(gpus=9))
    other["metadata"]["namespace"] = "other"
    assert judged(dra.pod_with(other), *slices(), other)[0] == "unchecked"
    assert judged(dra.pod_with(other), *slices(), other, dra.as_template(pair()))[0] == "fits"
    running = {
        **dra.pod_with(other),
        "status": {"resourceClaimStatuses": [{"name": "c0", "resourceClaimName": "holder"}]},
    }
    assert judged(running, *slices(), dra.holding("gpu-5")) == ("fits", "already allocated: any: gpu-5")


def test_a_trainjob_takes_its_runtimes_claims(fit):
    template = dra.as_template(pair(gpus=3))
    spec = dra.pod_with(template)["spec"]
    spec["containers"][0]["name"] = "node"
    report = fit(trainjob(gpus=0), runtime(**spec), template, node(), *CLASSES, *slices()).json
    assert report["nodes"][0]["verdict"] == "never"
    assert "Trainer drops the container's claims (c0)" in report["warnings"][0]


def test_what_the_saved_files_lack(fit):
    assert "code=no-slices" in fit(pair(), node()).stderr
    assert "DeviceClass gpu.nvidia.com is not known" in fit(pair(), *slices()).json["nodes"][0]["reason"]
    assert fit(listing(pair(), *CLASSES), *slices()).json["warning_codes"] == ["claims-caveat"]
    report = fit(dra.pod_with(pair(), containers=[container(gpus=1)]), node(), nrt()).json
    assert report["runs_now"] and "no-slices" in report["warning_codes"] and "left out" in report["warnings"][0]


def test_the_search_is_bounded(judged):
    def machine(size):
        """A GPU is missing under one root, and a NIC under another."""
        gpus = [dra.gpu(number, f"r{number // 2}") for number in range(2, 2 * size)]
        return slices(gpus, [dra.nic(number, f"r{number // 2}") for number in range(2 * size - 2)])

    def groups(count, gpus):
        requests = [
            request(f"{kind}{n}", name, size)
            for n in range(count)
            for kind, name, size in (("g", GPU_CLASS, gpus), ("n", NIC_CLASS, 1))
        ]
        return claim(*requests, constraints=[dra.match(ROOT_COMPLEX, f"g{n}", f"n{n}") for n in range(count)])

    assert [judged(groups(count, 2), *machine(10))[0] for count in (8, 9)] == ["fits", "never"]
    threes = [dra.gpu(number, f"r{number // 3}") for number in range(27)]
    verdict, reason = judged(groups(10, 2), *slices(threes, [dra.nic(n, f"r{n // 2}") for n in range(18)]))
    assert verdict == "unchecked" and "given up" in reason
    many = slices([dra.gpu(number) for number in range(40)])
    assert "limit of 32" in judged(claim(request("gpu", GPU_CLASS, 33)), *many)[1]


@pytest.mark.parametrize(
    ("wanted", "said"),
    [
        (claim({"name": "gpu", "deviceClassName": GPU_CLASS}), "put it under exactly"),
        (claim({"name": "gpu"}), "either exactly or firstAvailable"),
        (claim(ONE_GPU, ONE_GPU), "two requests"),
        (claim(request("gpu", GPU_CLASS, -1)), "count of -1"),
        (claim(ONE_GPU, constraints=[dra.match(ROOT_COMPLEX, "nic")]), "'nic', which is no request"),
        (claim(ONE_GPU, constraints=[dra.match("pcieRoot")]), "DOMAIN/NAME"),
        ({**pair(), "kind": "ResourceClaimTemplate"}, "spec is missing"),
        (listing(pair(name="a"), pair(name="b")), "a, b"),
    ],
)
def test_bad_claims(fit, wanted, said):
    result = fit(wanted, *CLASSES, *slices())
    assert result.returncode == 2 and said in result.stderr


def test_any_field_replaced(fit):
    def places(tree):
        for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            if isinstance(tree[key], dict | list):
                yield from places(tree[key])

    chance = random.Random(0)
    cluster = [*CLASSES, *slices([dra.gpu(0, "r0")], [dra.nic(0, "r0", 0)]), dra.holding("gpu-1")]
    for _ in range(150):
        wanted, objects = copy.deepcopy([[dra.pod_with(pair()), pair()], cluster])
        tree, key = chance.choice(list(places(wanted + objects)))
        tree[key] = chance.choice([None, True, -1, 10**40, "", "x", "\ud800", [], [None], {}, {"a": []}])
        result = fit(listing(*wanted), *objects)
        assert result.json["nodes"][0]["reason"] if result.returncode < 2 else "code=" in result.stderr


def test_real_files_as_they_are(shared_data, save, tmp_path):
    def run(machine, wanted, *flags):
        sources = [
            *(shared_data / "dra" / machine / f"resourceslice-{driver}.yaml" for driver in ("dranet", "gpu")),
            save("classes.json", *CLASSES, dra.EFA_CLASS),
        ]
        return cluster_command("fit", wanted, *(f"--from={path}" for path in sources), *flags)

    templates = shared_data / "dra" / "aws-p4d" / "resource-claim-template.yaml"
    assert "gpu: gpu-0; efa: pci-0000-10-1b-0" in run("aws-p4d", templates, "--claim", "gpu-efa-aligned").stdout
    assert "code=unaligned-claim" in run("aws-p4d", templates, "--claim", "gpu-efa-unaligned").stderr
    (tmp_path / "usual.yaml").write_text(yaml.safe_dump(pair()))
    result = run("azure-gb300", tmp_path / "usual.yaml")
    assert result.returncode == 1 and "no device for nic has that attribute" in result.stdout


def test_only_selectors_need_the_cel_library(save):
    program = "import sys; sys.modules['cel_expr_python'] = None; from nemo_numa.__main__ import main; main()"
    command = [
        sys.executable,
        "-c",
        program,
        "cluster",
        "fit",
        "--json",
        "--from",
        save("n", node(), nrt(), *CLASSES, *slices()),
    ]
    assert json.loads(subprocess.run([*command, "--gpus=1"], capture_output=True).stdout)["runs_now"]
    assert "code=missing-extra" in subprocess.run([*command, save("c", pair())], capture_output=True, text=True).stderr


def on_nodes(*numbers):
    return {"ints": list(numbers)}


@pytest.mark.parametrize(
    ("gpu_nodes", "nic_nodes", "verdict"),
    [
        ([1], [on_nodes(0, 1)], "fits"),
        ([on_nodes(1, 2), on_nodes(2, 3)], [on_nodes(0, 2)], "fits"),
        ([on_nodes(0, 1), on_nodes(1, 2)], [on_nodes(0, 2)], "never"),  # Each pair overlaps, but not all three.
        ([on_nodes(0, 1)], [{"strings": ["0", "1"]}], "never"),
        ([{"strings": ["a", "b"]}], ["b"], "fits"),
        ([{"versions": ["1.0.0"]}], [{"version": "1.0.0"}], "fits"),
        ([{"bools": [True]}], [1], "never"),
    ],
)
def test_list_attributes_match_if_all_devices_have_a_value_in_common(judged, gpu_nodes, nic_nodes, verdict):
    gpus = [dra.gpu(number, None, {dra.NUMA_NODE: nodes}) for number, nodes in enumerate(gpu_nodes)]
    nics = [dra.nic(number, None, nodes) for number, nodes in enumerate(nic_nodes)]
    assert judged(pair(len(gpus), attribute=dra.NUMA_NODE), *slices(gpus, nics))[0] == verdict


@pytest.mark.parametrize(
    ("test", "values", "chosen"),
    [
        ("NODE.includes(1)", [0, on_nodes(0, 2), on_nodes(0, 1)], "nic-2"),
        ("NODE.includes(1)", ["1", {"bools": [True]}, 1], "nic-2"),
        ("1 in NODE", [on_nodes(0), on_nodes(1, 0)], "nic-1"),
        ("NODE[0] == 1", [on_nodes(0, 1), on_nodes(1, 0)], "nic-1"),
    ],
)
def test_selectors_read_list_attributes(judged, test, values, chosen):
    wanted = claim(request("nic", NIC_CLASS, 1, test.replace("NODE", "device.attributes['dra.net'].numaNode")))
    nics = [dra.nic(number, None, value) for number, value in enumerate(values)]
    assert judged(wanted, *slices(nics=nics)) == ("fits", f"there is room, such as nic: {chosen}")
