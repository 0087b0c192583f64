"""What the path of a log says about its job. A log line has no job id, so the path is the only other clue.

Some words of a path name the job, and others name a part of it: a host, a rank or an output stream.

    today/train-node3.err            the job is "today train", and the part is the stderr of node 3
    run/attempt_0/5/stderr.log       the job is "run attempt 0", and the part is the stderr of local rank 5
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

_STREAM = r"(?:\.(?:log|out|err|txt)|(?<![a-z])std(?:out|err)|\.[oe](?=\d+$))"
_ROTATION = r"(?:[.-]\d[\d-]*)?(?:\.(?:gz|bz2|xz|zst|zip))?"
# PBS and Grid Engine write train.o1234. TensorBoard's events.out.tfevents.* is no log.
_LOG_NAME = re.compile(rf"(?:\.(?:log|out|err|std(?:out|err)|[oe]\d+)|^std(?:out|err)){_ROTATION}$", re.IGNORECASE)
_ENDING = re.compile(rf"{_STREAM}+(?:(?<!\.[oe]){_ROTATION}$)?")
_ROTATED = re.compile(rf"{_STREAM}[.-]\d[\d-]*(?:\.\w+)?$")
_PART = re.compile(
    r"""(?<![a-z])(?:
        worker-[0-9a-f]{16,}[-0-9a-f]*                                        # A worker of Ray.
      | (?:(?:local|global)_?)?(?:rank|node|host|worker)[-_.]?\d+
    )
    """,
    re.VERBOSE,
)
_BARE_RANK = re.compile(r"(?<=/)\d{1,2}(?=/?$)")  # The 5 of 5.log, or of torchrun's 5/stderr.log.
# As Slurm, PBS and NeMo-Run's Slurm and Local executors write it by default, and as people commonly do.
_JOB_ID = re.compile(
    r"slurm[-_.](\d+)|job[-_]?(\d{3,})|/sbatch_[^/]*_(\d+)\.|/log-[^/]*_(\d+)_\d+\.|\.[oe](\d+)$"
    r"|/(?P<task>[^/]+)/nemo_run/((?P=task)-[a-z\d]+)/.*"
)
_WORD = re.compile(r"[^\W\d_]+|\d+")
_EMPTY_WORDS = {"log", "logs", "ranks", "out", "err", "output", "error"}
_MOST_HOST_PATTERNS = 64


@dataclass(frozen=True)
class LogName:
    stem: str  # The path without stream and rotation, which job.out shares with job.err and job.err.1.gz.
    job: tuple[str, ...]  # The words of the stem that name no part of a job.
    has_part: bool
    job_id: str | None
    is_rotated: bool

    @property
    def pattern(self) -> str:
        """The same for slurm-100.out and slurm-101.out."""
        return re.sub(r"\d+", "#", self.stem)


def is_log_name(name: str) -> bool:
    return bool(_LOG_NAME.search(name)) and not name.startswith(".")


def words_of(path: str) -> tuple[str, ...]:
    return tuple(word for word in _WORD.findall(path.lower()) if word not in _EMPTY_WORDS)


class NameReader:
    def __init__(self, hosts: Iterable[str]) -> None:
        """`hosts` are those in the logs' lines. A host that logged nothing has a like name: n1 is like n0."""
        patterns = list(dict.fromkeys(map(_like_hosts, hosts)))[:_MOST_HOST_PATTERNS]
        alternatives = "|".join(sorted(patterns, key=len, reverse=True)) or "(?!)"
        self._hosts = re.compile(rf"(?<![a-z\d])(?:{alternatives})(?![a-z\d])")

    def read(self, path: str) -> LogName:
        path = os.path.abspath(path).lower()
        folder, name = os.path.split(path)
        stem = os.path.join(folder, _ENDING.sub("", name))
        without_parts = _PART.sub("", self._hosts.sub("", _BARE_RANK.sub("", stem)))
        job_ids = [found[found.lastindex or 0] for found in _JOB_ID.finditer(path)]
        return LogName(
            stem=stem,
            job=words_of(without_parts),
            has_part=_last_step(without_parts) != _last_step(stem),
            job_id=job_ids[-1] if job_ids else None,
            is_rotated=bool(_ROTATED.search(name)),
        )


def _last_step(stem: str) -> str:
    return os.path.basename(stem.rstrip("/"))


def _like_hosts(host: str) -> str:
    """A pattern for gpu-12.example.org that also matches gpu-13."""
    short_name = re.escape(host.lower().partition(".")[0])
    return re.sub(r"\d+(?=\D*$)", r"\\d+", short_name)
