"""Which processes run, and whose children they are. Only new processes are read, so it is cheap to keep current."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from nemo_numa._audit.processes import ProcessKey, read_stat


class ProcessIndex:
    """An orphan stays under the parent that it had when it was first seen."""

    def __init__(self) -> None:
        self._entries: set[tuple[str, int]] = set()
        self._keys: dict[int, ProcessKey] = {}
        self._parents: dict[ProcessKey, ProcessKey] = {}
        self._children: defaultdict[ProcessKey, set[ProcessKey]] = defaultdict(set)

    def refresh(self) -> None:
        # A process that reuses a PID gets another inode number, so it shows as a change.
        with os.scandir("/proc") as listing:
            entries = {(entry.name, entry.inode()) for entry in listing}
        changed = {int(name) for name, _ in entries ^ self._entries if name.isdecimal()}
        self._entries = entries

        parent_pids = {}
        for pid in changed:
            stat = read_stat(pid)
            if stat and self._keys.get(pid) == (pid, stat.start_time):
                continue  # The kernel has only renumbered the inode.
            self._forget(pid)
            if stat:
                self._keys[pid] = key = pid, stat.start_time
                parent_pids[key] = stat.parent
        for key, parent_pid in parent_pids.items():
            if (parent := self._keys.get(parent_pid)) and parent[1] <= key[1]:
                self._parents[key] = parent
                self._children[parent].add(key)

    def _forget(self, pid: int) -> None:
        if key := self._keys.pop(pid, None):
            for child in self._children.pop(key, ()):
                del self._parents[child]
            if parent := self._parents.pop(key, None):
                self._children[parent].remove(key)

    def __contains__(self, key: ProcessKey) -> bool:
        return self._keys.get(key[0]) == key

    def key_of(self, pid: int) -> ProcessKey | None:
        return self._keys.get(pid)

    def lineage(self, key: ProcessKey) -> Iterator[ProcessKey]:
        """The process, then its parent, and so on."""
        yield key
        while key in self._parents:
            key = self._parents[key]
            yield key

    def with_descendants(self, keys: Iterable[ProcessKey], without: Container[ProcessKey]) -> set[ProcessKey]:
        """Those of `keys` that still run, and their descendants. The walk doesn't enter a child in `without`."""
        waiting = [key for key in keys if key in self]
        found = set(waiting)
        for member in waiting:
            new = [child for child in self._children.get(member, ()) if child not in found and child not in without]
            found.update(new)
            waiting += new
        return found
