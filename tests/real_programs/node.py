"""Running a program on a node, with or without nemo_numa. The node is the sandbox or, under `-m gpu`, this machine."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

from tests.launchers.host import GPUS, sandbox
from tests.support.cli import OWN_PID_NAMESPACE
from tests.support.cuda_standin import cuda_packages, cuda_standin
from tests.support.image import Image, carried
from tests.support.paths import LESS_PYTHON_GC

SOURCES = Path(__file__).with_name("programs")
QUIET_AND_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "GLOO_SOCKET_IFNAME": "lo"}


class Node:
    """`cpus_beside` maps each GPU's name in CUDA_VISIBLE_DEVICES to its CPUs, and `cpus` is all that a job gets."""

    def __init__(self, folder, packages, cpus_beside, cpus):
        self.folder, self.cpus_beside, self.cpus = folder, cpus_beside, cpus
        self.bare_image, self.full_image = Image(folder / "bare"), Image(folder / "full")
        self.bare_image.borrow(packages)
        self.full_image.borrow(packages)
        self.full_image.install()
        self._results = {}

    def prepare(self, program):
        """The words that start a command for `program` on this node, and the command's variables."""
        raise NotImplementedError

    @property
    def ends_are_on_two_nodes(self):
        """Whether the first GPU and the last, which the programs use, are on different NUMA nodes."""
        cpus = list(self.cpus_beside.values())
        return cpus[0] != cpus[-1]

    def gpu_words(self):
        """A GPU's name is for CUDA_VISIBLE_DEVICES, and its number for a program."""
        names = list(self.cpus_beside)
        numbers = [str(number) for number in range(len(names))]
        half = len(names) // 2
        return {
            "first_name": names[0],
            "last_name": names[-1],
            "all_names": " ".join(names),
            "last": numbers[-1],
            "first_half": ",".join(numbers[:half]),
            "second_half": ",".join(numbers[half:]),
        }

    def result_of(self, program, way):
        """Each program runs only once in each way, however many tests look at the result."""
        if (program, way) not in self._results:
            self._results[program, way] = self._run(program, way)
        return self._results[program, way]

    def _run(self, program, way):
        enter, env = self.prepare(program)
        folder = Path(tempfile.mkdtemp(dir=self.folder, prefix=way))
        shutil.copytree(SOURCES, folder, dirs_exist_ok=True)
        reports, logs = folder / "reports", folder / "logs"
        reports.mkdir()
        logs.mkdir()

        image, line, switches = self._switch_on(way, program.line.format(**self.gpu_words()), folder)
        env = {**env, **QUIET_AND_OFFLINE, **switches, "PATH": f"{image.bin}:{env['PATH']}"}
        env.update(
            REPORTS=str(reports), LOGS=str(logs), TEST_GPUS=json.dumps(self.cpus_beside), TEST_CPUS=str(self.cpus)
        )
        command = [*enter, "bash", "-c", f"{program.before.format(**self.gpu_words())} {line}"]
        ended = subprocess.run(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=550
        )
        case_logs = {path.name: path.read_text() for path in sorted(logs.iterdir())}
        return SimpleNamespace(
            exit_status=ended.returncode,
            output=sorted(ended.stdout.splitlines()),  # Processes that run side by side print in any order.
            case_logs=case_logs,
            log=ended.stderr + "".join(f"--- {case}\n{text}" for case, text in case_logs.items()),
            reports={path.name: json.loads(path.read_text()) for path in sorted(reports.iterdir())},
        )

    def _switch_on(self, way, line, folder):
        """The image, the line and the variables that run `line` in this way."""
        match way:
            case "unwrapped":
                return self.bare_image, line, {}
            case "installed":
                return self.full_image, f"nemo-numa run -- {line}", {}
            case "carried":
                return self.bare_image, carried(line, folder / "task.numa.sh"), {}
            case "site":
                return self.full_image, line, {"NEMO_NUMA_SITE": "1"}
        raise ValueError(way)


class StandinNode(Node):
    """Two NUMA nodes with one CPU and two stand-in GPUs each."""

    def __init__(self, folder, standins):
        super().__init__(folder, [cuda_packages()], {"0": [0], "1": [0], "2": [1], "3": [1]}, cpus=[0, 1])
        self.cuda = cuda_standin()
        # JAX looks for the driver's device file, so the sandbox gets a /dev of its own.
        devices = ["--dev", "/dev", "--symlink", "null", "/dev/nvidiactl"]
        self.enter = [*sandbox(folder, nodes=2), *devices, *OWN_PID_NAMESPACE]
        self.env = {
            "PATH": os.defpath,
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "LANG": "C.UTF-8",
            "NEMO_NUMA_MEMORY": "none",  # The kernel has no node 1.
            **standins.driver(GPUS),
            **LESS_PYTHON_GC,
        }

    def prepare(self, program):
        return self.enter, {**self.env, **(self.cuda.for_jax if "jax" in program.packages else self.cuda.for_torch)}
