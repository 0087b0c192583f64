"""Finds deaths by SIGKILL in a log. That signal is all that a launcher sees of the kernel's out-of-memory killer."""

from __future__ import annotations

import re

from nemo_numa._logs.rank_lines import RankLine

# Every line that matters holds one of these words. Each word costs a pass over the log, so the list stays short.
KILL_WORDS = (
    "Killed", "SIGKILL", "exitcode: ", "code -9", "code = -9", "code 137", "CANCELLED AT",
    "oom-kill", "oom_kill", "Out Of Memory", "OUT_OF_MEMORY",
)  # fmt: skip

_WORDINGS = [
    re.compile(wording)
    for wording in (
        r"failed \(exitcode: (?:-9|137)\) local_rank: (?P<local_rank>\d{1,9})",  # torchrun. 137 is a shell's code.
        r"process rank (?P<rank>\d{1,9}) with PID \d+ on node \S+ exited on signal 9 ",  # Open MPI 4
        r"signal 9 \(Killed\)|Killed \(signal 9\)",  # Open MPI 5, which folds that line, and MPICH.
        r"srun: error: \S+ tasks? [\d,-]+: (?:Killed|Exited with exit code 137)",  # A task needn't be a rank.
        r"\[rank(?P<rank>\d{1,9})\]: .{0,80}DataLoader worker \(pid \d+\) is killed by signal: Killed",
        r"is killed by signal: Killed",  # A data loader, which shares its rank's bind.
        r"terminated with signal SIGKILL|died with <Signals\.SIGKILL",  # mp.spawn and accelerate
        r"terminated with code -9\b|exits with return code = -9\b",  # Lightning and DeepSpeed
        r"line \d+: +\d+ Killed |^Killed$",  # A shell
    )
]
# These name the out-of-memory killer itself. Slurm cancels a step after such a death, and may report it only then.
_OUT_OF_MEMORY = re.compile(
    r"srun: error: \S+ tasks? [\d,-]+: Out Of Memory|Detected \d+ oom.kill event|\bOUT_OF_MEMORY\b"  # Slurm
    r"|\bOOMKilled\b(?!\"?: ?false)"  # Kubernetes
    r"|Out of memory: Killed process|oom-kill:constraint=CONSTRAINT_MEMORY_POLICY"  # The kernel
)
# These deaths are not the binding's fault: Slurm ended the job, or the job reached its cgroup's memory limit.
_CANCELLED = re.compile(r"\*\*\* (?:JOB|STEP) \S+ ON \S+ CANCELLED AT")
_AT_THE_LIMIT = re.compile(r"constraint=CONSTRAINT_MEMCG|Memory cgroup out of memory")


class Kills:
    def __init__(self) -> None:
        self._first_death: dict[str, str] | None = None  # The rank or local rank that its line names.
        self._seen: set[re.Pattern[str]] = set()  # Which of the three patterns above some line has matched.

    def read(self, line: str) -> None:
        self._seen.update(sign for sign in (_OUT_OF_MEMORY, _CANCELLED, _AT_THE_LIMIT) if sign.search(line))
        if _CANCELLED in self._seen or self._first_death:
            return
        for wording in _WORDINGS:
            if found := wording.search(line):
                self._first_death = found.groupdict()
                return

    def extend(self, later: Kills) -> None:
        """Take in what was found in another log of the same job."""
        if not (_CANCELLED in self._seen or self._first_death) and later._first_death is not None:
            self._first_death = later._first_death
        self._seen |= later._seen

    def strictly_bound(self, ranks: list[RankLine]) -> list[RankLine]:
        """Those of `ranks` that have a strict bind, and may be the one that was killed."""
        if (self._first_death is None and _OUT_OF_MEMORY not in self._seen) or _AT_THE_LIMIT in self._seen:
            return []
        suspects = [line for line in ranks if line.room]
        for field, number in (self._first_death or {}).items():
            suspects = [line for line in suspects if getattr(line.who, field) in (int(number), None)]
        return suspects
