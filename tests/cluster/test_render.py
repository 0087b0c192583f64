import shlex

import pytest
import yaml

from nemo_numa._cluster.model.quantity import parse_quantity
from tests.support.cli import assert_one_clear_line
from tests.support.in_process import cluster_command


@pytest.fixture
def render(tmp_path):
    def render(*flags):
        result = cluster_command("render", tmp_path / "out", "--json", *flags)
        files = {path.name: next(yaml.safe_load_all(path.read_text())) for path in (tmp_path / "out").iterdir()}
        assert sorted(result.json["files"]) == sorted(str(tmp_path / "out" / name) for name in files)
        return files, result.json

    return render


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
    assert f"--version {version} " in render("--kubernetes-version", *flags)[1]["commands"][-1]


@pytest.mark.parametrize(
    ("image", "registry", "controller"),
    [
        ("team/vc-scheduler:gpu", None, None),
        ("example.com:5000/team/vc-scheduler:gpu", "example.com:5000", "team/vc-controller-manager"),
    ],
)
def test_volcano_with_its_gpu_builds(render, tmp_path, image, registry, controller):
    images = ("--scheduler-image", image, "--exporter-image", "example.com/numatopo:gpu")
    values = render("--scheduler", "volcano", "--volcano-gpus", *images)[0]["volcano.values.yaml"]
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


@pytest.mark.parametrize(
    "flags",
    [
        ("--namespace", "a/b"),
        ("--gpu-node-selector", "a: b\nc"),
        ("--infra-toleration", "a:Never"),
        ("--scheduler-image", "no-tag"),
        ("--scheduler-chart", "missing"),
        ("--volcano-gpus",),
        ("--chart-version", "--wait"),
        ("--kubernetes-version", "1.29"),
        ("--kubernetes-version", "1.36"),
    ],
)
def test_a_bad_option_writes_nothing(tmp_path, flags):
    assert_one_clear_line(cluster_command("render", tmp_path / "out", *flags), 2, flags[-1].split("\n")[0])
    assert not (tmp_path / "out").exists()
