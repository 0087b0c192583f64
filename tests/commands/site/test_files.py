"""The files that `nemo-numa site` writes, and what it refuses."""

import re

import pytest

from tests.commands.site.support import UNIT, manifests, site
from tests.support.cli import assert_one_clear_line
from tests.support.in_process import command


def unit(folder, *flags):
    site("slurm", folder, "--force", *flags)
    return dict(re.findall(r"^(\w+)=(.*)", (folder / UNIT).read_text(), re.MULTILINE))


def pod_of(folder, *flags):
    template = manifests(folder, *flags)[-1]["spec"]["template"]
    return template["metadata"], template["spec"], template["spec"]["containers"][0]


def test_the_metrics_stay_on_loopback_unless_told(tmp_path):
    assert "--listen=127.0.0.1:9847" in unit(tmp_path)["ExecStart"].split()
    assert "--listen=192.0.2.7:9847" in unit(tmp_path, "--listen=192.0.2.7:9847")["ExecStart"].split()
    assert pod_of(tmp_path)[2]["args"] == ["--listen=127.0.0.1:9847", "--bind"]
    closed = manifests(tmp_path)[1]["spec"]
    assert (closed["policyTypes"], closed["ingress"]) == (["Ingress", "Egress"], [])

    assert "--listen=0.0.0.0:9847" in pod_of(tmp_path, "--prometheus-namespace=monitoring")[2]["args"]
    [rule] = manifests(tmp_path, "--prometheus-namespace=monitoring")[1]["spec"]["ingress"]
    assert rule["from"] == [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}}]


def test_watching_has_no_right_to_change_a_process(tmp_path):
    settings, (_, _, container) = unit(tmp_path, "--watch-only"), pod_of(tmp_path, "--watch-only")
    assert "--bind" not in [*settings["ExecStart"].split(), *container["args"]]
    assert (settings["CapabilityBoundingSet"], settings["DynamicUser"]) == ("CAP_SYS_PTRACE CAP_DAC_READ_SEARCH", "yes")
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"], "add": ["SYS_PTRACE", "DAC_READ_SEARCH"]}
    assert [(mount["mountPath"], mount["readOnly"]) for mount in container["volumeMounts"]] == [("/var/log/pods", True)]


def test_the_gpu_operators_nri_mode_needs_no_runtime_class(tmp_path):
    metadata, spec, container = pod_of(tmp_path, "--driver=nvidia-nri")
    annotation = f"nvidia.cdi.k8s.io/container.{container['name']}"
    assert "runtimeClassName" not in spec and metadata["annotations"] == {annotation: "management.nvidia.com/gpu=all"}
    assert pod_of(tmp_path)[1]["runtimeClassName"] == "nvidia"


def test_the_unit_finds_slurm_where_this_shell_does(tmp_path, monkeypatch):
    (tmp_path / "squeue").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SLURM_CONF", "/opt/100% slurm/slurm.conf")
    site("slurm", tmp_path)
    path, configuration = re.findall(r"^Environment=(.*)", (tmp_path / UNIT).read_text(), re.MULTILINE)
    assert path.endswith(f":/bin:{tmp_path}") and configuration == '"SLURM_CONF=/opt/100%% slurm/slurm.conf"'


@pytest.mark.parametrize(("kind", "change"), [("slurm", "--partition=a"), ("kubernetes", "--namespace=a")])
def test_a_file_that_differs_is_replaced_only_with_force(tmp_path, kind, change):
    first = site(kind, tmp_path)
    [path] = tmp_path.iterdir()
    before = path.read_text()
    assert site(kind, tmp_path) == first and first["files"] == [str(path)]
    assert_one_clear_line(command("site", kind, tmp_path, change), 2, "add --force")
    assert path.read_text() == before
    site(kind, tmp_path, change, "--force")
    assert change in path.read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["slurm", "--program=bin/nemo-numa"], "give an absolute path"),
        (["slurm", "--partition="], "give names that sinfo lists"),
        (["slurm", "--partition=a\nUser=nobody"], "give names that sinfo lists"),
        (["slurm", "--listen=a\nUser=nobody:9847"], "--listen"),
        (["slurm", "--watch-only", "--partition=a"], "binds nothing"),
        (["kubernetes", "--namespace=$(HOME)"], "kubectl get namespaces"),
        (["kubernetes", "--prometheus-namespace=A"], "--prometheus-namespace holds 'A'"),
        (["kubernetes", "--image=a b"], "--image is 'a b'"),
    ],
)
def test_a_bad_option_writes_nothing(tmp_path, arguments, words):
    assert_one_clear_line(command("site", *arguments, tmp_path / "site"), 2, words)
    assert list(tmp_path.iterdir()) == []


def test_a_folder_that_is_a_file(tmp_path):
    (tmp_path / "site").write_text("mine")
    assert_one_clear_line(command("site", "slurm", tmp_path / "site"), 2, "code=unwritable-file")
    assert (tmp_path / "site").read_text() == "mine"
