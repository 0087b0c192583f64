import contextlib
import os
import re
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.commands.audit import conftest as audit_fixtures
from tests.commands.audit.small_host import NEMO_NUMA, until
from tests.support.paths import ROOT, TOOLS, require_program

MONITOR = [*NEMO_NUMA, "monitor"]
# The monitor, but it judges starvation by windows of one second. Real windows take 20 seconds to release a process.
_QUICK = "from nemo_numa._commands.monitor.agent import starvation; starvation.WINDOW = 1"
QUICK_MONITOR = [sys.executable, "-c", f"{_QUICK}; from nemo_numa.__main__ import main; main()", "monitor"]
RECIPES = ROOT / "recipes" / "monitor"

host = audit_fixtures.host


def tool(name):
    return require_program(name, TOOLS / "prometheus" / "usr" / "bin")


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as response:
        return response.read().decode()


def values(text, name, *labels):
    """The samples of nemo_numa_NAME, by the values of `labels`."""
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    wanted = [sample for sample in samples if sample.name == f"nemo_numa_{name}"]
    found = {tuple(sample.labels[label] for label in labels): sample.value for sample in wanted}
    assert len(found) == len(wanted), "these labels don't tell the samples apart"
    return found


def counts(text, *labels):
    """The numbers of processes that aren't 0, by `labels` and the state."""
    return {key: count for key, count in values(text, "gpu_processes", *labels, "state").items() if count}


def decisions(text, *labels):
    """The agent's numbers of processes that aren't 0, by `labels` and the decision."""
    return {key: count for key, count in values(text, "agent_processes", *labels, "decision").items() if count}


def errors(text):
    return [code for (code,) in values(text, "collection_error", "code")]


def succeeded(text):
    return values(text, "collection_success")[()] == 1


def listening(host, *flags, env=None, before=(), monitor=MONITOR):
    """Start a monitor on a free port of loopback. Returns its PID, its URL and the file of its stderr."""
    pid, _, err = host.start([*before, *monitor, "--listen", ":0", *flags], env)
    url = until(lambda: re.search(r"http://127\.0\.0\.1:\d+/metrics", err.read_text()))[0]
    return pid, url, err


def binding(host, *flags, **details):
    """Like `listening`, for an agent with quick rounds and a state folder of the host's own."""
    return listening(host, "--bind", "--bind-interval=0.1", "--state-folder=state", *flags, **details)


def masks_of(host, pid):
    """The CPUs of each of a process's threads, as lists such as "0-1", in the order of the threads' start."""
    return host.shell(f"echo $(awk '/Cpus_allowed_list/ {{print $2}}' $(ls -v /proc/{pid}/task/*/status))").split()


def scrape_when(url, condition):
    return until(lambda: (text := fetch(url)) and condition(text) and text)


def compiled_program(folder):
    """gpu_program.c, as `folder`/gpu_program."""
    source, program = Path(__file__).with_name("gpu_program.c"), folder / "gpu_program"
    subprocess.run(["cc", "-pthread", "-o", program, source], check=True)
    return program


@contextlib.contextmanager
def stat_with_idle_cpu(path, busy, idle):
    """Keeps a stand-in for /proc/stat in which one CPU has nothing to do, whatever else runs on this machine."""
    done = threading.Event()
    with open(path, "wb", buffering=0) as file:

        def count():
            ticks = int(time.monotonic() * os.sysconf("SC_CLK_TCK"))
            os.pwrite(file.fileno(), f"cpu{busy} {ticks:15} 0 0 0 0\ncpu{idle} 0 0 0 {ticks:15} 0\n".encode(), 0)

        def keep_counting():
            while not done.wait(0.05):
                count()

        count()
        counter = threading.Thread(target=keep_counting)
        counter.start()
        try:
            yield
        finally:
            done.set()
            counter.join()
