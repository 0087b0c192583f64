"""The files that containerd runs on in the guest."""

import hashlib
import io
import json
import subprocess
import tarfile
from pathlib import Path

from tests.support.guest import GPUS
from tests.support.paths import TOOLS, require_program

BIN = TOOLS / "containerd" / "usr" / "bin"
IMAGE = "example.com/bare:1"
DRIVER_PROGRAMS = "/driver-programs"  # nvidia-smi cannot go in /usr/bin, which is the host's and read-only.

# A pod gets a network namespace with nothing in it, but containerd insists on being told an address.
_NETWORK_PLUGIN = """#!/bin/sh
cat >/dev/null
echo '{"cniVersion": "0.3.1", "supportedVersions": ["0.3.1"], "interfaces": [{"name": "eth0", "sandbox": "pod"}],
  "ips": [{"version": "4", "interface": 0, "address": "192.0.2.1/24"}]}'
"""
_CONFIGURATION = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
disable_apparmor = true
cni = {{bin_dir = "{folder}/cni", conf_dir = "{folder}/cni"}}
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
runtimes.runc = {{runtime_type = "io.containerd.runc.v2", base_runtime_spec = "{folder}/spec.json"}}
"""


def _archive(files, links=()):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
        for name in links:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, f"usr/{name}"
            archive.addfile(entry)
    return packed.getvalue()


def _image():
    """It serves as the sandbox too. All but busybox comes from the host's /usr."""
    layer = _archive({"busybox": Path(require_program("busybox")).read_bytes()}, links=("bin", "lib", "lib64"))
    configuration = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Cmd": ["/busybox", "sleep", "1d"], "Env": [f"PATH=/usr/bin:{DRIVER_PROGRAMS}"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    documents = {"config.json": configuration, "manifest.json": manifest}
    return _archive({"layer.tar": layer, **{name: json.dumps(value).encode() for name, value in documents.items()}})


def _container_spec():
    """containerd's default, with the host's /usr, and the files that make the guest's devices read as GPUs."""
    spec = json.loads(subprocess.check_output([require_program("ctr", BIN), "oci", "spec"]))
    identities = [f"/sys/bus/pci/devices/{gpu}/{name}" for gpu in GPUS for name in ("vendor", "class")]
    for path in ("/usr", *identities):
        spec["mounts"].append({"destination": path, "source": path, "type": "bind", "options": ["bind", "ro"]})
    return spec


def write_runtime_files(folder):
    (folder / "image.tar").write_bytes(_image())
    (folder / "spec.json").write_text(json.dumps(_container_spec()))
    (folder / "containerd.toml").write_text(_CONFIGURATION.format(image=IMAGE, folder=folder))
    plugins = folder / "cni"
    plugins.mkdir()
    (plugins / "loopback").write_text(_NETWORK_PLUGIN)
    (plugins / "loopback").chmod(0o755)
    (plugins / "pods.conf").write_text(json.dumps({"cniVersion": "0.3.1", "name": "pods", "type": "loopback"}))
