"""The DaemonSet's pod on the real kubelet. tests/kubelet/test_real_pod.py imports this test, to save a boot."""

import copy
import sys
import time

import pytest

from nemo_numa._cluster.names import NAMESPACE, POD, SERVICE_ACCOUNT
from tests.cluster.support.control_plane import eventually
from tests.commands.monitor.conftest import counts, decisions, succeeded, values
from tests.commands.site.support import manifests
from tests.kubelet.support.node import NAME, PATIENCE
from tests.kubelet.support.pods import pod_spec
from tests.kubelet.support.runtime import IMAGE
from tests.support.guest import GPUS
from tests.support.paths import ROOT

COMPILED, PYTHON = "/busybox sleep 4711", "python3 -IS -c 'import time; time.sleep(4711)' 4711"
# The kind that owns each pod, the pod's program and its GPU. No controller runs, so the test makes their pods itself.
PODS = {
    "pytorchjob": ("kubeflow.org/v1", "PyTorchJob", PYTHON, 0),
    "job": ("batch/v1", "Job", COMPILED, 1),
    "jobset": ("jobset.x-k8s.io/v1alpha2", "JobSet", COMPILED, 2),
    "raycluster": ("ray.io/v1", "RayCluster", COMPILED, 3),
    "leaderworkerset": ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", COMPILED, 0),
    "deployment": ("apps/v1", "ReplicaSet", COMPILED, 2),
    "volcano": ("batch.volcano.sh/v1alpha1", "Job", COMPILED, 3),
    "outsider": ("batch/v1", "Job", COMPILED, 0),
}


def namespace_of(name):
    return "default" if name == "outsider" else "trial"


def gpu_pod(name):
    """An ordinary user's Burstable pod, with a volume at /nemo, whose program has "the driver" open."""
    api_version, kind, program, _ = PODS[name]
    spec = pod_spec("~0.1/50/0") | {"nodeName": NAME, "automountServiceAccountToken": False}
    spec |= {"securityContext": {"runAsUser": 1000}, "volumes": [{"name": "data", "emptyDir": {}}]}
    spec["containers"][0] |= {
        "command": ["/busybox", "sh", "-c", f"/busybox mkdir /nemo/dev; exec {program} 3>/nemo/dev/nvidiactl"],
        "volumeMounts": [{"name": "data", "mountPath": "/nemo"}],
    }
    pod = POD.new(name, namespace_of(name), labels={}, spec=spec)
    pod["metadata"]["ownerReferences"] = [{"apiVersion": api_version, "kind": kind, "name": name, "uid": name}]
    return pod


def agent_pod(daemon_set, folder, standins):
    """The DaemonSet's pod, with this checkout in place of its image and the stand-in driver in place of its runtime."""
    spec = copy.deepcopy(daemon_set["spec"]["template"]["spec"])
    del spec["nodeSelector"], spec["runtimeClassName"]
    [container] = spec["containers"]
    container.update(image=IMAGE, command=[sys.executable, "-m", "nemo_numa", "monitor"], workingDir=str(ROOT))
    container["args"].append("--timeout=250")
    variables = {**standins.driver(GPUS), "FAKE_HOLDERS": str(folder / "holders")}
    container["env"] += [{"name": name, "value": value} for name, value in variables.items()]
    for number, path in enumerate({str(ROOT), sys.prefix, sys.base_prefix, str(standins.nvml), str(folder)} - {"/usr"}):
        spec["volumes"].append({"name": f"v{number}", "hostPath": {"path": path}})
        container["volumeMounts"].append({"name": f"v{number}", "mountPath": path, "readOnly": True})
    return spec


def slowly(condition):
    """Each question is work for the emulator."""
    return eventually(lambda: time.sleep(2) or condition(), PATIENCE)


def running_programs(real):
    """Each pod's PID on the host, once all have started."""
    script = """
        for pid in $(grep -lxz '471[1]' /proc/[0-9]*/cmdline | cut -d/ -f3); do
            echo $(grep -z ^HOSTNAME= /proc/$pid/environ | tr -d '\\0' | cut -d= -f2) $pid
        done
    """
    pids = dict(map(str.split, real.shell(script).splitlines()))
    return pids.keys() == PODS.keys() and pids


@pytest.mark.kubelet
def test_the_agents_pod_binds_pods_of_any_kind_across_a_cpuset_rewrite(real, standins):
    real.configure()
    real.plane.create(NAMESPACE.new("trial", labels={}), SERVICE_ACCOUNT.new("default", "trial", labels={}))
    driver = real.folder / "driver"
    driver.mkdir()
    *_, daemon_set = manifests(real.folder / "site", "--namespace=trial")
    gpus = {name: gpu for name, (*_, gpu) in PODS.items()}

    def await_masks(node_0, node_1, free):
        expected = {name: (node_0, node_1)[gpu // 2] for name, gpu in gpus.items()} | {"outsider": free}
        files = " ".join(f"/proc/{pids[name]}/status" for name in PODS)
        slowly(lambda: real.shell(f"grep -h Cpus_allowed_list {files}").split()[1::2] == list(expected.values()))

    try:
        real.plane.create(*map(gpu_pod, PODS))
        pids = slowly(lambda: running_programs(real))
        (driver / "holders").write_text("".join(f"{pids[name]} {gpu}\n" for name, gpu in gpus.items()))
        real.submit("agent", agent_pod(daemon_set, driver, standins))
        await_masks("0-3", "4-7", "0-11")

        # The kubelet takes a Guaranteed pod's CPUs out of every other pod's cpuset, which erases masks on this kernel.
        real.submit("neighbour", pod_spec("2/100/0"))
        await_masks("0-1", "4-7", "0-1,4-11")
        real.remove("neighbour")
        await_masks("0-3", "4-7", "0-11")

        slowly(lambda: "Serving" in real.plane.api.pod_log("agent", "default"))
        agent = "$(grep -lxz -e '--bin[d]' /proc/[0-9]*/cmdline | cut -d/ -f3 | head -1)"
        scrape = "busybox ip link set lo up; busybox wget -qO- http://127.0.0.1:9847/metrics"  # No plugin set lo up.
        text = real.shell(f"nsenter -t {agent} -n sh -c '{scrape}'")
        assert succeeded(text) and values(text, "sees_host_pids") == {(): 1}, text
        assert decisions(text, "namespace", "pod") == {
            (namespace_of(name), name, "out_of_scope" if name == "outsider" else "bound"): 1 for name in PODS
        }
        assert counts(text, "pod")["outsider", "unbound"] == 1 and values(text, "memory_bytes", "pod")["jobset",] > 0

        real.plane.api.delete(POD, "agent", "default")
        await_masks("0-11", "0-11", "0-11")
    finally:
        for name in PODS:
            real.plane.api.request("DELETE", POD.path(name, namespace_of(name)), gracePeriodSeconds="0")
