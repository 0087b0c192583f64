"""A real etcd and kube-apiserver on loopback."""

import contextlib
import json
import os
import socket
import subprocess
import time

from nemo_numa._cluster import names
from nemo_numa._cluster.connection import ClusterTarget, connect
from nemo_numa._cluster.names import ApiKind
from nemo_numa._rank.errors import InputError
from tests.support.paths import TOOLS, require_program

BIN = TOOLS / "kubernetes" / "bin"
LESS_GO_GC = {"GOGC": "400"}  # A Go program then uses more memory and less CPU time.
CONTEXT = "test-cluster"
SECRET = ApiKind("Secret", "v1", "secrets")
VOLCANO_JOB = names.ApiKind("Job", "batch.volcano.sh/v1alpha1", "jobs")
VOLCANO_QUEUE = names.ApiKind("Queue", "scheduling.volcano.sh/v1beta1", "queues")
CUSTOM_KINDS = (names.NRT, names.NUMATOPOLOGY, names.CLUSTER_RUNTIME, names.NAMESPACED_RUNTIME, names.TRAIN_JOB)
_NAMESPACED = (names.POD, names.DEPLOYMENT, names.DAEMON_SET, names.CONFIG_MAP, names.SERVICE_ACCOUNT, SECRET)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := condition():
                return result
        except InputError:
            if time.monotonic() > deadline:
                raise
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


@contextlib.contextmanager
def server(folder, name, *arguments):
    with open(folder / f"{name}.log", "w") as log:
        command = [require_program(name, BIN), *arguments]
        process = subprocess.Popen(command, env={**os.environ, **LESS_GO_GC}, stdout=log, stderr=log, cwd=folder)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def write_kubeconfig(path, address, user, **cluster):
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": CONTEXT,
        "contexts": [{"name": CONTEXT, "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": address, **cluster}}],
        "users": [{"name": "u", "user": user}],
    }
    path.write_text(json.dumps(config))
    path.chmod(0o600)
    return path


def schemaless_crd(kind):
    """For the tests that must run without the upstream CRDs."""
    group, version = kind.api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced" if kind in (names.TRAIN_JOB, names.NAMESPACED_RUNTIME) else "Cluster",
        "names": {"kind": kind.name, "plural": kind.plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    crd = names.CRD.new(kind.crd, labels={}, spec=spec)
    crd["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, for tests"}
    return crd


class ControlPlane:
    def __init__(self, folder, address):
        self.folder = folder
        self.address = address
        self.kubeconfig = self.kubeconfig_for({"token": "admin"}, folder / "kubeconfig")
        self.api = connect(ClusterTarget(str(self.kubeconfig), timeout=120))

    def kubeconfig_for(self, user, path):
        return write_kubeconfig(path, self.address, user, **{"certificate-authority": str(self.folder / "tls.crt")})

    def create(self, *manifests):
        for manifest in manifests:
            kind = next((kind for kind in CUSTOM_KINDS if kind.name == manifest["kind"]), None)
            if kind and not self.api.get(names.CRD, kind.crd):
                self.serve(kind)
            path = (kind or names.kind_of(manifest)).path(namespace=manifest["metadata"].get("namespace", ""))
            self.api.request("POST", path, manifest, fieldValidation="Strict")

    def set_status(self, kind, name, namespace="", **status):
        path = kind.path(name, namespace)
        found = self.api.request("GET", path)
        if kind not in CUSTOM_KINDS:  # Those take no unconditional update.
            del found["metadata"]["resourceVersion"]
        self.api.request("PUT", f"{path}/status", {**found, "status": {**found.get("status", {}), **status}})

    def kubectl(self, *arguments):
        command = [require_program("kubectl", BIN), f"--kubeconfig={self.kubeconfig}", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def names_of(self, kind, namespace="", labels=""):
        return sorted(found["metadata"]["name"] for found in self.api.list(kind, namespace, labels))

    def serve(self, kind, crd=None):
        self.unserve(kind)
        self.api.request("POST", names.CRD.path(), crd or schemaless_crd(kind))
        self.await_crd(kind)

    def await_crd(self, kind):
        eventually(lambda: self.api.serves(kind))

        def backdate():
            """The server delays each create by 2 s while a CRD is under 5 s old."""
            found = self.api.get(names.CRD, kind.crd)
            for condition in found["status"]["conditions"]:
                condition["lastTransitionTime"] = "2020-01-01T00:00:00Z"
            return self.api.request("PUT", f"{names.CRD.path(kind.crd)}/status", found)

        eventually(backdate)

    def unserve(self, *kinds):
        """The server takes a while over each CRD, so all are deleted before any is waited for."""
        kinds = [kind for kind in kinds if self.api.get(names.CRD, kind.crd) or self.api.serves(kind)]
        for kind in kinds:
            self.api.delete(names.CRD, kind.crd)
        eventually(lambda: not any(self.api.get(names.CRD, kind.crd) or self.api.serves(kind) for kind in kinds))

    def reset(self):
        """Back to an empty cluster. No controller runs, so this also does the namespace controller's work."""
        self.unserve(*CUSTOM_KINDS, VOLCANO_JOB, VOLCANO_QUEUE)
        self.api.request("DELETE", names.NODE.path())
        for kind in (names.CLUSTER_ROLE, names.CLUSTER_ROLE_BINDING):
            self.api.request("DELETE", kind.path(), labelSelector="!kubernetes.io/bootstrapping")
        for found in self.api.list(names.NAMESPACE):
            name = found["metadata"]["name"]
            if name.startswith("kube-"):
                continue
            for kind in _NAMESPACED:
                self.api.request("DELETE", kind.path(namespace=name), gracePeriodSeconds="0")
            if name != "default":
                if "deletionTimestamp" not in found["metadata"]:
                    found = self.api.request("DELETE", names.NAMESPACE.path(name))
                self.api.request(
                    "PUT",
                    f"{names.NAMESPACE.path(name)}/finalize",
                    {**names.NAMESPACE.new(name, labels={}), **found, "spec": {}},
                )


@contextlib.contextmanager
def control_plane(folder):
    key_pair = ["-newkey", "rsa:2048", "-nodes", "-keyout", "tls.key", "-out", "tls.crt", "-subj", "/CN=test"]
    openssl = [require_program("openssl"), "req", "-x509", *key_pair, "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(openssl, cwd=folder, check=True, capture_output=True)
    (folder / "tokens.csv").write_text("admin,admin,1,system:masters\nnobody,nobody,2\n")
    clients, peers, port = free_ports(3)
    client_url, peer_url = f"http://127.0.0.1:{clients}", f"http://127.0.0.1:{peers}"
    etcd = [
        *(f"--{flag}-client-urls={client_url}" for flag in ("listen", "advertise")),
        *(f"--{flag}-peer-urls={peer_url}" for flag in ("listen", "initial-advertise")),
        f"--initial-cluster=default={peer_url}",
        "--unsafe-no-fsync",
    ]
    apiserver = [
        f"--etcd-servers={client_url}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        "--tls-cert-file=tls.crt",
        "--tls-private-key-file=tls.key",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-key-file=tls.key",
        "--service-account-signing-key-file=tls.key",
        "--service-account-issuer=https://127.0.0.1",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--endpoint-reconciler-type=none",
        "--kubelet-preferred-address-types=InternalIP",
        "--allow-privileged",
        "--disable-admission-plugins=TaintNodesByCondition",  # No controller would lift the not-ready taint.
    ]
    with server(folder, "etcd", *etcd), server(folder, "kube-apiserver", *apiserver) as process:
        plane = ControlPlane(folder, f"https://127.0.0.1:{port}")

        def ready():
            assert process.poll() is None, (folder / "kube-apiserver.log").read_text()[-2000:]
            return plane.api.read("GET", "/readyz") and plane.api.get(names.NAMESPACE, "default")

        eventually(ready)
        yield plane
