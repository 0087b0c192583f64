"""Logs of our own making, and the command line without an interpreter's start."""

import contextlib
import io
import json
import os
import re
import subprocess
import sys

from nemo_numa._cli.app import main
from tests.support.paths import ROOT


class Answer(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)

    def codes(self, kind="findings"):
        return [notice["code"] for notice in self.json[kind]]


def command(*args):
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            main(list(map(str, args)))
        except SystemExit as stop:
            return Answer(args, stop.code or 0, stdout.getvalue(), stderr.getvalue())
    raise AssertionError("the command did not exit")


def rank_line(rank, world=8, per_host=4, **changes):
    host, local_rank = divmod(rank, per_host)
    node = local_rank * 2 // per_host
    fields = {
        "host": f"n{host}",
        "rank": rank,
        "local_rank": local_rank,
        "gpu_pci": f"0000:{local_rank + 1}8:00.0",
        "numa": node,
        "cpus": f"{16 * node}-{16 * node + 15}",
        "memory": f"bind:{node}",
        "nics": f"mlx5_{local_rank}:1",
        "exported": "none",
        "world": world,
        "restart": 0,
        "status": "bound",
    }
    return "[nemo_numa] " + " ".join(f"{key}={value}" for key, value in {**fields, **changes}.items())


def job_lines(world=8, **changes):
    return [rank_line(rank, world, **changes) for rank in range(world)]


def megatron_lines(times):
    return [
        f" [2026-01-01 00:00:00] iteration {step:3d}/ 50 | elapsed time per iteration (ms): {time:.1f} | lm loss: 2 |"
        for step, time in enumerate(times, 1)
    ]


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def run_examples(page, folder, env=None):
    """Run each bash block of a docs page in `folder`, whose programs come first on PATH. Returns how many ran."""
    path = f"{folder}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    write(folder / "nemo-numa", ["#!/bin/sh", f'exec "{sys.executable}" -m nemo_numa "$@"']).chmod(0o755)
    environment = {**os.environ, "PATH": path, "PYTHONPATH": str(ROOT), **(env or {})}
    blocks = re.findall(r"^```bash\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    for block in blocks:
        bash = ["bash", "-eo", "pipefail", "-c", block]
        result = subprocess.run(bash, cwd=folder, env=environment, capture_output=True, text=True, timeout=200)
        assert result.returncode == 0, block + result.stdout + result.stderr
    return len(blocks)
