"""Running ranks on a made-up host with two nodes."""

import os
import subprocess

from tests.launchers.host import GPUS, sandbox
from tests.support.cuda_standin import cuda_packages, cuda_standin
from tests.support.image import Image
from tests.support.paths import LESS_PYTHON_GC

_SELECT_GPU = """
import os, sys, torch
at_start = os.sched_getaffinity(0)
torch.cuda.set_device(int(sys.argv[1]))
print(*at_start, "->", *os.sched_getaffinity(0))
"""
# A shell function that does what torchrun does for one of four ranks.
_AS_RANK = 'as_rank() { LOCAL_RANK=$1 RANK=$1 LOCAL_WORLD_SIZE=4 WORLD_SIZE=4 TORCHELASTIC_RUN_ID=job "${@:2}"; }'


class TwoNodes:
    """CPU 0 and GPUs 0-1 are node 0, and CPU 1 and GPUs 2-3 are node 1. The image has the package `installed`."""

    def __init__(self, folder, standins, installed):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.enter = sandbox(folder, nodes=2)
        self._image = image = Image(folder / "image")
        if installed:
            for part in installed.parent.glob("nemo_numa*"):  # The package and, since 1.1.0, its .pth file.
                (image.site / part.name).symlink_to(part)
        self.env = {
            "PATH": f"{image.bin}:{standins.smi}:{os.defpath}",
            "TMPDIR": str(folder),
            "NEMO_NUMA_MEMORY": "none",  # The kernel has no node 1.
            **standins.driver(GPUS),
            **LESS_PYTHON_GC,
        }

    def with_torch(self):
        """Add the CUDA build of torch, on the stand-in for CUDA, and the program select_gpu.py."""
        self._image.borrow([cuda_packages()])
        self.env.update(cuda_standin().for_torch)
        (self.folder / "select_gpu.py").write_text(_SELECT_GPU)
        return self

    def script(self, text):
        """The command of a bash script, in which `as_rank 2 COMMAND` starts rank 2 of 4."""
        (self.folder / "job.sh").write_text(f"set -e\n{_AS_RANK}\n{text}\n")
        return ["bash", "job.sh"]

    def run(self, command, env=None):
        env = {**self.env, **(env or {})}
        ended = subprocess.run([*self.enter, *command], cwd=self.folder, env=env, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        return ended
