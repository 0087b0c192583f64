"""A host with two nodes of one CPU each, and an image that has the launchers but not nemo_numa."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.cuda_standin import cuda_packages, cuda_standin
from tests.support.image import Image, carried
from tests.support.machines import Sysfs
from tests.support.paths import LESS_PYTHON_GC, ROOT, TOOLS, require_program, unavailable
from tests.support.standins import SMALL_TORCH, SOURCES, rank_lines, warning_codes

PROGRAMS = Path(__file__).with_name("programs")
GPUS = [f"0000:{bus}:00.0" for bus in ("18", "28", "98", "a8")]  # Two on each node.
RUN = "nemo-numa run -- "


def documented(label):
    """The line in the row of docs/training/launchers.md that has `label`."""
    page = (ROOT / "docs/training/launchers.md").read_text()
    [line] = re.findall(rf"^\|[^|]*{label}[^|]*\| `(.*)` \|$", page, re.MULTILINE)
    return line


def sandbox(folder, nodes, gpus=GPUS):
    """bwrap's words for a network of its own, and a sysfs in which CPUs 0 and 1 make up that many nodes."""
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("this needs CPUs 0 and 1")
    sysfs = Sysfs(folder).sockets(nodes, cores=2 // nodes, threads=1)
    for place, address in enumerate(gpus):
        sysfs.gpu(address, place * nodes // len(gpus))
    for name in ("possible", "present"):  # torch reads these.
        sysfs.write(f"/sys/devices/system/cpu/{name}", "0-1")
    sysfs.write("hosts", "127.0.0.1 node1 localhost")
    mounts = ["--dev-bind", "/", "/", "--bind", f"{folder}/sys", "/sys", "--bind", f"{folder}/hosts", "/etc/hosts"]
    private = ["--unshare-net", "--unshare-uts", "--hostname", "node1", "--die-with-parent"]
    return ["taskset", "-c", "0,1", require_program("bwrap"), *mounts, *private]


class Host:
    """`enter` is the words that start a command on it."""

    def __init__(self, folder, standins, enter):
        self.folder, self.enter = folder, enter
        self.reports = folder / "reports"
        self._build_image()
        self.env = {
            "PATH": f"{self.bin}:/usr/bin:/bin",
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "LANG": "C.UTF-8",
            "PYTHONPATH": f"{PROGRAMS}:{SOURCES}",
            "REPORTS": str(self.reports),
            "NEMO_NUMA_MEMORY": "none",  # The kernel has no node 1.
            "RAY_worker_niceness": "0",  # At their usual low priority, Ray's workers would starve beside other tests.
            **standins.driver(GPUS),
            **LESS_PYTHON_GC,
        }

    def _build_image(self):
        if not (TOOLS / "launchers/complete").exists():
            unavailable("the frameworks' launchers")
        self.image = Image(self.folder / "image")
        self.bin, self.site = self.image.bin, self.image.site
        self._packages = [*TOOLS.glob("launchers/lib/python*/site-packages"), sysconfig.get_path("purelib")]
        self.image.borrow(self._packages)
        launchers = TOOLS / "launchers/bin"
        for original in (Path(sys.executable).with_name("ray"), launchers / "deepspeed", launchers / "ft_launcher"):
            self.image.add_script(original.name, original.read_text().partition("\n")[2])

    def install(self):
        self.image.install()

    def program(self, name, small_torch=False):
        """Make a program train.py. The small stand-in for torch will do if the program only selects a GPU."""
        text = (PROGRAMS / f"{name}.py").read_text()
        (self.folder / "train.py").write_text(text)
        if small_torch:
            self.image.borrow([SMALL_TORCH, *self._packages])
        elif "import torch" in text:
            self.add_torch()

    def add_torch(self):
        """Add the CUDA build of torch, on the stand-in for CUDA."""
        self.image.borrow([cuda_packages(), *self._packages])
        self.env.update(cuda_standin().for_torch)

    def carried(self, line):
        """The line that starts the preamble of a task that runs `line`."""
        return carried(line, self.folder / "task.numa.sh")

    def run(self, line, code=0, **env):
        shutil.rmtree(self.reports, ignore_errors=True)
        self.reports.mkdir()
        result = subprocess.run(
            [*self.enter, "env", "-C", self.folder, "bash", "-ec", line],
            env={**self.env, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=400,
        )
        assert result.returncode == code, result.stdout
        reports = {path.name: json.loads(path.read_text()) for path in self.reports.iterdir()}
        return SimpleNamespace(
            log=result.stdout,
            cpus={name: report["cpus"] for name, report in reports.items()},
            views={name: report["view"] for name, report in reports.items()},
            lines=rank_lines(result.stdout),
            warnings=warning_codes(result.stdout),
        )


def bound_gpus(result):
    return sorted(line["gpu_pci"] for line in result.lines if line["status"] == "bound")


def remedy_of(host, launcher):
    """The command in the remedy for binding `launcher` itself. Its dots stand for the launcher's own options."""
    refused = host.run(f"nemo-numa run --follow off -- {launcher} train.py", code=78)
    [command] = re.findall(r"code=launcher-wrapped .* Remedy: .*`(.*)`", refused.log)
    return command
