"""Sorts logs into jobs, so that the lines of one job never stand in for what another job did not log.

One job may write one log, or one for each host, rank or attempt. A folder may hold many jobs. The rules, in order:

1. Logs with rank lines are one job if they fit together: ranks 0-3 of 8 fit ranks 4-7 of 8. Logs that both have rank 2
   in the same attempt are two jobs. Logs with the same job name are tried first.
2. A log with only `status=following` lines is the launcher's log of a job, if its name or place says so.
3. A log with no line of ours is a side file of a job, if its name says so.

Any other log is a job of its own, in which no rank bound. A false finding costs the user a look at the log, and a
false pass can cost a week of training.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from nemo_numa._commands.report.log_files import LogFile
from nemo_numa._commands.report.log_names import LogName, NameReader, words_of
from nemo_numa._logs.job_ranks import rank_key

# Words in the paths of logs that tools write beside a job, and that hold no ranks.
_TOOL_WORDS = {
    "agent", "build", "dashboard", "dcgm", "debug", "describe", "dmesg", "download", "driver", "epilog", "events",
    "gcs", "head", "install", "journal", "kern", "kernel", "launcher", "monitor", "nccl", "pip", "prolog", "ray",
    "raylet", "setup", "smi", "status", "submit", "syslog", "torchrun", "wandb", "worker",
}  # fmt: skip
_LAUNCHER_WORDS = {"driver", "launcher", "torchrun"}
_TORCHRUN_ATTEMPT = re.compile(r"/attempt_\d+/")
# A log is tried only against this many jobs, the nearest by name, which keeps a folder of 10,000 jobs quick.
_NEAREST_JOBS = 64


@dataclass
class _Attempt:
    """What some logs hold of one attempt of a job. Each restart begins a new attempt."""

    bound: set[object] = field(default_factory=set)  # The ranks that logged a binding.
    failed: set[object] = field(default_factory=set)
    world: int | None = None
    written: float = 0.0  # When the newest of the logs was last written.

    @property
    def is_whole(self) -> bool:
        return self.world is not None and len(self.bound) + len(self.failed) >= self.world

    def fits(self, other: _Attempt) -> bool:
        """Within one attempt, a rank that bound is in only one log."""
        if self.world and other.world and self.world != other.world:
            return False
        overlap = self.bound & other.bound or self.bound & other.failed or self.failed & other.bound
        return not overlap

    def add(self, other: _Attempt) -> None:
        self.bound |= other.bound
        self.failed |= other.failed
        self.world = self.world or other.world
        self.written = max(self.written, other.written)


class Job:
    """Some logs, with a summary of their lines that is enough to tell whether other logs fit. It starts as one log."""

    def __init__(self, log: LogFile, name: LogName, stated_world: int | None) -> None:
        self.logs, self.names = [log], [name]
        self.unexplained: list[LogFile] = []  # Logs without a line of ours that may be another job's.
        self.job_id = name.job_id
        lines, errors = log.ranks.lines, log.ranks.errors
        self.hosts = {line.who.host for line in lines} | {error.who.host for error in errors}  # Those with a rank.
        self.followed_hosts = set(log.ranks.followed_hosts)
        self.idle_hosts = set(log.ranks.idle_hosts)

        self.attempts: dict[int, _Attempt] = {}  # By restart count. A log's first and last attempt are enough.
        if lines or errors:
            # A process that no launcher numbered has a new pid in each job, but the same GPU.
            ranks = {(line.who.host, line.gpu_pci) if line.pid else rank_key(line.who) for line in lines}
            worlds = {line.restart: line.world for line in lines if line.world}
            for restart in (min(log.restarts, default=0), max(log.restarts, default=0)):
                self.attempts[restart] = _Attempt(set(ranks), set(), stated_world or worlds.get(restart), log.modified)
            self.last_attempt.failed = {rank_key(error.who) for error in errors}

    @property
    def last_attempt(self) -> _Attempt:
        return self.attempts[max(self.attempts)]

    def add(self, other: Job) -> None:
        self.logs += other.logs
        self.names += other.names
        self.job_id = self.job_id or other.job_id
        self.hosts |= other.hosts
        self.followed_hosts |= other.followed_hosts
        self.idle_hosts |= other.idle_hosts
        for restart, attempt in other.attempts.items():
            self.attempts.setdefault(restart, _Attempt()).add(attempt)


def sort_into_jobs(logs: Sequence[LogFile], world: int | None) -> list[Job]:
    """The jobs, from the oldest to the newest. Each job's logs keep the order that they have in `logs`."""
    names = NameReader(host for log in logs for host in log.hosts)
    singles = [Job(log, names.read(log.path), world) for log in sorted(logs, key=lambda log: log.path)]
    with_ranks = [single for single in singles if single.attempts]
    only_followed = [single for single in singles if not single.attempts and single.followed_hosts]
    silent = [single for single in singles if not single.attempts and not single.followed_hosts]
    # This is noted before `add` changes the single logs.
    whole_logs = {single.names[0].pattern: len(single.hosts) for single in with_ranks if single.last_attempt.is_whole}

    jobs = _join_torchruns_copies(_join_what_fits(_join_namesakes(with_ranks)))
    jobs += _add_launcher_logs(jobs, only_followed)
    jobs += _add_silent_logs(jobs, silent, whole_logs)

    position = {log: index for index, log in enumerate(logs)}
    for job in jobs:
        job.logs.sort(key=position.__getitem__)
    return sorted(jobs, key=lambda job: (max(log.modified for log in job.logs), position[job.logs[-1]]))


def _join_namesakes(singles: Iterable[Job]) -> list[Job]:
    groups: defaultdict[object, list[Job]] = defaultdict(list)
    for single in singles:
        groups[single.names[0].job, single.job_id].append(single)
    return [job for group in groups.values() for job in _join_what_fits(group)]


def _join_what_fits(pieces: list[Job]) -> list[Job]:
    jobs: list[Job] = []
    for piece in pieces:
        for job in reversed(jobs[-_NEAREST_JOBS:]):
            if _fit_together(job, piece):
                job.add(piece)
                break
        else:
            jobs.append(piece)
    return jobs


def _have_different_ids(first: Job, second: Job) -> bool:
    return bool(first.job_id and second.job_id and first.job_id != second.job_id)


def _fit_together(first: Job, second: Job) -> bool:
    if _have_different_ids(first, second):
        return False
    # A host on which one log's launcher bound no rank gets none from another log's launcher.
    if first.idle_hosts & second.followed_hosts or second.idle_hosts & first.followed_hosts:
        return False
    if not (first.attempts and second.attempts):  # These are launchers' logs, with no ranks that could clash.
        return True
    shared_restarts = first.attempts.keys() & second.attempts.keys()
    if not shared_restarts:
        earlier, later = sorted((first, second), key=lambda job: max(job.attempts))
        if _is_restart_of(earlier, later):
            return True
        if not earlier.hosts.isdisjoint(later.hosts):
            return False
    if _only_repeats_errors(first, second) or _only_repeats_errors(second, first):
        return True
    if first.last_attempt.is_whole or second.last_attempt.is_whole:
        return False
    return all(first.attempts[restart].fits(second.attempts[restart]) for restart in shared_restarts)


def _only_repeats_errors(launcher: Job, job: Job) -> bool:
    """When a rank fails, torchrun prints the rank's error line again in its own log."""
    return not launcher.last_attempt.bound and launcher.last_attempt.failed <= job.last_attempt.failed


def _is_restart_of(earlier: Job, later: Job) -> bool:
    """A log with `restart=1` continues a log with `restart=0`, unless it was written first, as yesterday's was."""
    first, second = earlier.names[0], later.names[0]
    if first.job == second.job or (earlier.job_id and earlier.job_id == later.job_id):
        return True
    run_folder, *attempt = _TORCHRUN_ATTEMPT.split(first.stem)
    if attempt and second.stem.startswith(f"{run_folder}/"):
        return True
    return later.last_attempt.written > earlier.last_attempt.written


def _join_torchruns_copies(jobs: list[Job]) -> list[Job]:
    """`torchrun --tee` writes each line to its console and to the rank's own file, in a folder attempt_0.

    Only logs with exactly the same lines are joined, so neither can make up for what the other lacks.
    """
    in_attempt_folders = [job for job in jobs if _TORCHRUN_ATTEMPT.search(job.names[0].stem)]
    others = [job for job in jobs if not _TORCHRUN_ATTEMPT.search(job.names[0].stem)]
    consoles: defaultdict[object, list[Job]] = defaultdict(list)  # Two tasks on one host may log the very same lines.
    for job in others if in_attempt_folders else ():
        consoles[_final_lines(job)].append(job)
    for job in in_attempt_folders:
        alike = consoles[_final_lines(job)]
        if candidates := [console for console in alike if not _have_different_ids(console, job)]:
            console = _nearest(candidates, job.names[0])
            alike.remove(console)
            console.add(job)
        else:
            others.append(job)
    return others


def _final_lines(job: Job) -> frozenset[object]:
    """The ranks' lines and errors in the job's last attempt."""
    last_restart = max(job.attempts)
    lines = {line for log in job.logs for line in log.ranks.lines if line.restart == last_restart}
    return frozenset({*lines, *job.last_attempt.failed})


def _add_launcher_logs(jobs: list[Job], only_followed: list[Job]) -> list[Job]:
    """Add each launcher's log to its job, and return the logs that are left, as jobs in which no rank bound."""
    by_name = _JobsByName(jobs)
    left = []
    for single in only_followed:
        namesakes = [job for job in by_name.find(single.names[0]) if not _is_rerun_of(job, single)]
        below = [job for job in jobs[-_NEAREST_JOBS:] if _launched(single, job)]
        for job in namesakes + below:
            if job.followed_hosts.isdisjoint(single.followed_hosts) and not _have_different_ids(job, single):
                job.add(single)
                break
        else:
            left.append(single)
    return _join_namesakes(left)


def _is_rerun_of(job: Job, followed: Job) -> bool:
    """A launcher logs before its ranks. So if the ranks are in job.log.1, a launcher in job.log has started anew."""
    name = followed.names[0]
    return not name.is_rotated and any(other.is_rotated and other.stem == name.stem for other in job.names)


def _launched(launcher: Job, job: Job) -> bool:
    """Whether the job's logs lie as they do when a launcher writes each rank's output to a file of its own."""
    name = launcher.names[0]
    folder, file_name = os.path.split(name.stem)
    if _LAUNCHER_WORDS.intersection(words_of(file_name)) and job.names[0].stem.startswith(f"{folder}/"):
        # launcher.log belongs to any job beside it, but today-launcher.log only to a job whose name has "today".
        return set(name.job) - _LAUNCHER_WORDS <= set(job.names[0].job)
    one_log_for_each_rank = job.names[0].has_part and len(job.logs[0].ranks) == 1
    if name.has_part or not one_log_for_each_rank:
        return False
    if _TORCHRUN_ATTEMPT.search(job.names[0].stem):
        return job.names[0].stem.startswith(f"{folder}/")
    return job.names[0].job == words_of(folder)


def _add_silent_logs(jobs: list[Job], silent: list[Job], whole_logs: dict[str, int]) -> list[Job]:
    """Add each side file to its job, and return the logs that are left, as jobs in which no rank logged.

    `whole_logs` has the name pattern of each log that holds a whole job, with that job's number of hosts.
    """
    by_name = _JobsByName(jobs)
    by_stem = {name.stem: (job, name) for job in jobs for name in job.names}
    job_words = {word for job in jobs for name in job.names for word in words_of(name.stem)}
    jobs_have_ids = any(job.job_id for job in jobs)
    left = []
    for single in silent:
        log, name = single.logs[0], single.names[0]
        namesakes = by_name.find(name)
        is_tool_log = bool(_TOOL_WORDS.intersection(words_of(name.stem)) - job_words)
        hosts_in_like_log = whole_logs.get(name.pattern)
        if name.stem in by_stem:  # The other stream of a log, or another piece of a rotated log.
            job, twin = by_stem[name.stem]
            is_certain = log.is_empty or not twin.is_rotated
        elif hosts_in_like_log and not (hosts_in_like_log > 1 and name.has_part and namesakes):
            # slurm-7_1.out holds a whole job, so slurm-7_2.out is a job too. But mpirun gathers the output of all
            # hosts in worker-0.log, and leaves none for worker-1.log.
            left.append(single)
            continue
        elif namesakes:
            job, is_certain = namesakes[0], log.is_empty or name.job_id is not None
        elif jobs and (is_tool_log or log.is_empty) and not (name.job_id and jobs_have_ids):
            job, is_certain = _nearest(jobs, name), False
        else:
            left.append(single)
            continue
        job.logs.append(log)
        if not is_certain:
            job.unexplained.append(log)

    groups: defaultdict[object, list[Job]] = defaultdict(list)
    for single in left:  # With no line at all, nothing tells jobs apart.
        groups[(single.job_id or single.names[0].job) if jobs else None].append(single)
    for first, *others in groups.values():
        first.logs += [other.logs[0] for other in others]
    return [group[0] for group in groups.values()]


def _nearest(jobs: list[Job], name: LogName) -> Job:
    return max(jobs[-_NEAREST_JOBS:], key=lambda job: len(os.path.commonpath([job.names[0].stem, name.stem])))


class _JobsByName:
    """Finds the jobs that have a log with the same job name, or the same job id."""

    def __init__(self, jobs: list[Job]) -> None:
        self._jobs: defaultdict[object, list[Job]] = defaultdict(list)
        for job in jobs:
            for key in {name.job for name in job.names} | {job.job_id} - {None}:
                self._jobs[key].append(job)

    def find(self, name: LogName) -> list[Job]:
        found = self._jobs[name.job][:_NEAREST_JOBS] + self._jobs[name.job_id][:_NEAREST_JOBS]
        return [job for job in found if name.job_id in (None, job.job_id)]
