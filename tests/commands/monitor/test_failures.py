"""Whatever goes wrong, the monitor says so, goes on, and serves no old data as fresh."""

import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from nemo_numa._commands.monitor.exporter import Exporter
from nemo_numa._commands.monitor.look import Look, LookCollector
from tests.commands.audit.small_host import CPUS, GPUS, until
from tests.commands.monitor.conftest import MONITOR, counts, errors, fetch, listening, scrape_when, succeeded, values
from tests.support.cli import assert_one_clear_line
from tests.support.in_process import command
from tests.support.standins import fake_gpus

pytestmark = pytest.mark.skipif(len(CPUS) < 2, reason="drift needs a second CPU")


@pytest.mark.slow
def test_a_driver_that_hangs_or_crashes_and_then_recovers(host):
    host.rank("hold=0", node=0)
    pid, url, err = listening(host, "--interval", 0.1, env={"NEMO_NUMA_DRIVER_TIMEOUT": "1"})
    healthy = host.holders.read_text()
    for trouble, code in (("hang", "driver-timeout"), ("crash", "look-failed")):
        host.holders.write_text(f"{trouble}\n")
        text = scrape_when(url, lambda text, code=code: errors(text) == [code])
        assert not succeeded(text) and counts(text) == {}
    host.holders.write_text(healthy)
    assert counts(scrape_when(url, lambda text: succeeded(text) and counts(text))) == {("local",): 1}
    until(lambda: "works again" in err.read_text())
    assert err.read_text().count("(code=look-failed)") == 1 and "Traceback" not in err.read_text()
    assert len(host.shell(f"echo $(cat /proc/{pid}/task/*/children)").split()) <= 1
    assert host.stop(pid) == 143


@pytest.mark.slow
def test_a_look_that_takes_too_long_is_abandoned(host):
    host.holders.write_text("hang\n")
    result = host.run([*MONITOR, "--once", "--timeout", 0.2])
    assert (result.returncode, succeeded(result.stdout), errors(result.stdout)) == (1, False, ["look-timeout"])
    assert "more than 0.2 s" in result.stderr and "(code=container-only)" in result.stderr


@pytest.mark.slow
def test_with_a_lost_gpu_the_look_fails_and_still_shows_the_others(host):
    host.rank("hold=0", node=0)
    text = host.run([*MONITOR, "--once"], {"FAKE_GPUS": fake_gpus(GPUS, ["H100", "lost"])}).stdout
    assert (succeeded(text), errors(text), counts(text)) == (False, ["gpu-holders-unknown"], {("local",): 1})


@pytest.mark.slow
def test_processes_that_end_while_they_are_read(host):
    host.rank("hold=0", "churn", node=0)
    short_jobs = "exec 3<dev/nvidiactl; while :; do LOCAL_RANK=1 sleep 0.01 & echo $! 1 >>$FAKE_HOLDERS; wait; done"
    host.start(["sh", "-c", short_jobs])
    _, url, err = listening(host, "--interval", 0.01, "--memory-interval", 0.01)
    looks = set()
    while len(looks) < 15:
        text = fetch(url)
        looks.update(values(text, "collection_timestamp_seconds").values())
        assert counts(text, "gpu", "holds_gpu")["0", "true", "local"] == 1
        time.sleep(0.05)
    assert "error" not in err.read_text()


@pytest.mark.slow
def test_a_full_disk_removes_the_textfile_until_there_is_room(host):
    (host.folder / "disk").mkdir()
    small_disk = ["bwrap", "--dev-bind", "/", "/", "--size", 65536, "--tmpfs", host.folder / "disk"]
    script = """
        "$@" --textfile disk/numa.prom --interval 0.05 &
        until [ -s disk/numa.prom ]; do sleep 0.05; done
        while [ -e disk/numa.prom ]; do cat /dev/zero >>disk/filler 2>/dev/null; sleep 0.05; done
        cat /dev/zero >>disk/filler 2>/dev/null
        "$@" --once --textfile disk/once.prom; echo "once: $?"
        rm disk/filler
        until [ -s disk/numa.prom ]; do sleep 0.05; done
        kill $!; wait; echo "left: $(ls -A disk)"
    """
    (host.folder / "script").write_text(script)
    result = host.run([*small_disk, "bash", "script", *MONITOR])
    assert result.stdout == "once: 2\nleft: \n" and "Traceback" not in result.stderr
    for name in ("numa.prom", "once.prom"):
        assert f"{name}: No space left on device" in result.stderr


@pytest.mark.slow
def test_a_port_that_is_taken(host):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = host.run([*MONITOR, "--listen", taken.getsockname()[1]])
    assert result.returncode == 2 and "Address already in use" in result.stderr and "cannot-listen" in result.stderr


def test_a_stop_signal_during_the_fork_for_a_look_stops_the_monitor():
    program = """
import os, signal
from nemo_numa._processes.signals import stop_signals_raise
from nemo_numa._commands.monitor import look
look.LookCollector._take_look = lambda _: look.Look()
os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGTERM))
with stop_signals_raise():
    look.LookCollector(30, 0, 0).collect()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (128 + signal.SIGTERM, "")


def test_a_look_that_was_not_renewed_is_withdrawn():
    exporter = Exporter(Look(finding_codes=["small-shm"]), lifetime=0)
    text = exporter.text()
    assert (succeeded(text), errors(text), values(text, "host_finding")) == (False, ["look-timeout"], {})


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_no_second_child_starts_while_one_is_stuck_in_the_kernel(monkeypatch, tmp_path):
    """A child that no signal reaches stands in for one that is stuck in a driver."""

    def look_unless_stuck(_):
        if not (tmp_path / "recovered").exists():
            with open(tmp_path / "children", "a") as children:
                print(os.getpid(), file=children)
            time.sleep(600)
        return Look()

    monkeypatch.setattr(LookCollector, "_take_look", look_unless_stuck)
    collector = LookCollector(timeout=0.01, memory_interval=0, memory_budget=0)
    monkeypatch.setattr("nemo_numa._commands.monitor.query_child._SECONDS_TO_END", 0.01)
    with monkeypatch.context() as patch:
        patch.setattr(os, "kill", lambda pid, number: None)
        causes = [collector.collect().errors[0].cause for _ in range(3)]
    until(lambda: (tmp_path / "children").exists() and (tmp_path / "children").read_text())
    (tmp_path / "recovered").touch()
    until(lambda: not collector.collect().errors)
    assert "more than 0.01 s" in causes[0] and all("still stuck" in cause for cause in causes[1:])
    assert len((tmp_path / "children").read_text().split()) == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--listen 127.0.0.1", "does not end in a port"),
        ("--listen :70000", "does not end in a port"),
        ("--once --listen :0", "would serve nothing"),
        ("--bind --once", "would undo its bindings"),
        ("--once --partition trial", "add --bind"),
        ("--bind --once --partition=", "give names that sinfo lists"),
        ("--bind --once --namespace=Trial", "kubectl get namespaces"),
        ("--bind --once --bind-interval 0", "--bind-interval is 0"),
        ("--interval 0", "--interval is 0"),
        ("--timeout nan", "--timeout is nan"),
        ("--memory-interval -1", "--memory-interval is -1"),
    ],
)
def test_bad_usage(flags, words):
    assert_one_clear_line(command("monitor", *flags.split()), 2, words)


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    assert_one_clear_line(command("monitor", "--once"), 2, "[monitor]", "missing-extra")
