"""The node's script on its own, as on any host."""

import json
import subprocess

import pytest
import yaml

from nemo_numa._cluster.gpus import DEFAULT_VENDOR
from tests.support.in_process import cluster_command
from tests.support.paths import ROOT, TOOLS, require_program

pytestmark = pytest.mark.slow

SCRIPT = ROOT / "nemo_numa" / "_cluster" / "lab" / "node-setup.sh"
SET_UP = f"bash {SCRIPT} rendered/kubelet-config.yaml"


@pytest.fixture
def host(host):
    cluster_command("render", host.root / "rendered")
    return host


def test_shellcheck_finds_nothing():
    subprocess.run([require_program("shellcheck", TOOLS / "lab" / "usr" / "bin"), SCRIPT], check=True)


def test_debian_after_failures_and_a_reboot(host):
    host.write("etc/os-release", 'ID=debian\nVERSION_ID="12"\n')
    host.write("etc/containerd/config.toml", "the user's own")
    host.write("nouveau")
    assert host.run(SET_UP).returncode == 75
    assert "/repos/debian12/x86_64/cuda-keyring" in host.calls("curl")[0]
    (host.root / "nouveau").unlink()
    for failing in ("nvidia-ctk", "apt-mark", "kubeadm init", "kubectl apply", "kubectl wait"):
        host.write("fail", failing)
        result = host.run(SET_UP)
        assert result.returncode == 1
        assert f"the stand-in refuses: {failing}" in result.stdout
    assert host.run(SET_UP).returncode == 0

    counts = [len(host.calls(call)) for call in ("swapoff", "nvidia-ctk", "kubeadm init", "kubeadm reset")]
    assert counts == [1, 2, 2, 1]
    assert host.calls("kubectl wait")[-1].endswith("gpu}=4")
    assert host.read("etc/containerd/config.toml") == "SystemdCgroup = true\n"
    assert "the user's own" in [path.read_text() for path in (host.root / "etc" / "containerd").iterdir()]
    assert DEFAULT_VENDOR.node_label in host.read("var/lib/kubelet/kubeadm-flags.env")
    cluster = list(yaml.safe_load_all(host.read("kubeadm.yaml")))[1]
    [bridge] = json.loads(host.read("etc/cni/net.d/10-pods.conflist"))["plugins"]
    assert bridge["ipam"]["ranges"] == [[{"subnet": cluster["networking"]["podSubnet"]}]]

    cluster_command("render", host.root / "rendered", "--policy", "restricted", "--force")
    assert "other kubelet settings" in host.run(SET_UP).stderr


def test_a_driver_and_a_repository_that_are_there_are_left_alone(host):
    host.write("driver")
    line = "deb [signed-by=/key.gpg] https://nvidia.github.io/libnvidia-container/stable/deb/$(ARCH) /\n"
    host.write("etc/apt/sources.list.d/nvidia-container-toolkit.list", line)
    assert host.run(SET_UP).returncode == 0
    assert "nvidia-open" not in host.read("calls")
    assert host.read("etc/apt/sources.list.d/nvidia-container-toolkit.list") == line
    assert "https://pkgs.k8s.io/core:/stable:/v1.34/deb/ /" in host.read("etc/apt/sources.list.d/kubernetes.list")


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("etc/kubernetes/kubelet.conf", "", "a Kubernetes node already"),
        ("etc/os-release", "ID=rocky", "Debian or Ubuntu"),
        ("rendered/kubelet-config.yaml", "kind: Pod", "cluster render"),
    ],
)
def test_it_refuses_before_it_changes_anything(host, file, text, words):
    host.write(file, text)
    result = host.run(SET_UP)
    assert (result.returncode, host.read("calls")) == (2, "")
    assert words in result.stderr
