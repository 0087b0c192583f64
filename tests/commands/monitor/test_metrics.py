"""What the monitor reports of real processes, on a host whose two CPUs are two nodes. Memory needs the guest."""

import json
import shutil
import subprocess

import pytest

from tests.commands.audit.small_host import CPUS
from tests.commands.monitor.conftest import MONITOR, counts, fetch, listening, scrape_when, succeeded, tool, values
from tests.support.standins import torchrun_env, uuid_of

pytestmark = [pytest.mark.slow, pytest.mark.skipif(len(CPUS) < 2, reason="drift needs a second CPU")]


def once(host, env=None):
    result = host.run([*MONITOR, "--once"], env)
    assert result.returncode == 0 and succeeded(result.stdout), result.stderr
    return result.stdout


def test_an_idle_host_is_healthy_and_its_gpus_links_are_checked(host):
    for name, lanes in (("current", 4), ("max", 16)):
        host.sysfs.write(f"/sys/bus/pci/devices/{host.sysfs.gpus[0]}/{name}_link_width", lanes)
        host.sysfs.write(f"/sys/bus/pci/devices/{host.sysfs.gpus[1]}/{name}_link_width", 16)
    text = once(host)
    assert (counts(text), values(text, "host_finding", "code")) == ({}, {("narrow-link",): 1})


def test_only_a_host_with_gpus_needs_a_driver(host):
    result = host.run([*MONITOR, "--json"], {"FAKE_NVML": "fail"})
    assert (result.returncode, json.loads(result.stdout)["errors"][0]["code"]) == (1, "no-driver")
    shutil.rmtree(host.sysfs.root / "sys/bus/pci/devices")
    assert counts(once(host, {"FAKE_NVML": "fail"})) == {}


def test_it_counts_the_processes_of_audit_by_gpu_and_owner(host):
    def job(number):
        return {"SLURM_JOB_ID": str(number)}

    for _ in range(2):
        host.rank("hold=0", node=0, env=job(1))
    host.rank("hold=1", node=0, env=job(2))
    host.rank("hold=1", "thread", node=1, env=job(3))
    host.rank("hold=1")
    host.rank(node=0, env={**torchrun_env(1, 2), **job(4)})
    host.rank(env={**torchrun_env(2, 3), **job(5)})
    host.rank("--token=hunter2", env=job(6))
    text = once(host)
    assert counts(text, "hpc_job", "gpu", "holds_gpu") == {
        ("1", "0", "true", "local"): 2,
        ("2", "1", "true", "misplaced"): 1,
        ("3", "1", "true", "unbound"): 1,
        ("", "1", "true", "unbound"): 1,
        ("4", "1", "false", "misplaced"): 1,
        ("5", "", "false", "unknown"): 1,
    }
    assert sorted(rank["owner"]["hpc_job"] or "" for rank in host.audit()["ranks"]) == ["", *"112345"]
    ratios = values(text, "remote_cpu_ratio", "hpc_job", "UUID", "pci_bus_id")
    assert ratios["1", uuid_of(0), "00000000:18:00.0"] == 0
    assert ratios["2", uuid_of(1), "00000000:98:00.0"] == 1
    assert "pid=" not in text.lower() and "drifting_rank" not in text


def test_a_process_counts_under_each_of_its_gpus_and_its_memory_once(host):
    host.rank("hold=0,1")
    text = once(host)
    assert counts(text, "gpu") == {("0", "local"): 1, ("1", "local"): 1}
    [rank] = host.audit()["ranks"]
    assert sum(values(text, "memory_bytes", "gpu").values()) == rank["memory"]["private"]["bytes"]


def test_names_that_users_chose_stay_text(host):
    name = 'a"} 1\nnemo_numa_collection_success 0 \\ {{ .Value }} \N{SNOWMAN}'
    pod = {"KUBERNETES_SERVICE_HOST": "in-a-pod", "POD_NAMESPACE": "x" * 1000}
    host.rank("hold=0", node=0, env=pod, before=["bash", "-c", "HOSTNAME=$0$'\\xff' exec \"$@\"", name])
    text = once(host)
    assert counts(text, "pod", "namespace") == {(f"{name}?", "x" * 253, "local"): 1}
    checked = subprocess.run([tool("promtool"), "check", "metrics"], input=text, capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")


def test_a_scrape_causes_no_look(host):
    _, url, _ = listening(host)
    first = fetch(url)
    host.rank("hold=0")
    assert fetch(url) == first and succeeded(first)


def test_series_come_and_go_with_their_jobs_and_memory_is_read_seldom(host):
    host.rank("hold=0", node=0)
    _, url, _ = listening(host, "--interval", 0.1)
    first = fetch(url)
    pid = host.rank("hold=1", node=0, env={"SLURM_JOB_ID": "9"})
    scrape_when(url, lambda text: counts(text, "hpc_job") == {("", "local"): 1, ("9", "misplaced"): 1})
    host.shell(f"taskset -p -c {CPUS[1]} {pid} >/dev/null; echo")
    scrape_when(url, lambda text: counts(text, "hpc_job") == {("", "local"): 1, ("9", "local"): 1})
    host.stop(pid)
    last = scrape_when(url, lambda text: 'hpc_job="9"' not in text)
    assert succeeded(last) and values(last, "memory_timestamp_seconds") == values(first, "memory_timestamp_seconds")


def test_the_memory_interval(host):
    host.rank("hold=0", node=0)
    never = host.run([*MONITOR, "--once", "--memory-interval", 0]).stdout
    assert (counts(never), values(never, "remote_memory_bytes")) == ({("local",): 1}, {})
    _, url, _ = listening(host, "--interval", 0.1, "--memory-interval", 0.2)
    first = values(fetch(url), "memory_timestamp_seconds")[()]
    scrape_when(url, lambda text: values(text, "memory_timestamp_seconds")[()] >= first + 0.2)
