import contextlib
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

from nemo_numa._processes import children
from nemo_numa._processes.children import ProcessTree, exit_code
from nemo_numa._processes.signals import Stopped, stop_signals_delayed, stop_signals_raise
from tests.support.cli import is_running


@contextlib.contextmanager
def shell(script, output=subprocess.PIPE):
    """Gives the running script, and its lines."""
    with ProcessTree() as tree:
        command = tree.start(["bash", "-c", script], os.environ, output)
        yield command, tree.lines(command)


@pytest.mark.parametrize(
    "leftover", ["sleep 97", "setsid sleep 97", "set -m; env -i sleep 97", "trap '' TERM; sleep 97"]
)
def test_what_a_command_leaves_behind_is_ended_though_it_holds_the_pipe(leftover, monkeypatch):
    monkeypatch.setattr(children, "_LINGER_SECONDS", 0.1)
    monkeypatch.setattr(children, "_GRACE_SECONDS", 0.1)
    with shell(f"{leftover} & echo $!; (sleep 97; echo outlived) & exit 3") as (command, lines):
        [pid] = lines
        assert exit_code(command) == 3
    assert not is_running(int(pid))


@pytest.mark.parametrize("daemon", ["(setsid env -i sleep 97 & echo $!)", "setsid env -i sleep 97 & echo $!; wait"])
def test_a_daemon_is_ended_and_reaped_and_an_earlier_child_is_left_alone(daemon):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        with shell(daemon) as (_, lines):
            pid = int(next(lines))
        assert not Path(f"/proc/{pid}").exists()
        assert bystander.poll() is None


def test_nothing_is_left_that_could_end_a_later_process():
    threads = set(threading.enumerate())
    with shell("echo done") as (_, lines):
        assert list(lines) == ["done\n"]
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as later:
        for thread in set(threading.enumerate()) - threads:
            thread.join()
    assert later.returncode == 0


def test_a_tee_may_pass_on_the_last_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(children, "_LINGER_SECONDS", 60)
    with open(tmp_path / "log", "wb") as log, shell("exec > >(sleep 0.2; cat); echo last", log) as (command, _):
        command.wait()
    assert (tmp_path / "log").read_text() == "last\n"


def test_a_delayed_signal_lets_the_clean_up_finish():
    steps = []
    with pytest.raises(Stopped) as stop, stop_signals_delayed():
        signal.raise_signal(signal.SIGTERM)
        steps.append("cleaned up")
    assert (stop.value.code, steps) == (143, ["cleaned up"])


def test_a_stopped_command_can_clean_up_however_much_it_prints(tmp_path):
    script = f"trap 'head -c 1000000 /dev/zero; touch {tmp_path}/clean; exit' TERM; sleep 97 & echo ready; wait"
    with pytest.raises(Stopped) as stop, stop_signals_raise(), shell(script) as (_, lines):
        next(lines)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(97)
    assert stop.value.code == 143 and Path(tmp_path, "clean").exists()


def test_a_signal_that_nohup_ignores_stays_ignored():
    earlier = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with stop_signals_raise():
            assert signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    finally:
        signal.signal(signal.SIGHUP, earlier)
