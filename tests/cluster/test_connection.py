"""The live cluster as a source, and every way of not reaching it."""

import http.server
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import threading

import pytest

from nemo_numa._cluster import api, names
from nemo_numa._cluster.connection import ClusterTarget, connect
from tests.cluster.support.control_plane import CONTEXT, eventually, free_ports, write_kubeconfig
from tests.cluster.support.objects import container, node, nrt, numatopology, pod, runtime, trainjob
from tests.support.cli import assert_one_clear_line
from tests.support.in_process import cluster_command
from tests.support.paths import require_program

pytestmark = pytest.mark.slow
COMMANDS = [("fit", "--gpus", 1), ("doctor",), ("install", "--yes"), ("uninstall", "--yes"), ("verify", "--yes")]


def fit_with(kubeconfig, *flags):
    return cluster_command("fit", "--gpus", 1, "--kubeconfig", kubeconfig, *flags)


@pytest.mark.parametrize(
    ("kind", "crd", "topology", "verdict"),
    [
        (names.NRT, "noderesourcetopologies-v0.1.3", nrt(free_gpus=(3, 3)), "waits"),
        (names.NUMATOPOLOGY, "volcano-numatopologies-v1.15.1", numatopology(), "unchecked"),
        (names.NUMATOPOLOGY, "volcano-numatopologies-pr5095", numatopology(free_gpus="1-6"), "waits"),
    ],
    ids=["nrt", "volcano", "volcano-gpus"],
)
def test_the_live_cluster_and_kubectls_file_give_one_answer(plane, upstream_crd, save, kind, crd, topology, verdict):
    plane.serve(kind, upstream_crd(crd))
    plane.create(node(), topology)
    asked = ("fit", save("pod.json", pod(container(gpus=4), scheduler=None)), "--json")
    live = cluster_command(*asked).json
    assert live["nodes"][0]["verdict"] == verdict
    saved = plane.kubectl("get", f"nodes,{kind.plural}", "-o", "yaml")
    assert cluster_command(*asked, "--from", "-", stdin=saved).json == live


def test_lists_are_paged_and_a_trainjobs_runtime_is_fetched(plane, save, monkeypatch):
    plane.create(runtime(nodeSelector={"pool": "a"}))
    plane.create(*(found for n in range(5) for found in (node(f"n{n}", labels={"pool": "ab"[n % 2]}), nrt(f"n{n}"))))
    monkeypatch.setattr(api, "PAGE_SIZE", 2)
    pages = []
    request = api.ClusterApi.request

    def recording(*args, **query):
        answer = request(*args, **query)
        pages.append(len(answer.get("items", ())))
        return answer

    monkeypatch.setattr(api.ClusterApi, "request", recording)
    nodes = cluster_command("fit", save("job.json", trainjob()), "--json").json["nodes"]
    assert [found["verdict"] for found in nodes] == ["fits", "never", "fits", "never", "fits"]
    assert [size for size in pages if size] == [2, 2, 1] * 2


def test_a_missing_crd(plane):
    plane.create(node())
    assert_one_clear_line(cluster_command("fit", "--gpus", 1), 2, "missing-crd", names.NRT.crd, "cluster install")


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
@pytest.mark.parametrize(("token", "words"), [("expired", ["log in again"]), ("nobody", ["denied", "cannot"])])
def test_expired_credentials_and_a_denied_request(plane, tmp_path, command, token, words):
    kubeconfig = plane.kubeconfig_for({"token": token}, tmp_path / "config")
    assert_one_clear_line(cluster_command(*command, "--kubeconfig", kubeconfig), 2, CONTEXT, *words)


def test_a_server_that_is_not_trusted(plane, tmp_path, recwarn):
    assert_one_clear_line(
        fit_with(write_kubeconfig(tmp_path / "a", plane.address, {"token": "admin"})), 2, "tls-failed"
    )
    insecure = write_kubeconfig(tmp_path / "b", plane.address, {"token": "admin"}, **{"insecure-skip-tls-verify": True})
    assert_one_clear_line(fit_with(insecure), 2, "no-nodes")
    assert not [warning for warning in recwarn if "Unverified" in str(warning.message)]


def test_the_first_kubeconfig_names_the_context_as_in_kubectl(plane, tmp_path, monkeypatch):
    (tmp_path / "later").write_text(json.dumps({"current-context": "other"}))
    monkeypatch.setenv("KUBECONFIG", f"{plane.kubeconfig}{os.pathsep}{tmp_path / 'later'}")
    assert plane.kubectl("config", "current-context").strip() == CONTEXT
    assert cluster_command("doctor", "--json").json["context"] == CONTEXT
    assert_one_clear_line(cluster_command("doctor", "--context", "other"), 2, "no-cluster", "other")


@pytest.mark.parametrize("content", [None, "", "[1]", "users: {token: hunter2\n  x: [", '{"contexts": []}'])
def test_no_usable_kubeconfig(tmp_path, content):
    if content is not None:
        (tmp_path / "config").write_text(content)
    result = fit_with(tmp_path / "config")
    assert_one_clear_line(result, 2, "no-cluster")
    assert "hunter2" not in result.stderr


def test_a_server_that_is_down_or_silent(tmp_path):
    down = write_kubeconfig(tmp_path / "down", f"https://127.0.0.1:{free_ports(1)[0]}", {"token": "t"})
    assert_one_clear_line(fit_with(down), 2, "unreachable", "refused")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        path = write_kubeconfig(tmp_path / "silent", f"http://127.0.0.1:{silent.getsockname()[1]}", {"token": "t"})
        assert_one_clear_line(fit_with(path, "--request-timeout", 1), 2, "unreachable", "timed out")


def test_a_server_that_is_no_api_server(tmp_path):
    class LoginPage(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n<html>Sign in</html>")

    with http.server.HTTPServer(("127.0.0.1", 0), LoginPage) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        path = write_kubeconfig(tmp_path / "config", f"http://127.0.0.1:{server.server_port}", {"token": "t"})
        assert_one_clear_line(fit_with(path), 2, "does not answer like")


@pytest.mark.parametrize(
    ("program", "limit", "word"),
    [
        ("exit('SSO session expired')", 60, "SSO session expired"),
        ("import time; time.sleep(5)", 1, "no answer in 1 s"),
        ("print('hunter2')", 60, "failed to decode"),
    ],
)
def test_a_credential_plugin_that_fails_or_hangs(tmp_path, program, limit, word):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", program]}
    path = write_kubeconfig(tmp_path / "config", f"https://127.0.0.1:{free_ports(1)[0]}", {"exec": plugin})
    result = fit_with(path, "--request-timeout", limit)
    assert_one_clear_line(result, 2, "unauthorized", word)
    assert "hunter2" not in result.stderr


def test_a_credential_plugin_that_hangs_is_ended(tmp_path):
    hang = ["-c", 'echo $$ > "$0"; exec sleep 60', str(tmp_path / "pid")]
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": hang}
    path = write_kubeconfig(tmp_path / "config", f"https://127.0.0.1:{free_ports(1)[0]}", {"exec": plugin})
    assert_one_clear_line(fit_with(path, "--request-timeout", 2), 2, "unauthorized", "no answer in 2 s")
    process = f"/proc/{int((tmp_path / 'pid').read_text())}"
    eventually(lambda: not os.path.exists(process), seconds=20)


def write_plugin(folder, status):
    """A plugin beside the kubeconfig. It notes each call, and prints `status` as the file `status` has it then."""
    (folder / "status").write_text(json.dumps(status))
    script = """#!/bin/sh
        echo "$1 $TEAM $KUBERNETES_EXEC_INFO" >>calls
        echo '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status":'
        cat status; echo '}'
    """
    (folder / "plugin").write_text(script)
    (folder / "plugin").chmod(0o755)
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin", "interactiveMode": "Never"}
    return {"exec": {**plugin, "args": ["get"], "env": [{"name": "TEAM", "value": "a"}], "provideClusterInfo": True}}


def test_a_credential_plugin_is_called_as_kubectl_calls_it_and_again_once_its_token_expires(plane, tmp_path):
    user = write_plugin(tmp_path, {"token": "nobody", "expirationTimestamp": "2020-01-01T00:00:00Z"})
    path = plane.kubeconfig_for(user, tmp_path / "config")
    cluster = connect(ClusterTarget(str(path)))
    write_plugin(tmp_path, {"token": "admin", "expirationTimestamp": "2999-01-01T00:00:00.123456789Z"})
    for _ in range(3):
        assert cluster.get(names.NAMESPACE, "default")
    subprocess.run(["kubectl", f"--kubeconfig={path}", "get", "--raw=/version"], cwd=tmp_path, check=True)

    ours, _, kubectls = (line.split(" ", 2) for line in (tmp_path / "calls").read_text().strip().splitlines())
    assert ours[:2] == kubectls[:2] == ["get", "a"]
    for request in (json.loads(ours[2]), json.loads(kubectls[2])):
        assert (request["kind"], request["apiVersion"]) == ("ExecCredential", user["exec"]["apiVersion"])
        assert (request["spec"]["interactive"], request["spec"]["cluster"]["server"]) == (False, plane.address)


def test_a_credential_plugin_may_hand_out_a_client_certificate(plane, tmp_path):
    class Version(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b'HTTP/1.0 200 OK\r\nContent-Length: 20\r\n\r\n{"gitVersion": "v1"}')

    certificate, key = plane.folder / "tls.crt", plane.folder / "tls.key"
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    user = write_plugin(tmp_path, {"clientCertificateData": certificate.read_text(), "clientKeyData": key.read_text()})
    with http.server.HTTPServer(("127.0.0.1", 0), Version) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        trust = {"certificate-authority": os.path.relpath(certificate, tmp_path)}
        path = write_kubeconfig(tmp_path / "config", f"https://127.0.0.1:{server.server_port}", user, **trust)
        assert connect(ClusterTarget(str(path))).version() == "v1"


def test_a_missing_credential_plugin_is_named(tmp_path):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "./absent"}
    path = write_kubeconfig(tmp_path / "config", f"https://127.0.0.1:{free_ports(1)[0]}", {"exec": plugin})
    assert_one_clear_line(fit_with(path), 2, "unauthorized", "./absent", "install")


def test_in_a_pod_the_service_account_is_used(plane, tmp_path):
    plane.create(node(), nrt())
    (tmp_path / "token").write_text("admin")
    shutil.copy(plane.folder / "tls.crt", tmp_path / "ca.crt")
    pod = [require_program("bwrap"), "--dev-bind", "/", "/", "--tmpfs", "/run"]
    pod += ["--bind", tmp_path, "/run/secrets/kubernetes.io/serviceaccount"]
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "KUBERNETES_SERVICE_HOST": "127.0.0.1"}
    env["KUBERNETES_SERVICE_PORT"] = plane.address.rpartition(":")[2]
    doctor = [sys.executable, "-m", "nemo_numa", "cluster", "doctor", "--json"]
    result = json.loads(subprocess.run([*pod, *doctor], env=env, capture_output=True).stdout)
    checks = {check["check"]: check for check in result["checks"]}
    assert (result["context"], checks["topology-objects"]["status"]) == ("(in-cluster)", "PASS")
    assert checks["releases"]["detail"].startswith("no Helm release")  # Helm has reached the cluster too.
