"""Which processes run, whose children they are, and their threads, as of the last refresh."""

import os
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from nemo_numa._commands.audit.processes import ProcessKey, read_stat
from nemo_numa._rank.host.process import Process


class ProcessIndex:
    """An orphan stays under the parent that it had when it was first seen."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._keys: dict[int, ProcessKey] = {}
        self._parents: dict[ProcessKey, ProcessKey] = {}
        self._children: defaultdict[ProcessKey, set[ProcessKey]] = defaultdict(set)
        self._threads: dict[ProcessKey, list[int]] = {}

    def refresh(self, gpu_pids: Iterable[int] = ()) -> None:
        """Read the new processes. Also read `gpu_pids` and the processes in use again, since a PID may be reused."""
        names = set(os.listdir("/proc"))
        changed = {int(name) for name in names ^ self._names if name.isdecimal()}
        changed.update(gpu_pids, (pid for pid, _ in self._threads))
        self._names = names
        self._threads.clear()

        parent_pids = {}
        for pid in changed:
            stat = read_stat(pid)
            if stat and self._keys.get(pid) == (pid, stat.start_time):
                continue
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

    def threads_of(self, keys: Iterable[ProcessKey]) -> dict[int, ProcessKey]:
        """The process of each thread, by the thread's id."""
        found = {}
        for key in keys:
            if key not in self._threads:
                self._threads[key] = Process(key[0]).threads()
            found.update(dict.fromkeys(self._threads[key], key))
        return found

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
