"""A running process, from /proc/PID. It may end, or be closed to us, between any two reads."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator

from ..errors import raise_if_from_program
from .tree import Tree

# A process can make its own files gigabytes long, and must not exhaust the memory of a monitor that reads them.
_LONGEST_FILE = 16 << 20
LONGEST_LIST = 2 << 20  # Of arguments or variables. This is Linux's usual ARG_MAX.


class Process:
    def __init__(self, pid: int | str = "self", root: str = "") -> None:
        self.pid = os.getpid() if pid == "self" else int(pid)
        self._root = root
        self._folder = f"{root}/proc/{pid}"

    def path(self, name: str) -> str:
        return f"{self._folder}/{name}"

    def read(self, name: str, most_bytes: int = _LONGEST_FILE) -> str | None:
        """One of the process's files. None if the file is gone or may not be read."""
        try:
            # `open` takes twice the system calls, and the monitor reads thousands of these files at a time.
            descriptor = os.open(self.path(name), os.O_RDONLY)
            try:
                data = bytearray()
                while len(data) < most_bytes and (piece := os.read(descriptor, 16384)):
                    data += piece
                return os.fsdecode(bytes(data))
            finally:
                os.close(descriptor)
        except OSError as error:
            raise_if_from_program(error)
            return None

    def names(self, folder: str) -> list[str]:
        return Tree().names(self.path(folder))

    def command(self) -> list[str]:
        """The command line. Empty for a zombie and for a kernel thread."""
        text = self.read("cmdline", LONGEST_LIST)
        return text.removesuffix("\0").split("\0") if text else []

    def environment(self) -> dict[str, str] | None:
        """The variables as they were when the process started its program. None if they may not be read."""
        text = self.read("environ", LONGEST_LIST)
        if text is None:
            return None
        environment = {}
        for entry in text.split("\0"):
            name, equals, value = entry.partition("=")
            if name and equals:
                environment[name] = value
        return environment

    def status(self, field: str) -> str:
        """The value of a field in /proc/PID/status. Empty if there is no such field."""
        return f"\n{self.read('status')}".partition(f"\n{field}:")[2].partition("\n")[0].strip()

    def cpus(self) -> frozenset[int]:
        try:
            return frozenset(os.sched_getaffinity(self.pid))
        except OSError as error:
            raise_if_from_program(error)
            return frozenset()

    def threads(self) -> list[int]:
        return sorted(map(int, self.names("task")))

    def children(self) -> list[Process]:
        children = []
        for thread in self.threads():
            for pid in (self.read(f"task/{thread}/children") or "").split():
                children.append(Process(pid, self._root))
        return children

    def descendants(self, leave_out: Callable[[Process], object]) -> Iterator[Process]:
        """The children, their children and so on. A process that is left out takes its own descendants along."""
        for child in self.children():
            if not leave_out(child):
                yield child
                yield from child.descendants(leave_out)

    def ancestors(self) -> Iterator[Process]:
        """The parent, then the grandparent, and so on."""
        process = self
        while (parent := process.status("PPid")) not in ("", "0"):
            process = Process(parent, self._root)
            yield process
