"""A real Slurm of one node, with two cores and four GPUs, in a network namespace of its own."""

import contextlib
import getpass
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from tests.launchers.host import sandbox
from tests.support.paths import TOOLS, unavailable

UNPACKED = TOOLS / "slurm/usr"
CLIENTS = UNPACKED / "bin"
LIBRARIES = UNPACKED / "lib/x86_64-linux-gnu/slurm-wlm"

CONFIGURATION = """
ClusterName=test
SlurmctldHost=node1(127.0.0.1)
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
PluginDir={libraries}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0
GresTypes=gpu
NodeName=node1 NodeAddr=127.0.0.1 Sockets={nodes} CoresPerSocket={cores} ThreadsPerCore=1 Gres=gpu:4
PartitionName=all Nodes=node1 Default=YES State=UP
{settings}
"""

DAEMONS = """
ip address add 127.0.0.2/8 dev lo  # With 127.0.0.1 alone, getaddrinfo finds no address.
echo $$ >pid
alone() { setpriv --inh-caps=-all --ambient-caps=-all "$@" & }
alone "$0/munged" --foreground --force --key-file=key --socket="$PWD/munge.socket" --pid-file=munge.pid --seed-file=seed
until [[ -S munge.socket ]]; do sleep 0.1; done
for name in slurmctld slurmd slurmstepd; do ln -s "$0/$name-wlm" $name; done  # Each goes by its name.
alone "$PWD/slurmctld" -D
alone "$PWD/slurmd" -D -d "$PWD/slurmstepd"
wait -n
"""

# It ends the daemons with all their jobs. In pytest's own process, the tree would take in other fixtures' processes.
SUPERVISOR = """
import os, sys
from nemo_numa._processes.children import ProcessTree
from nemo_numa._processes.signals import stop_signals_raise
with stop_signals_raise(), ProcessTree() as tree:
    tree.start(sys.argv[1:], os.environ, sys.stdout).wait()
"""


@contextlib.contextmanager
def running_slurm(nodes, settings=""):
    """Gives the words that start a command on it, and its clients' variables.

    `nodes` counts its NUMA nodes, and `settings` holds more lines for slurm.conf.
    """
    if not (UNPACKED.parent / "complete").exists():
        unavailable("Slurm")
    with tempfile.TemporaryDirectory() as name:  # Short, for the sockets' sake.
        folder = Path(name)
        _configure(folder, nodes, settings)
        env = {"SLURM_CONF": f"{folder}/slurm.conf", "LD_LIBRARY_PATH": str(LIBRARIES)}
        command = [*sandbox(folder, nodes), "--cap-add", "CAP_NET_ADMIN", "--chdir", name, "bash", "-ec", DAEMONS]
        daemons_env = {**env, "PATH": "/usr/sbin:/usr/bin", "HWLOC_SYNTHETIC": f"pack:{nodes} core:{2 // nodes} pu:1"}
        supervised = [sys.executable, "-c", SUPERVISOR, *command, str(UNPACKED / "sbin")]
        with open(folder / "log", "wb") as log, subprocess.Popen(supervised, env=daemons_env, stdout=log) as supervisor:
            try:
                yield SimpleNamespace(enter=_once_idle(folder, env), env=env)
            finally:
                supervisor.terminate()


def _configure(folder, nodes, settings):
    details = {"folder": folder, "user": getpass.getuser(), "libraries": LIBRARIES, "settings": settings}
    (folder / "slurm.conf").write_text(CONFIGURATION.format(**details, nodes=nodes, cores=2 // nodes))
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3]\n")
    for number, device in enumerate(["null", "zero", "full", "urandom"]):  # Slurm hands out only character devices.
        (folder / f"gpu{number}").symlink_to(f"/dev/{device}")
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # Unused, but slurmd would look for one.
    (folder / "spool").mkdir()
    (folder / "key").write_bytes(os.urandom(1024))
    (folder / "key").chmod(0o600)


def _once_idle(folder, env):
    as_this_user = ["--user", "--preserve-credentials"] if os.geteuid() else []
    deadline = time.monotonic() + 40
    while time.monotonic() < deadline:
        time.sleep(0.3)
        if (folder / "slurmd.pid").exists():
            pid = (folder / "pid").read_text().strip()
            enter = ["nsenter", "--target", pid, *as_this_user, "--net", "--mount", "--uts", "taskset", "-c", "0,1"]
            state = subprocess.run([*enter, CLIENTS / "sinfo", "-ho", "%t"], env=env, capture_output=True).stdout
            if state.strip() == b"idle":
                return enter
    raise AssertionError((folder / "log").read_text())
