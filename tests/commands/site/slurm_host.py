"""A real Slurm in a PID namespace of its own, where the agent can see its jobs and no other process.

The node has CPU 0 beside GPUs 0 and 1, and CPU 1 beside GPUs 2 and 3. Slurm has no cgroups there, and only sets masks.
"""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.commands.audit.small_host import SmallHost, until
from tests.commands.monitor.conftest import compiled_program
from tests.launchers import slurm
from tests.launchers.host import GPUS, sandbox
from tests.support.paths import unavailable


class SlurmHost(SmallHost):
    def __init__(self, folder, standins):
        """`folder` must have a short path, for the sockets' sake."""
        if not (slurm.UNPACKED.parent / "complete").exists():
            unavailable("Slurm")
        self.folder, self.holders, self._numbers = folder, folder / "dev/holders", itertools.count()
        self.holders.parent.mkdir()
        self.holders.touch()
        slurm._configure(folder, 2, "PartitionName=trial Nodes=node1 State=UP")
        compiled_program(folder)
        shutil.copy(Path(__file__).with_name("systemctl"), folder)
        env = {
            **standins.driver(GPUS),
            "PATH": f"{folder}:{os.path.dirname(sys.executable)}:/usr/bin:/usr/sbin:{slurm.CLIENTS}",
            "LD_LIBRARY_PATH": f"{standins.nvml}:{slurm.LIBRARIES}",
            "FAKE_HOLDERS": str(self.holders),
            "SLURM_CONF": f"{folder}/slurm.conf",
        }
        private = ["--unshare-pid", "--proc", "/proc", "--cap-add", "CAP_NET_ADMIN"]
        private += ["--tmpfs", "/run", "--tmpfs", "/etc/systemd", "--dir", "/etc/systemd/system"]
        self._shell = subprocess.Popen(
            [*sandbox(folder, 2), *private, "bash"],
            env=env,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.start(["bash", "-ec", slurm.DAEMONS, slurm.UNPACKED / "sbin"], {"HWLOC_SYNTHETIC": "pack:2 core:1 pu:1"})
        until(lambda: (folder / "slurmd.pid").exists() and self.output("sinfo -hp all -o %t", None) == "idle\n")

    def output(self, script, status=0):
        result = self.run(["bash", "-ec", script])
        assert status in (None, result.returncode), result.stderr
        return result.stdout

    def submit(self, script, processes):
        """Start a job in the background. Returns its GPU processes' PIDs, in the order of their GPUs."""
        known = self.holders.read_text()
        self.start(["bash", "-ec", script])
        until(lambda: self.holders.read_text().count("\n") == known.count("\n") + processes)
        lines = map(str.split, self.holders.read_text().removeprefix(known).splitlines())
        return [int(pid) for pid, _ in sorted(lines, key=lambda line: line[1])]

    def end_jobs(self):
        self.output("scancel --user $(id -un)")
        until(lambda: not self.output("squeue --noheader"))
        self.holders.write_text("")

    def metrics(self):
        """Empty until the monitor listens."""
        get = "exec 3<>/dev/tcp/127.0.0.1/9847; printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
        return self.output(get, None).partition("\n\n")[2]
