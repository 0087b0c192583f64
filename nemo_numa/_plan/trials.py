"""Starting `check`'s trials as the job would start its ranks. Call these within `stop_signals_raise`."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from typing import Any

from nemo_numa._common import children
from nemo_numa._plan import trial
from nemo_numa._rank.errors import NumaError

_AT_ONCE = 16


def as_torchrun_would(arguments: dict[str, str], count: int, seconds: int) -> list[dict[str, Any]]:
    command = trial.command(arguments, "LOCAL_RANK", seconds)
    outcomes = []
    for first in range(0, count, _AT_ONCE):
        with contextlib.ExitStack() as running:
            batch = {}
            for rank in range(first, min(first + _AT_ONCE, count)):
                environment = _environment(
                    LOCAL_RANK=rank, RANK=rank, LOCAL_WORLD_SIZE=count, WORLD_SIZE=count, TORCHELASTIC_RUN_ID=0
                )
                batch[rank] = running.enter_context(children.started(command, environment, subprocess.PIPE))
            for rank, child in batch.items():
                output = _output_of(child)
                cause = f"the trial {_how_it_ended(child, output, seconds)}"
                failure = {"error": ("internal", cause, "run `nemo-numa run -- true` to see more")}
                outcomes.append(trial.outcome_in(output, rank) or failure)
    return outcomes


def through_srun(arguments: dict[str, str], count: int, seconds: int) -> list[dict[str, Any]]:
    """A real step on this node, since only Slurm knows which CPUs and GPUs it gives each task."""
    here = os.environ.get("SLURMD_NODENAME", os.uname().nodename)
    srun = ["srun", "--overlap", f"--immediate={seconds}", "--nodes=1", f"--nodelist={here}", f"--ntasks={count}"]
    command = [*srun, *trial.command(arguments, "SLURM_LOCALID", seconds)]
    with children.started(command, _environment(), subprocess.PIPE) as child:
        output = _output_of(child)
        outcomes = []
        for rank in range(count):
            outcome = trial.outcome_in(output, rank)
            if outcome is None:
                cause = f"srun {_how_it_ended(child, output, seconds)}"
                raise NumaError("no-step", cause, "run check where srun works")
            outcomes.append(outcome)
    return outcomes


def _environment(**numbers: int) -> dict[str, str]:
    return {**os.environ, **{name: str(number) for name, number in numbers.items()}}


def _output_of(child: children.Child) -> str:
    return b"".join(child.lines()).decode(errors="replace")


def _how_it_ended(child: children.Child, output: str, seconds: int) -> str:
    code = child.exit_code()
    if code == 128 + signal.SIGALRM:
        return f"did not finish in {seconds} s"
    last_line = output.strip().rpartition("\n")[2]
    return f"ended with code {code} ({last_line or 'no message'})"
