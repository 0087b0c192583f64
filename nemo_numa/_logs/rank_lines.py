"""Parses the lines that ranks log when they bind: ours (see `_rank.bind.log`) and Megatron-Bridge's."""

import functools
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from nemo_numa._logs.log_stream import messages
from nemo_numa._rank.bind.log import TAG
from nemo_numa._rank.idsets import parse_id, parse_list
from nemo_numa._rank.pci import normalize_address

_BRIDGE_TAG = "[numactl_local]"
# The words to search a log for. They lack the brackets, since `grep --color` puts colour codes inside those.
TAG_WORDS = (TAG.strip("[]"), _BRIDGE_TAG.strip("[]"))
RANK_LIMIT = 1 << 31

_TAGS = re.compile(f"({re.escape(TAG)}|{re.escape(_BRIDGE_TAG)})")
_LONGEST_LINE = 4096
_PAIR = re.compile(r"(?<!\S)([a-z_]+)=([^\s\"']*)")
_PROBLEM = re.compile(r"(error|warning):\s(.*?)\bcode=([\w-]+)(.*)")
_STATUS = re.compile(r"(?:bound|partial|unbound|following)(?![a-z])")
_GPU_FROM = re.compile(r"stated|used|selected|environment")
_RAY_SUFFIX = re.compile(r" \[repeated \d+x across cluster\].*")
_MEMORY = re.compile(r"[a-z-]+:[\d,-]*\d|none|local|first-touch")
_ROOM = re.compile(r"\d{1,9}(?:\.\d+)?GiB")
_DIGITS = re.compile(r"\d{1,7}")
_KUBECTL_POD = re.compile(r"\[pod/([^/\]\s]{1,253})/")
# A job script that a launcher prints, or that `set -x` traces, holds the tags too.
_SCRIPT_TEXT = re.compile(r"\b(?:echo|printf)\s+(?:-\w+\s+)?\\?[\"']$")


@dataclass(frozen=True, slots=True)
class Who:
    """The process that wrote a line. `node` is the Kubernetes node of a pod, not a NUMA node."""

    host: str | None
    node: str | None
    rank: int | None
    local_rank: int | None


@dataclass(frozen=True, slots=True)
class RankLine:
    """Megatron-Bridge logs what it is about to try, so its status is `unconfirmed` and most fields are None."""

    who: Who
    gpu_pci: str | None
    numa: int | None
    status: str
    cpus: str | None = None
    cpu_count: int = 0
    memory: str | None = None
    nics: tuple[str, ...] | None = None
    exported: str | None = None
    world: int | None = None
    restart: int = 0
    room: str | None = None  # Only under a strict bind.
    gpus: str | None = None  # Only where there are several.
    pid: int | None = None  # Only where no launcher numbered the process.
    gpu_from: str | None = None  # Absent where the line has no GPU, and before release 1.2.0.
    spans_nodes: bool = False  # Whether its GPUs are on several NUMA nodes.

    @property
    def is_bound(self) -> bool:
        return self.status in ("bound", "partial")


@dataclass(frozen=True, slots=True)
class ConfirmedLine:
    """A rank has started to work on the GPU that its earlier line had only guessed."""

    who: Who
    gpu_pci: str
    memory: str | None  # The rank's policy from now on. While its GPU was in doubt, it may have had memory=host.


@dataclass(frozen=True, slots=True)
class ProblemLine:
    who: Who
    level: str  # error or warning.
    code: str
    message: str


@dataclass(frozen=True, slots=True)
class DamagedLine:
    text: str


Record = RankLine | ConfirmedLine | ProblemLine | DamagedLine


@functools.lru_cache(maxsize=1024)
def _cpu_count(cpus: str) -> int:
    return len(parse_list(cpus))


def records_in(line: str) -> Iterator[Record]:
    """The records in one line of a log. Usually there is none or one.

    Whatever comes before a tag is a launcher's or collector's prefix, or another process's unfinished line.
    """
    if not any(word in line for word in TAG_WORDS):
        return
    inner = [message for message in messages(line) if _TAGS.search(message)]
    for message in inner or [line]:
        parts = _TAGS.split(message)  # Text, tag, text, tag, text: several lines may have run together.
        for before, tag, after in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
            # An unknown kind of JSON record still ends its text with an escaped newline.
            text = after[:_LONGEST_LINE].partition('\\n"')[0].strip()
            text = _RAY_SUFFIX.sub("", text)
            if _SCRIPT_TEXT.search(before[-32:]):
                continue
            try:
                record = _parse_ours(text) if tag == TAG else _parse_bridge(text, parts[0])
            except (KeyError, ValueError):
                record = DamagedLine(f"{tag} {text}"[:200])
            if record:
                yield record


def _parse_ours(text: str) -> Record | None:
    """Raises KeyError or ValueError for a damaged line, and returns None for other text that follows our tag."""
    if problem := _PROBLEM.match(text):
        level, who, code, message = problem.groups()
        return ProblemLine(_who(_fields(who)), level, code, message.strip())
    if text.startswith("confirmed:"):
        confirmed = _fields(text)
        memory = _leading(_MEMORY, confirmed.get("memory"))
        return ConfirmedLine(_who(confirmed), normalize_address(confirmed["gpu_pci"]), memory)
    if text.startswith("error"):
        return ProblemLine(Who(None, None, None, None), "error", "unknown", text.removeprefix("error:").strip())
    if text and not _PAIR.match(text):
        return None
    fields = _fields(text)
    status = _STATUS.match(fields["status"])
    if not status:
        raise ValueError
    cpus = "" if fields["cpus"] == "none" else sys.intern(fields["cpus"])
    nics = [] if fields["nics"] == "none" else fields["nics"].split(",")
    # Thousands of ranks give the same few values, which interning keeps once.
    return RankLine(
        *_who_gpu_and_node(fields),
        status=sys.intern(status[0]),
        cpus=cpus,
        cpu_count=_cpu_count(cpus),  # Raises if the list is garbled.
        memory=sys.intern(fields["memory"]),
        nics=tuple(map(sys.intern, nics)),
        exported=sys.intern(fields.get("exported", "none")),
        world=_number(fields.get("world")),
        restart=_number(fields.get("restart")) or 0,
        room=_leading(_ROOM, fields.get("room")),
        gpus=fields.get("gpus"),
        pid=_number(_leading(_DIGITS, fields.get("pid"))),
        gpu_from=_leading(_GPU_FROM, fields.get("gpu_from")),
        spans_nodes=any(separator in fields.get("numa_nodes", "") for separator in ",-"),
    )


def _leading(form: re.Pattern[str], value: str | None) -> str | None:
    """The start of `value` that has this form. Another process's output may have run into a line's last value."""
    found = form.match(value or "")
    return sys.intern(found[0]) if found else None


def _parse_bridge(text: str, prefix: str) -> Record:
    fields = _fields(text)
    if not text or _PAIR.match(text):
        return RankLine(*_who_gpu_and_node(fields), "unconfirmed")
    pod = _KUBECTL_POD.search(prefix)  # Megatron-Bridge's errors name no host.
    who = Who(pod[1] if pod else None, None, None, _number(fields.get("local_rank")))
    return ProblemLine(who, "error", "numactl-local", text)


def _fields(text: str) -> dict[str, str]:
    pairs = _PAIR.findall(text)
    fields = dict(pairs)
    if len(fields) < len(pairs):  # Two lines have run into each other.
        raise ValueError
    return fields


def _who_gpu_and_node(fields: dict[str, str]) -> tuple[Who, str | None, int | None]:
    if not {"host", "rank", "local_rank"} <= fields.keys():
        raise ValueError
    address = None if fields["gpu_pci"] == "none" else sys.intern(normalize_address(fields["gpu_pci"]))
    return _who(fields), address, _number(fields["numa"])


def _who(fields: dict[str, str]) -> Who:
    host = sys.intern(fields.get("host", "")) or None
    node = sys.intern(fields.get("node", "")) or None
    return Who(host, node, _number(fields.get("rank")), _number(fields.get("local_rank")))


def _number(text: str | None) -> int | None:
    return None if text in (None, "none", "unknown") else parse_id(str(text), RANK_LIMIT)
