"""Finds the logs among the user's files and folders, and reads each one by itself."""

import os
import re
from collections.abc import Iterator, Sequence

from nemo_numa._commands.report.kills import KILL_WORDS, Kills
from nemo_numa._commands.report.log_names import is_log_name
from nemo_numa._files.inputs import unreadable
from nemo_numa._logs.job_ranks import JobRanks, check_rank_count
from nemo_numa._logs.log_stream import LogStream, empty_log
from nemo_numa._logs.rank_lines import TAG_WORDS, RankLine, records_in
from nemo_numa._notices import some
from nemo_numa._rank.errors import InputError, Notice

# Ray's driver shows an actor's line behind `(Actor pid=41)`, and folds like lines into `[repeated 3x across cluster]`.
_RAY_PREFIX = re.compile(r"\(\S{0,200} ?pid=\d+(?:, ip=[^)]{1,60})?\) ")
_RAY_FOLDED = "x across cluster]"


class LogFile:
    """What one file says."""

    def __init__(self, stream: LogStream) -> None:
        self.path = stream.path
        self.ranks = JobRanks()
        self.kills = Kills()
        self.restarts: set[int] = set()  # The restart counts in its rank lines.
        self.from_ray_driver = False
        self.has_folded_lines = False
        self._starts_following: dict[str, bool] = {}  # For each host, whether its first line has `status=following`.
        self._ends_following: dict[str, bool] = {}  # For each host with a rank, whether its last line has it.

        for line in stream.lines(*TAG_WORDS, *KILL_WORDS):
            self._read(line)
        self.name = stream.name
        self.is_empty = stream.is_empty
        self.damage = stream.damage
        self.modified = 0.0 if self.path == "-" else os.path.getmtime(self.path)

        self.hosts = list(self._starts_following)
        followed_last = [host for host, ends_following in self._ends_following.items() if ends_following]
        # On these hosts a followed job bound its ranks, was started again, and then bound none.
        self.rerun_without_ranks = [host for host in followed_last if self._starts_following[host]]
        # The lines of these hosts start with a rank and end with `following`. The log may just be sorted newest first.
        self.followed_after_ranks = [host for host in followed_last if not self._starts_following[host]]

    def _read(self, line: str) -> None:
        records = list(records_in(line))
        if not records:
            self.kills.read(line)
            return
        self.from_ray_driver |= " pid=" in line and bool(_RAY_PREFIX.search(line[:1000]))
        self.has_folded_lines |= _RAY_FOLDED in line
        for record in records:
            self.ranks.add(record)
            if isinstance(record, RankLine):
                host, is_following = record.who.host or "unknown", record.status == "following"
                self._starts_following.setdefault(host, is_following)
                if not is_following:
                    self._ends_following[host] = False
                    self.restarts.add(record.restart)
                elif host in self._ends_following:
                    self._ends_following[host] = True
        check_rank_count(max(len(self._starts_following), len(self.restarts)))


def read_logs(paths: Sequence[str]) -> tuple[list[LogFile], list[Notice]]:
    """The logs in `paths`, each once, and a warning if some files were skipped because they hold no text."""
    logs: list[LogFile] = []
    refusals: dict[str, InputError] = {}
    seen = set()
    rank_count = 0
    for path in paths:
        is_folder = path != "-" and os.path.isdir(path)
        for file in _logs_in_folder(path) if is_folder else [path]:
            if (real_path := os.path.realpath(file)) in seen:  # Such as a link named latest.log.
                continue
            seen.add(real_path)
            stream = LogStream(file)
            try:
                logs.append(LogFile(stream))
            except InputError as error:
                # A compiler's a.out matches *.out. Any other file that the user named may be a job's log.
                if error.code != "binary-file" or not (is_folder or stream.is_program):
                    raise
                refusals[file] = error
                continue
            rank_count += len(logs[-1].ranks)
            check_rank_count(rank_count)
    if not logs:
        raise next(iter(refusals.values()))
    if all(log.is_empty and not log.damage for log in logs):
        raise empty_log(some(log.name for log in logs))
    if not refusals:
        return logs, []
    cause = f"skipped what is not text: {some(refusals)}"
    return logs, [Notice("skipped-files", cause, "if a job's log is among these files, unpack it first")]


def _logs_in_folder(path: str) -> list[str]:
    """From the oldest to the newest."""
    try:
        files = sorted(_walk(path), key=lambda file: (os.path.getmtime(file), file))
    except OSError as error:
        raise unreadable(error.filename, error) from None
    if not files:
        raise InputError("unreadable-file", f"{path} holds no *.log, *.out or *.err file", "name the logs themselves")
    return files


def _walk(path: str) -> Iterator[str]:
    for folder, subfolders, names in os.walk(path, onerror=_raise):
        # NeMo-Run unpacks the user's repository into `code`.
        subfolders[:] = [name for name in subfolders if name != "code" and not name.startswith(".")]
        for name in names:
            file = os.path.join(folder, name)
            if is_log_name(name) and not _repeats_other_logs(name, names) and os.path.isfile(file):
                yield file


def _repeats_other_logs(name: str, neighbours: list[str]) -> bool:
    """Whether a launcher writes each line of this file to another file in the folder too."""
    if name == "combined.log":  # TorchX
        return "stderr.log" in neighbours
    if name == "log-allranks_0.out":  # NeMo-Run on DGX Cloud, which also writes log_HOST.out.
        return any(other.startswith("log_") and other.endswith(".out") for other in neighbours)
    return False


def _raise(error: OSError) -> None:
    raise error
