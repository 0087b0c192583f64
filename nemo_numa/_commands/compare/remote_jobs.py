"""Whether a run's job lies beyond the reach of our signals, and how the user can cancel it.

compare ends a run by ending the run's processes on this host. If those only submitted the job and showed its log, the
job goes on. The next run would then submit a second job beside it, and so on for every run.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import psutil

from nemo_numa._logs.job_ranks import JobRanks
from nemo_numa._logs.log_stream import LogStream
from nemo_numa._logs.rank_lines import TAG_WORDS
from nemo_numa._notices import some
from nemo_numa._rank.errors import Notice

# These launchers end their ranks on other hosts when they get SIGTERM.
_ENDS_ITS_RANKS = {"srun", "mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun"}
# These programs hand a job to a scheduler, a daemon or another host.
_SUBMITTER = re.compile(
    r"(?<![\w.-])(sbatch|qsub|bsub|kubectl|helm|ssh|docker|sky (?:jobs )?launch|ray job submit)(?![\w.:/-])"
)
# How a scheduler answers a submission, and what cancels that job.
_RECEIPTS = {
    re.compile(r"Submitted batch job (\d+)"): "scancel {}",
    re.compile(r"Job <(\d+)> is submitted"): "bkill {}",
    re.compile(r"Job '([\w-]+)' submitted successfully"): "ray job stop {}",
    re.compile(r"(?<!\S)((?:pod|[a-z]*job(?:set)?\.[a-z0-9.-]+)/[a-z0-9.-]+) created"): "kubectl delete {}",
}
_NEMO_RUN_LAUNCH = re.compile(r"Launched app: (?!local)(\w+)://")
_NEMO_RUN_EXPERIMENT = re.compile(r"Entering Experiment .* with id: ([\w.-]+)")
_WORDS = (*TAG_WORDS, "ubmitted", " created", "Launched app", "Entering Experiment")


def program_names(processes: Iterable[psutil.Process]) -> set[str]:
    names = set()
    for process in processes:
        with contextlib.suppress(psutil.Error):  # The process has ended.
            names.add(process.name())
    return names


def job_left_running(command: Sequence[str], programs: set[str] | None, log: Path) -> Notice | None:
    """`programs` names the run's processes at the moment when it was cut short. It is None if the command exited."""
    job = JobRanks()
    submitters = _SUBMITTER.findall(" ".join([*command, *sorted(programs or ())]))
    executors: list[str] = []
    cancel_commands: list[str] = []
    experiments: list[str] = []
    for line in LogStream(str(log)).lines(*_WORDS):
        job.read(line)
        executors += _NEMO_RUN_LAUNCH.findall(line)
        experiments += _NEMO_RUN_EXPERIMENT.findall(line)
        for receipt, cancel in _RECEIPTS.items():
            cancel_commands += map(cancel.format, receipt.findall(line))
    hosts = sorted({line.who.host for line in job.lines if line.who.host and not _is_this_host(line.who.host)})

    if cancel_commands or executors:
        sign = "the command submitted it"
    elif programs and programs & _ENDS_ITS_RANKS:
        return None
    elif programs and hosts:
        sign = "its ranks are on other hosts"
    elif submitters:
        sign = f"the command uses {submitters[0]}"
    else:
        return None
    cancel_commands += [f"nemo experiment cancel {experiment} 0" for experiment in experiments]
    place = f" on {some(hosts)}" if hosts else ""
    how = f"with `{'; '.join(dict.fromkeys(cancel_commands))}`" if cancel_commands else "where it runs"
    cause = f"the job of {log} may still be running{place}: {sign}, and compare can end only this host's processes"
    remedy = f"cancel it {how}. Then run compare inside the job's allocation or pod, or let each run end by itself"
    return Notice("may-need-cancelling", cause, remedy)


def _is_this_host(name: str) -> bool:
    return name.partition(".")[0] == os.uname().nodename.partition(".")[0]
