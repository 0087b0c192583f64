"""A host of a test's own: a PID namespace, a /sys that makes each of two CPUs a node, and the stand-in driver.

Commands run there as users run them, through the real pynvml, and see no process but the test's.
"""

import itertools
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

from tests.support.machines import Sysfs
from tests.support.paths import LESS_PYTHON_GC, require_program

NEMO_NUMA = [sys.executable, "-m", "nemo_numa"]
RANK = [sys.executable, str(Path(__file__).with_name("drifting_rank.py"))]
CPUS = sorted(os.sched_getaffinity(0))[:2]
GPUS = ["0000:18:00.0", "0000:98:00.0"]


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


class SmallHost:
    def __init__(self, folder, standins):
        self.folder = folder
        self.sysfs = Sysfs(folder / "root").node(0, [CPUS[:1]], socket=0).node(1, [CPUS[1:]], socket=0)
        self.sysfs.gpu(GPUS[0], 0).gpu(GPUS[1], 1)
        self.holders = folder / "dev" / "holders"
        self.holders.parent.mkdir()
        self.holders.touch()
        self.pod_logs = folder / "log" / "pods"
        self.pod_logs.mkdir(parents=True)
        self._numbers = itertools.count()
        path = f"{os.path.dirname(sys.executable)}:/usr/bin:/bin:/usr/sbin"
        mounts = ["--dev-bind", "/", "/", "--proc", "/proc", "--bind", self.sysfs.root / "sys", "/sys"]
        mounts += ["--bind", self.pod_logs.parent, "/var/log"]
        self._shell = subprocess.Popen(
            [require_program("bwrap"), "--die-with-parent", "--unshare-pid", *mounts, "bash"],
            env={"PATH": path, "FAKE_HOLDERS": str(self.holders), **standins.driver(GPUS), **LESS_PYTHON_GC},
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def close(self):
        """Every process in the namespace ends with its shell."""
        self._shell.communicate()

    def shell(self, line):
        """Run a line in the host's one shell, and return the one line that it prints."""
        print(line, file=self._shell.stdin, flush=True)
        return self._shell.stdout.readline().strip()

    def start(self, argv, env=None):
        """Returns the PID, and the files that get stdout and stderr."""
        out, err = (self.folder / f"{next(self._numbers)}.{kind}" for kind in ("out", "err"))
        out.touch()
        err.touch()
        words = ["env", *(f"{name}={value}" for name, value in (env or {}).items()), *map(str, argv)]
        line = f"{shlex.join(words)} </dev/null >{shlex.quote(str(out))} 2>{shlex.quote(str(err))} & echo $!"
        return int(self.shell(line)), out, err

    def wait(self, pid):
        return int(self.shell(f"wait {pid} 2>/dev/null; echo $?"))

    def stop(self, pid):
        self.shell(f"kill {pid}; echo")
        return self.wait(pid)

    def run(self, argv, env=None):
        pid, out, err = self.start(argv, env)
        return subprocess.CompletedProcess(argv, self.wait(pid), out.read_text(), err.read_text())

    def start_on_node(self, argv, node=None, env=None, ready=1, before=()):
        """Start a command on a node's CPU, or on both nodes' CPUs. Returns its PID once `ready` processes say so."""
        cpus = ",".join(map(str, CPUS if node is None else [CPUS[node]]))
        pid, out, err = self.start([*before, "taskset", "-c", cpus, *argv], env)
        until(lambda: out.read_text().count("\n") >= ready or not self.is_running(pid))
        assert out.read_text() == "ready\n" * ready, err.read_text()
        return pid

    def is_running(self, pid):
        return self.shell(f"kill -0 {pid} 2>/dev/null; echo $?") == "0"

    def rank(self, *words, node=None, env=None, before=()):
        """Start drifting_rank.py, and return its PID."""
        return self.start_on_node([RANK[0], "-S", RANK[1], *words], node, env, before=before)

    def audit(self, *arguments, env=None, before=()):
        result = self.run([*before, *NEMO_NUMA, "audit", "--json", "--min-local=0", *arguments], env)
        assert result.stdout, result.stderr
        return json.loads(result.stdout)
