"""/proc/PID/numa_maps: the policy of each mapping, and the nodes that its pages are on."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..idsets import parse_list
from ..placement import MemoryPolicy
from .process import Process

# The kernel's spellings, where they differ from those of `bind.kernel`. Two of them hold a space.
_POLICY_NAMES = {
    "default": "none",
    "prefer": "preferred",
    "prefer (many)": "preferred-many",
    "weighted interleave": "weighted-interleave",
}
_POLICY = re.compile(r"[0-9a-f]+ (prefer \(many\)|weighted interleave|[a-z]+)(?:=[a-z|]+)?(?::([\d,-]+))?")
_COUNT = re.compile(r" (N\d{1,5}|anon|kernelpagesize_kB)=(\d{1,19})\b")
_SHARED_MEMORY = re.compile(r" file=(?:/dev/shm/|/dev/zero|/SYSV|/memfd:|/anon_hugepage)")


@dataclass
class Pages:
    """Bytes on each node. Another process may have placed `shared` and `files`."""

    private: Counter[int] = field(default_factory=Counter)
    shared: Counter[int] = field(default_factory=Counter)  # Shared memory, which holds data loaders' batches.
    files: Counter[int] = field(default_factory=Counter)  # Libraries and other mapped files.
    # The part of `shared` that no other process maps. The host memory that a GPU's driver pins is of this kind.
    shared_alone: Counter[int] = field(default_factory=Counter)


def parse_policy(line: str) -> MemoryPolicy | None:
    if not (found := _POLICY.match(line)):
        return None
    try:
        return MemoryPolicy(_POLICY_NAMES.get(found[1], found[1]), parse_list((found[2] or "").strip(",-")))
    except ValueError:
        return None


def parse_pages(lines: Iterable[str]) -> Pages:
    pages = Pages()
    for line in lines:
        counts = {key: int(value) for key, value in _COUNT.findall(line)}
        on_nodes = {int(key[1:]): count for key, count in counts.items() if key.startswith("N")}
        # A file's pages become private when written. Where only some are, the kernel doesn't say which.
        if " file=" not in line or counts.get("anon", 0) >= sum(on_nodes.values()):
            kind = pages.private
        elif _SHARED_MEMORY.search(line):
            kind = pages.shared
        else:
            kind = pages.files
        page_bytes = counts.get("kernelpagesize_kB", 4) * 1024
        for node, count in on_nodes.items():
            kind[node] += count * page_bytes
            if kind is pages.shared and " mapmax=" not in line:
                pages.shared_alone[node] += count * page_bytes
    return pages


def read_pages(process: Process) -> Pages:
    """Raises OSError."""
    with open(process.path("numa_maps"), errors="replace") as maps:
        return parse_pages(maps)


def read_policy(process: Process, thread: int) -> MemoryPolicy | None:
    """The first mapping, the program's code, has no policy of its own, so it shows the thread's. Raises OSError."""
    # Unbuffered, since the kernel walks the pages of every mapping that is read.
    with open(process.path(f"task/{thread}/numa_maps"), "rb", buffering=0) as maps:
        return parse_policy(maps.read(128).decode(errors="replace"))


def own_pages_at(address: int) -> Counter[int]:
    """The bytes on each node of this process's mapping that starts at `address`."""
    with open(Process().path("numa_maps"), errors="replace") as maps:
        return parse_pages(line for line in maps if line.startswith(f"{address:08x} ")).private


def share_on(nodes: Iterable[int], amounts: Counter[int]) -> float | None:
    total = sum(amounts.values())
    return sum(amounts[node] for node in nodes) / total if total else None
