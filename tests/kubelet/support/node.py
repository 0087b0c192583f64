"""A real Kubernetes node: the kubelet and containerd in the guest, joined to a real API server.

The guest's network reaches only the ports that are forwarded here, all on the host's loopback. The device plugin and
the exporter run on the host, where Python is fast, and socat carries their sockets.
"""

import contextlib
import json
import shlex
import ssl
from http.client import HTTPSConnection

import grpc
import yaml

from nemo_numa._cluster.names import NODE, POD, SERVICE_ACCOUNT
from tests.cluster.support import control_plane
from tests.cluster.support.control_plane import eventually, free_ports, write_kubeconfig
from tests.cluster.support.objects import GPU, node
from tests.kubelet.support import runtime
from tests.kubelet.support.device_plugin import GPU_NODES, device_plugin
from tests.kubelet.support.exporter import Exporter, topology_object
from tests.kubelet.support.protocol import call
from tests.support.guest import Guest
from tests.support.in_process import cluster_command
from tests.support.paths import require_program

NAME = "n1"
_MEMORY = (5120, 2048, 256)  # Node 0 holds all that the rendered settings reserve.
_HOST = "10.0.2.100"  # As the guest sees it.
_STATE = "/var/lib/kubelet"
PATIENCE = 300


def rendered_settings(folder):
    result = cluster_command("render", folder)
    assert result.returncode == 0, result.stderr
    return yaml.safe_load((folder / "kubelet-config.yaml").read_text())


def _plumbing(plane, port):
    """What kubeadm would add, for a machine with no systemd, iptables or disk."""
    return {
        "port": port,
        "tlsCertFile": str(plane.folder / "tls.crt"),
        "tlsPrivateKeyFile": str(plane.folder / "tls.key"),
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "makeIPTablesUtilChains": False,
        "resolvConf": "",
        "volumePluginDir": f"{_STATE}/volume-plugins",
    }


class RealNode:
    def __init__(self, plane, guest, ports, channels):
        self.plane = plane
        self.guest = guest
        self.folder = guest.folder
        self.exporter = Exporter(channels["pod-resources"])
        self.settings = None
        self._ports = ports
        self._registration = channels["registration"]
        self._rendered = rendered_settings(self.folder / "rendered")

    def shell(self, script):
        """Among process 1's mounts, which outlast the job."""
        env = {"PATH": f"{runtime.BIN}:{control_plane.BIN}:/usr/bin:/usr/sbin", "GOMAXPROCS": "2", "TMPDIR": "/run"}
        env |= control_plane.LESS_GO_GC
        prelude = f"""
            cd {shlex.quote(str(self.folder))}
            daemon() {{ setsid "${{@:2}}" >"$1.log" 2>&1 & echo $! >"/run/$1.pid"; }}
            await() {{ until [[ -S $1 ]]; do sleep 0.5; done; }}
        """
        done = self.guest.run(["nsenter", "-t", "1", "-m", "bash", "-ec", prelude + script], env, timeout=PATIENCE)
        assert done.returncode == 0, f"{done.stderr}\nThe logs are in {self.folder}"
        return done.stdout

    def boot(self):
        runtime.write_runtime_files(self.folder)
        trust = {"certificate-authority": str(self.plane.folder / "tls.crt"), "tls-server-name": "127.0.0.1"}
        write_kubeconfig(
            self.folder / "kubeconfig", f"https://{_HOST}:{self._ports['api']}", {"token": "admin"}, **trust
        )
        self.plane.create(SERVICE_ACCOUNT.new("default", "default", labels={}))
        self.shell(f"""
            for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
            mkdir /dev/pts && mount -t devpts devpts /dev/pts
            mount --make-rshared /
            busybox ip address add 10.0.2.15/24 dev eth0
            busybox ip link set eth0 up
            relay() {{ daemon $1 socat TCP-LISTEN:$2,fork UNIX:{_STATE}/$1/kubelet.sock; }}
            relay device-plugins {self._ports["registration"]}
            relay pod-resources {self._ports["pod-resources"]}
            daemon containerd containerd --config containerd.toml
            await /run/containerd/containerd.sock
            ctr --namespace k8s.io images import --snapshotter native image.tar
        """)

    def configure(self, **changes):
        """An empty node whose kubelet has the settings that `cluster render` writes, with these changes."""
        self.remove(*self.plane.names_of(POD, "default"))
        settings = {**self._rendered, **changes}
        if settings != self.settings:
            self.settings = None
            self._restart_kubelet(settings)
            self.settings = settings
        eventually(lambda: self.exporter.free() == self.exporter.allocatable(), PATIENCE)

    def _restart_kubelet(self, settings):
        plumbing = _plumbing(self.plane, self._ports["kubelet"])
        assert not plumbing.keys() & settings.keys()
        (self.folder / "kubelet.json").write_text(json.dumps({**settings, **plumbing}))
        self.shell(f"""
            if [[ -e /run/kubelet.pid ]]; then kill -KILL $(</run/kubelet.pid) $(</run/plugin.pid); fi
            rm -rf {_STATE}/*_state {_STATE}/device-plugins {_STATE}/pod-resources
        """)
        # With an external cloud provider the kubelet keeps this address, at which the API server asks for logs.
        self.plane.api.delete(NODE, NAME)
        self.plane.create({**node(NAME), "status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}})
        self.shell(f"""
            daemon kubelet kubelet --config=kubelet.json --kubeconfig=kubeconfig \\
                --hostname-override={NAME} --cloud-provider=external
            await {_STATE}/device-plugins/kubelet.sock
            daemon plugin socat UNIX-LISTEN:{_STATE}/device-plugins/gpu.sock,fork TCP:{_HOST}:{self._ports["plugin"]}
            await {_STATE}/device-plugins/gpu.sock
        """)
        plugin = {"version": "v1beta1", "endpoint": "gpu.sock", "resource": GPU}
        call(self._registration, "/v1beta1.Registration/Register", "Empty", "Registration", **plugin)
        eventually(self._is_ready, PATIENCE)

    def _is_ready(self):
        status = self.plane.api.get(NODE, NAME)["status"]
        ready = any((one["type"], one["status"]) == ("Ready", "True") for one in status.get("conditions", ()))
        return ready and status["allocatable"].get(GPU) == str(len(GPU_NODES))

    def running_settings(self):
        """As the kubelet itself reports them."""
        trust = ssl.create_default_context(cafile=self.plane.folder / "tls.crt")
        with contextlib.closing(HTTPSConnection("127.0.0.1", self._ports["kubelet"], context=trust)) as connection:
            connection.request("GET", "/configz")
            return json.load(connection.getresponse())["kubeletconfig"]

    def topology(self):
        policy, scope = self.settings["topologyManagerPolicy"], self.settings["topologyManagerScope"]
        return topology_object(policy, scope, self.exporter.allocatable(), self.exporter.free())

    def submit(self, name, spec):
        """Straight to the kubelet, as a scheduler that knows no zones would send it."""
        plain = {"nodeName": NAME, "restartPolicy": "Never", "automountServiceAccountToken": False}
        self.plane.create(POD.new(name, "default", labels={}, spec={**plain, **spec}))

    def await_status(self, name, condition):
        def status_if_met():
            status = self.plane.api.get(POD, name, "default")["status"]
            return condition(status) and status

        return eventually(status_if_met, PATIENCE)

    def remove(self, *names):
        for name in names:
            self.plane.api.request("DELETE", POD.path(name, "default"), gracePeriodSeconds="0")


def _network(ports):
    options = ["user", "id=net", "restrict=on"]
    for name in ("kubelet", "registration", "pod-resources"):
        options.append(f"hostfwd=tcp:127.0.0.1:{ports[name]}-:{ports[name]}")
    for name in ("api", "plugin"):
        options.append(f"guestfwd=tcp:{_HOST}:{ports[name]}-cmd:socat STDIO TCP:127.0.0.1:{ports[name]},,nodelay")
    return ["-netdev", ",".join(options), "-device", "virtio-net-pci,bus=pcie.0,netdev=net,romfile="]


@contextlib.contextmanager
def real_node(plane, folder, standins):
    require_program("socat")
    require_program("containerd", runtime.BIN)
    ports = dict(zip(("kubelet", "registration", "pod-resources", "plugin"), free_ports(4), strict=True))
    ports["api"] = int(plane.address.rpartition(":")[2])
    with contextlib.ExitStack() as stack:
        stack.enter_context(device_plugin(ports["plugin"], standins))
        guest = stack.enter_context(contextlib.closing(Guest(folder, standins, _MEMORY, _network(ports))))
        direct = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 1000)]
        channels = {
            name: stack.enter_context(grpc.insecure_channel(f"127.0.0.1:{ports[name]}", direct))
            for name in ("registration", "pod-resources")
        }
        machine = RealNode(plane, guest, ports, channels)
        machine.boot()
        yield machine
