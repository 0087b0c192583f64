"""A wrapped task in a real pod, under the kubelet settings that `cluster render` writes."""

import ast
import shutil
import time
from importlib.util import find_spec
from pathlib import Path

from tests.cluster.support.control_plane import eventually
from tests.commands.site.on_kubelet import test_the_agents_pod_binds_pods_of_any_kind_across_a_cpuset_rewrite  # noqa: F401
from tests.kubelet.support.node import PATIENCE, rendered_settings
from tests.kubelet.support.pods import pod_spec
from tests.support.guest import NODE_CPUS
from tests.support.standins import WHERE, log_fields, torchrun_env, write_preamble

BOUND = {"cpuset": "0-11", "cpus": NODE_CPUS[0], "policy": "prefer-many:0", "pages_on": [0]}


def training_pod(folder):
    """Burstable, with a GPU for each of two containers. Only `c0` has SYS_NICE."""
    folder.mkdir()
    shutil.copy(WHERE, folder)
    shutil.copy(Path(__file__).parent / "support" / "task.py", folder)
    (folder / "packages").mkdir()
    shutil.copy(find_spec("pynvml").origin, folder / "packages")  # As in a training image.
    variables = {**torchrun_env(0, 1), "PYTHONPATH": "/job/packages"}
    write_preamble(folder / "preamble.sh", ["/job/task.py"])
    spec = pod_spec("~0.5/100/1 0.5/100/1")
    for container in spec["containers"]:
        container["command"] = ["python3", "/job/preamble.sh"]
        container["env"] = [{"name": name, "value": value} for name, value in variables.items()]
        container["volumeMounts"] = [{"name": "job", "mountPath": "/job"}]
    spec["containers"][0]["securityContext"] = {"capabilities": {"add": ["SYS_NICE"]}}
    spec["securityContext"] = {"seccompProfile": {"type": "RuntimeDefault"}}
    return {**spec, "volumes": [{"name": "job", "hostPath": {"path": str(folder)}}]}


def await_report(real, container, expected):
    """The container's log, once its latest report says that."""
    log = ""

    def reported():
        nonlocal log
        time.sleep(1)  # Each request is work for the emulator.
        log = real.plane.api.pod_log("train", "default", container=container)
        reports = [ast.literal_eval(line) for line in log.splitlines() if line.startswith("{")]
        return reports and expected.items() <= reports[-1].items()

    try:
        eventually(reported, PATIENCE)
    finally:
        print(log)
    return log


def test_the_kubelet_runs_with_the_rendered_settings(real, tmp_path):
    real.configure()
    running = real.running_settings()
    rendered = rendered_settings(tmp_path)
    del rendered["apiVersion"], rendered["kind"]
    assert {key: running[key] for key in rendered} == rendered


def test_a_rank_is_bound_and_stays_so_while_a_guaranteed_pod_comes_and_goes(real):
    real.configure()
    real.submit("train", training_pod(real.folder / "job"))
    real.await_status("train", lambda status: status["phase"] != "Pending")
    assert log_fields(await_report(real, "c0", BOUND))["status"] == "bound"
    assert log_fields(await_report(real, "c1", {"cpus": NODE_CPUS[0]}))["status"] == "partial"

    real.submit("neighbour", pod_spec("2/100/0"))
    await_report(real, "c0", {**BOUND, "cpuset": "0-1,4-11", "cpus": [0, 1]})
    real.remove("neighbour")
    assert await_report(real, "c0", BOUND).count("affinity-restored") == 1
    await_report(real, "c1", {"cpuset": "0-11", "cpus": NODE_CPUS[0]})
