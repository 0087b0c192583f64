"""Starting `check`'s trials as the job would start its ranks. Call these within `stop_signals_raise`."""

import contextlib
import os
import signal
from typing import Any

from nemo_numa._commands.check import trial
from nemo_numa._processes.children import ProcessTree, exit_code
from nemo_numa._rank.errors import NumaError

_AT_ONCE = 16


def as_torchrun_would(arguments: dict[str, str], count: int, seconds: int) -> list[dict[str, Any]]:
    command = trial.command(arguments, "LOCAL_RANK", seconds)
    outcomes = []
    for first in range(0, count, _AT_ONCE):
        ranks = range(first, min(first + _AT_ONCE, count))
        environments = [
            _environment(LOCAL_RANK=rank, RANK=rank, LOCAL_WORLD_SIZE=count, WORLD_SIZE=count, TORCHELASTIC_RUN_ID=0)
            for rank in ranks
        ]
        for rank, (code, output) in zip(ranks, _run_together(command, environments), strict=True):
            cause = f"the trial {_how_it_ended(code, output, seconds)}"
            failure = {"error": ("internal", cause, "run `nemo-numa run -- true` to see more")}
            outcomes.append(trial.outcome_in(output, rank) or failure)
    return outcomes


def through_srun(arguments: dict[str, str], count: int, seconds: int) -> list[dict[str, Any]]:
    """A real step on this node, since only Slurm knows which CPUs and GPUs it gives each task."""
    here = os.environ.get("SLURMD_NODENAME", os.uname().nodename)
    srun = ["srun", "--overlap", f"--immediate={seconds}", "--nodes=1", f"--nodelist={here}", f"--ntasks={count}"]
    command = [*srun, *trial.command(arguments, "SLURM_LOCALID", seconds)]
    [(code, output)] = _run_together(command, [_environment()])
    outcomes = []
    for rank in range(count):
        outcome = trial.outcome_in(output, rank)
        if outcome is None:
            raise NumaError("no-step", f"srun {_how_it_ended(code, output, seconds)}", "run check where srun works")
        outcomes.append(outcome)
    return outcomes


def _environment(**numbers: int) -> dict[str, str]:
    return {**os.environ, **{name: str(number) for name, number in numbers.items()}}


def _run_together(command: list[str], environments: list[dict[str, str]]) -> list[tuple[int, str]]:
    """The command's exit code and output in each environment."""
    with contextlib.ExitStack() as files, ProcessTree() as tree:
        # A file in memory needs no writable folder, and unlike a pipe it can't be held open by a leftover process.
        logs = [files.enter_context(open(os.memfd_create("trial"), errors="replace")) for _ in environments]
        started = [tree.start(command, environment, log) for environment, log in zip(environments, logs, strict=True)]
        results = []
        for process, log in zip(started, logs, strict=True):
            code = exit_code(process)
            log.seek(0)
            results.append((code, log.read()))
        return results


def _how_it_ended(code: int, output: str, seconds: int) -> str:
    if code == 128 + signal.SIGALRM:
        return f"did not finish in {seconds} s"
    last_line = output.strip().rpartition("\n")[2]
    return f"ended with code {code} ({last_line or 'no message'})"
