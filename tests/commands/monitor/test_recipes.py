"""The files in recipes/monitor, on the real Prometheus, promtool, node_exporter and kernel."""

import contextlib
import json
import os
import re
import shlex
import string
import subprocess
import urllib.error
import urllib.parse
from pathlib import Path

import pytest
import yaml

from nemo_numa._commands.site import capabilities
from tests.cluster.support.control_plane import free_ports
from tests.commands.audit.small_host import CPUS, GPUS, until
from tests.commands.monitor.conftest import (
    MONITOR,
    RECIPES,
    binding,
    counts,
    decisions,
    errors,
    fetch,
    masks_of,
    scrape_when,
    succeeded,
    tool,
    values,
)
from tests.support.docs import examples
from tests.support.paths import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(len(CPUS) < 2, reason="drift needs a second CPU")]

TEXTFILES_ONLY = ["--collector.disable-defaults", "--collector.textfile", "--collector.textfile.directory=."]


def answer_of(url):
    """Empty until the server is ready."""
    with contextlib.suppress(urllib.error.URLError, ConnectionError):
        return fetch(url)
    return ""


def test_the_alert_rules():
    cases = Path(__file__).with_name("alert_cases.yaml")
    result = subprocess.run([tool("promtool"), "test", "rules", cases], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    rules = re.findall(r"alert: (\w+)", (RECIPES / "alerts.yaml").read_text())
    assert set(rules) == set(re.findall(r"alertname: (\w+)", cases.read_text()))


def test_prometheus_scrapes_it_and_every_query_of_the_dashboard_has_data(host):
    for address, lanes in zip(GPUS, (4, 16), strict=True):
        host.sysfs.write(f"/sys/bus/pci/devices/{address}/current_link_width", lanes)
        host.sysfs.write(f"/sys/bus/pci/devices/{address}/max_link_width", 16)
    host.rank("hold=0", env={"SLURM_JOB_ID": "42", "SLURM_JOB_PARTITION": "trial", "SLURM_JOB_ACCOUNT": "physics"})
    host.rank(
        "hold=1", node=0, env={"KUBERNETES_SERVICE_HOST": "in-a-pod", "HOSTNAME": 'a"b\\', "POD_NAMESPACE": "vision"}
    )
    _, url, _ = binding(host, "--interval=0.5")
    scrape_when(url, lambda text: len(decisions(text, "hpc_job")) == 2 and ("42", "local") in counts(text, "hpc_job"))

    [page] = examples("operators/monitor.md", "yaml")
    configuration = {**yaml.safe_load(page), "global": {"scrape_interval": "1s"}}
    target = {"targets": [urllib.parse.urlsplit(url).netloc], "labels": {"pod": "the-monitors-own"}}
    # Three more hosts, as textfiles would show them, and one host that is down.
    troubles = {"healthy": (1, 1), "failing": (0, 1), "in-a-container": (1, 0)}
    (host.folder / "hosts.prom").write_text(
        "".join(
            f'nemo_numa_{name}{{instance="{instance}"}} {numbers[place]}\n'
            for place, name in enumerate(["collection_success", "sees_host_pids"])
            for instance, numbers in troubles.items()
        )
    )
    others, down = (f"127.0.0.1:{port}" for port in free_ports(2))
    host.start([tool("prometheus-node-exporter"), *TEXTFILES_ONLY, f"--web.listen-address={others}"])
    until(lambda: answer_of(f"http://{others}/metrics"))
    more = [{"targets": [others]}, {"targets": [down], "labels": {"instance": "down"}}]
    configuration["scrape_configs"][0]["static_configs"] = [target, *more]
    (host.folder / "prometheus.yaml").write_text(json.dumps(configuration))
    (host.folder / "alerts.yaml").symlink_to(RECIPES / "alerts.yaml")
    address = f"127.0.0.1:{free_ports(1)[0]}"
    flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    host.start([tool("prometheus"), *flags])

    def query(expression):
        answer = answer_of(f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}")
        return answer and json.loads(answer)["data"]["result"]

    owners = until(lambda: query("sum by (pod, hpc_job, state) (nemo_numa_gpu_processes) > 0"))
    assert sorted((each["metric"] for each in owners), key=str) == [
        {"hpc_job": "42", "state": "local"},
        {"pod": 'a"b\\', "state": "misplaced"},
    ]
    dashboard = json.loads((RECIPES / "dashboard.json").read_text())
    panels = {panel["title"]: panel["targets"][0]["expr"] for panel in dashboard["panels"]}
    everything = {each["name"]: each["allValue"] for each in dashboard["templating"]["list"] if "allValue" in each}

    def shown(title, **chosen):
        """The panel's values that aren't 0, by their labels' values."""
        series = query(string.Template(panels[title]).substitute(everything | chosen))
        return {
            " ".join(each["metric"].values()): float(each["value"][1]) for each in series if each["value"][1] != "0"
        }

    assert [title for title in panels if not shown(title)] == []
    assert shown("Beside their GPUs") == {"": 0.5}
    for job in ({"partition": "trial"}, {"account": "physics"}):
        assert (shown("Beside their GPUs", **job), shown("What the agent decided", **job)) == ({"": 1}, {"bound": 1})
    assert shown("What the agent decided", namespace="vision") == {"self_placed": 1}

    until(lambda: len(query("up")) == 3)
    assert shown("Hosts not fully seen", instance="healthy|failing|down") == {"": 2}
    assert shown("Hosts not fully seen", instance="healthy") == {}
    # This test's own monitor has a PID namespace, so it counts too.
    assert shown("Hosts not fully seen", instance=f"in-a-container|{target['targets'][0]}") == {"": 2}
    assert "GpuProcessMisplaced" in fetch(f"http://{address}/api/v1/rules")


def test_the_pages_commands_and_node_exporter_serves_the_textfile(host):
    host.rank("hold=1", node=0, env={"SLURM_JOB_ID": "4711", "SLURM_JOB_USER": "root"})
    look, save = (
        block for block in examples("operators/monitor.md", "bash") if block.startswith("nemo-numa monitor --")
    )
    [shown] = examples("operators/monitor.md", "text")
    printed = host.run(["sh", "-c", look]).stdout
    assert re.sub(r'(user|UUID)="[^"]*"', "", printed) == re.sub(r'(user|UUID)="[^"]*"', "", shown)

    host.start(shlex.split(save.replace("/var/lib/prometheus/node-exporter/", "")))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    host.start([tool("prometheus-node-exporter"), *TEXTFILES_ONLY, f"--web.listen-address={address}"])
    text = until(lambda: "nemo_numa" in (text := answer_of(f"http://{address}/metrics")) and text)
    assert counts(text, "hpc_job") == {("4711", "misplaced"): 1} and "node_textfile_scrape_error 0" in text


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give out capabilities")
def test_the_capabilities_are_enough_and_each_is_needed(host):
    as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    pid, *_ = host.start(["sh", "-c", 'exec "$@" 3>dev/nvidiactl', "-", *as_nobody, "sleep", 600], {"SLURM_JOB_ID": 7})
    until(lambda: host.shell(f"cat /proc/{pid}/comm") == "sleep")
    host.holders.write_text(f"{pid} 0\n")

    def seen_with(*names):
        kept = ",".join(["-all", *(f"+{name.lower()}" for name in names)])
        text = host.run(["setpriv", f"--bounding-set={kept}", *MONITOR, "--once"]).stdout
        assert succeeded(text)
        return counts(text, "hpc_job"), bool(values(text, "memory_bytes"))

    assert seen_with(*capabilities(binds=False)) == ({("7", "unbound"): 1}, True)
    assert seen_with("SYS_PTRACE") == ({("", "unbound"): 1}, True)
    assert seen_with("DAC_READ_SEARCH") == ({("", "unbound"): 1}, False)

    for missing in (*capabilities(binds=True), None):
        kept = ",".join(["-all", *(f"+{name.lower()}" for name in capabilities(binds=True) if name != missing)])
        agent, url, _ = binding(host, before=["setpriv", f"--bounding-set={kept}"])
        text = scrape_when(url, lambda text: errors(text) or decisions(text))
        assert (errors(text), masks_of(host, pid) == [str(CPUS[0])]) == (
            (["not-permitted"], False) if missing else ([], True)
        )
        host.stop(agent)


def test_the_dockerfile_copies_all_that_the_wheel_needs(tmp_path):
    for *sources, target in map(str.split, re.findall(r"^COPY (.*)", (RECIPES / "Dockerfile").read_text(), re.M)):
        (tmp_path / "source").mkdir(exist_ok=True)
        subprocess.run(["cp", "-r", *sources, f"{tmp_path}{target}"], cwd=ROOT, check=True)
    subprocess.run([MONITOR[0], "-m", "hatchling", "build", "-t", "wheel"], cwd=tmp_path / "source", check=True)
    [wheel] = (tmp_path / "source" / "dist").iterdir()
    assert b"nemo_numa/_commands/monitor/look.py" in wheel.read_bytes()
