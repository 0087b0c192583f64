import contextlib
import json
import sys
from pathlib import Path

import pytest

from tests.lab.sandbox import STANDINS, Sandbox
from tests.support.paths import LESS_PYTHON_GC, TOOLS, require_program

HOST_PROGRAMS = "apt-get apt-mark containerd curl dpkg kubeadm kubectl modprobe nvidia-ctk nvidia-smi"
HOST_PROGRAMS += " sudo swapoff sysctl systemctl"
GCLOUD_SETTINGS = {
    "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": "http://127.0.0.1:8080/compute/v1/",
    "CLOUDSDK_AUTH_ACCESS_TOKEN": "stand-in",
    "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
    "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
    "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
    "CLOUDSDK_CORE_PROJECT": "my-project",
    "CLOUDSDK_PYTHON_SITEPACKAGES": "1",  # Without this, gcloud's Python would not read less_gc.pth.
    **LESS_PYTHON_GC,
}
QUOTAS = {"CPUS": 64, "PREEMPTIBLE_CPUS": 0, "NVIDIA_T4_GPUS": 4, "GPUS_ALL_REGIONS": 8, "SSD_TOTAL_GB": 500}


class Host:
    """A GPU host's files. The set-up script runs on them, with stand-in programs."""

    def __init__(self, sandbox):
        self.sandbox, self.root = sandbox, sandbox.home / "host"
        for folder in ("apt/sources.list.d", "modules-load.d", "sysctl.d", "tmpfiles.d"):
            (self.root / "etc" / folder).mkdir(parents=True)
        for folder in ("bin", "sys", "var/tmp"):
            (self.root / folder).mkdir(parents=True)
        for name in HOST_PROGRAMS.split():
            (self.root / "bin" / name).symlink_to(STANDINS / "host-program")
        (self.root / "kubeadm").symlink_to(require_program("kubeadm", TOOLS / "kubernetes" / "bin"))
        self.write("etc/os-release", 'ID=ubuntu\nVERSION_ID="24.04"\n')
        self.write("calls", "")

    def write(self, name, text=""):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def read(self, name):
        return (self.root / name).read_text()

    def calls(self, start):
        return [call for call in self.read("calls").splitlines() if call.startswith(start)]

    def has_gpus_on(self, *nodes):
        gpus = [("0x10de", "0x030200", node) for node in nodes]
        nvswitch, display = ("0x10de", "0x068000", -1), ("0x1234", "0x030000", -1)
        for slot, device in enumerate([*gpus, nvswitch, display]):
            for name, value in zip(("vendor", "class", "numa_node"), device, strict=True):
                self.write(f"sys/bus/pci/devices/0000:00:{slot:02x}.0/{name}", f"{value}\n")

    def run(self, command):
        return self.sandbox.run(STANDINS / "on-host", command)


class Cloud:
    """The stand-in API, and a real sshd that lets the lab's key in to the host."""

    def __init__(self, sandbox):
        home = sandbox.home
        self._file = home / "cloud.json"
        quotas = {metric: {"limit": limit, "usage": 0} for metric, limit in QUOTAS.items()}
        self._file.write_text(json.dumps({"quotas": quotas, "vms": {}, "changes": []}))
        sandbox.serve(8080, sys.executable, STANDINS / "compute_api.py")

        (home / ".ssh").mkdir()
        (home / ".ssh" / "config").write_text("Port 2222\n")
        sandbox.output("ssh-keygen", "-t", "ed25519", "-N", "", "-f", "host-key")
        settings = ["ListenAddress=127.0.0.1:2222", f"HostKey={home}/host-key", "PidFile=none", "StrictModes=no"]
        settings += [f"AuthorizedKeysFile={home}/authorized_keys", f"ForceCommand={STANDINS}/on-host"]
        sshd = require_program("sshd", TOOLS / "lab" / "usr" / "sbin")
        sandbox.serve(2222, sshd, "-D", "-e", "-f", "/dev/null", *(f"-o{setting}" for setting in settings))

    @property
    def state(self):
        return json.loads(self._file.read_text())

    @property
    def actions(self):
        return [change["action"] for change in self.state["changes"]]

    @contextlib.contextmanager
    def edit(self):
        state = self.state
        yield state
        self._file.write_text(json.dumps(state))


@pytest.fixture(scope="session")
def gcloud_bytecode(tmp_path_factory):
    """gcloud's own folder is read-only in the sandbox, so each of its hundred starts would compile it again."""
    return tmp_path_factory.mktemp("gcloud-bytecode")


@pytest.fixture
def laptop(tmp_path, gcloud_bytecode):
    require_program("bwrap")
    gcloud = require_program("gcloud", TOOLS / "gcloud" / "bin")
    kubectl = require_program("kubectl", TOOLS / "kubernetes" / "bin")
    env = {"CLOUDSDK_CONFIG": tmp_path / "gcloud", "CLOUDSDK_PYTHON": Path(gcloud).with_name("python")}
    env["CLOUDSDK_PYTHON_ARGS"] = f"-X pycache_prefix={gcloud_bytecode}"
    sandbox = Sandbox(tmp_path, [gcloud, kubectl], {**GCLOUD_SETTINGS, **env}, uid=1000, shared=gcloud_bytecode)
    with contextlib.closing(sandbox):
        yield sandbox


@pytest.fixture
def host(laptop):
    return Host(laptop)


@pytest.fixture
def cloud(laptop):
    return Cloud(laptop)
