"""Turning the lab's VM into a one-node cluster, over `gcloud compute ssh`. Every step can be repeated safely."""

import re
import shlex
import socket
import time
from importlib import resources
from subprocess import CompletedProcess

from nemo_numa._cluster.lab.record import Lab
from nemo_numa._cluster.lab.vm import find_vm
from nemo_numa._cluster.setup.manifests import kubelet_settings
from nemo_numa._cluster.yaml_text import to_yaml
from nemo_numa._files.inputs import MIB, read_text
from nemo_numa._files.outputs import save_text, writing
from nemo_numa._processes.children import error_summary, run_tool
from nemo_numa._rank.errors import InputError, Notice

_SCRIPT = "node-setup.sh"
_NEEDS_REBOOT = 75  # The script's exit code.
_NO_CONNECTION = 255  # ssh's exit code.
_KEY_NOT_YET_KNOWN = "Could not SSH into the instance"  # gcloud's words, after a minute's wait for a new key.
_BOOT_SECONDS = 300  # How long ssh is tried again.
_PAUSE_SECONDS = 5
_LOOPBACK = "127.0.0.1"
_RESUME = "repeat the command to resume, or stop paying with nemo-numa cluster lab delete"

# Prints the NUMA node of each NVIDIA display or 3D controller. It needs no driver.
_LIST_GPU_NODES = """for device in /sys/bus/pci/devices/*; do
    case $(cat $device/vendor):$(cat $device/class) in 0x10de:0x03*) echo numa_node=$(cat $device/numa_node);; esac
done"""


def numa_warnings(lab: Lab) -> list[Notice]:
    """Warn if the VM can't show NUMA alignment, before the user pays for a whole set-up."""
    listing = _on_vm(lab, f"--command={_LIST_GPU_NODES}")
    if listing.returncode:
        raise InputError("setup-failed", f"cannot log in to {lab.name}: {error_summary(listing)}", _RESUME)
    nodes = set(re.findall(r"numa_node=(\S+)", listing.stdout))
    remedy = "to try alignment, delete this lab and choose a machine with two sockets, as --gpu-type a100 does"
    if not nodes or "-1" in nodes:
        return [Notice("numa-hidden", "this VM hides its GPUs' NUMA nodes, so Kubernetes can't align them", remedy)]
    if len(nodes) == 1:
        return [Notice("numa-single", "all of this VM's GPUs are on one NUMA node, so any choice is aligned", remedy)]
    return []


def set_up(lab: Lab) -> str:
    """Run the script, through a reboot if it asks for one, and return the cluster's kubeconfig."""
    script = resources.files(__package__).joinpath(_SCRIPT).read_text()
    kubelet = to_yaml(kubelet_settings(lab.scheduler, lab.policy))
    steps = [
        f"printf %s {shlex.quote(script)} >{_SCRIPT}",
        f"printf %s {shlex.quote(kubelet)} >kubelet-config.yaml",
        f"sudo bash {_SCRIPT} kubelet-config.yaml >&2",
        "sudo cat /etc/kubernetes/admin.conf",
    ]
    command = f"--command={' && '.join(steps)}"
    result = _on_vm(lab, command, show_errors=True)
    if result.returncode == _NEEDS_REBOOT:
        lab.compute.change_vm("reset", lab.name)
        result = _on_vm(lab, command, show_errors=True)
    if result.returncode:
        raise InputError("setup-failed", f"the set-up of {lab.name} failed; its output is above", _RESUME)
    return result.stdout


def connect(lab: Lab, kubeconfig: str) -> None:
    """Save a kubeconfig that reaches the API server through ssh, so that no port is opened to the internet."""
    port = open_tunnel_port(lab) or _open_tunnel(lab)
    kubeconfig = kubeconfig[kubeconfig.find("apiVersion:") :]  # A login script may have printed something.
    kubeconfig = re.sub(r"server: \S+", f"server: https://{_LOOPBACK}:{port}", kubeconfig)
    kubeconfig = kubeconfig.replace("kubernetes-admin@kubernetes", f'"{lab.name}"')
    with writing(lab.kubeconfig, _RESUME):
        lab.kubeconfig.touch(mode=0o600)
    save_text(lab.kubeconfig, kubeconfig, _RESUME)


def open_tunnel_port(lab: Lab) -> int | None:
    """The local port in the lab's kubeconfig, if the tunnel still listens there."""
    if not lab.kubeconfig.exists():
        return None
    server = re.search(rf"https://{_LOOPBACK}:(\d+)", read_text(str(lab.kubeconfig), MIB))
    with socket.socket() as probe:
        if server and probe.connect_ex((_LOOPBACK, int(server[1]))) == 0:
            return int(server[1])
    return None


def _open_tunnel(lab: Lab) -> int:
    """Forward a local port to the API server. ssh stays in the background until the VM stops answering."""
    with socket.create_server((_LOOPBACK, 0)) as unused:
        port: int = unused.getsockname()[1]
    forward = f"{_LOOPBACK}:{port}:{_LOOPBACK}:6443"
    result = _on_vm(lab, "--", "-f", "-N", "-T", "-oExitOnForwardFailure=yes", "-L", forward)
    if result.returncode:
        raise InputError("setup-failed", f"cannot open a tunnel to {lab.name}: {error_summary(result)}", _RESUME)
    return port


def _on_vm(lab: Lab, *arguments: str, show_errors: bool = False) -> CompletedProcess[str]:
    """Run `gcloud compute ssh` with these arguments. Try again while the VM boots, or after a lost connection."""
    ssh = lab.compute.command("ssh", f"lab@{lab.name}", "--quiet", f"--ssh-key-file={lab.folder / 'ssh-key'}")
    ssh += ["--ssh-flag=-oConnectTimeout=20", "--ssh-flag=-oServerAliveInterval=15"]
    deadline = None
    while True:
        result = run_tool([*ssh, *arguments], show_errors=show_errors)
        if result.returncode and not find_vm(lab):
            cause = f"the VM {lab.name} is gone: GCP took it back, or its time ran out"
            raise InputError("setup-failed", cause, "repeat the command for a new one")
        if result.returncode != _NO_CONNECTION and _KEY_NOT_YET_KNOWN not in error_summary(result):
            return result
        deadline = deadline or time.monotonic() + _BOOT_SECONDS
        if time.monotonic() > deadline:
            remedy = f"check that the default network allows port 22; then {_RESUME}"
            raise InputError("setup-failed", f"cannot reach {lab.name} by ssh. {error_summary(result)}", remedy)
        time.sleep(_PAUSE_SECONDS)
