"""A `Tree` over a copy of /sys.

The tree follows links itself, so that no link can lead to the real /sys of the machine that reads the copy.
"""

import errno
import os
import stat
from collections.abc import Callable
from typing import Protocol

from nemo_numa._captures import bounds
from nemo_numa._rank.errors import InputError
from nemo_numa._rank.host.tree import Tree

Steps = tuple[str, ...]  # A path within the copy, such as ("sys", "bus", "pci").
_MOST_LINKS = 40  # As in the kernel.
_SEARCH_WIDTH = 200  # Folders that are searched at each depth for the start of a copy.


class LeavesCopy(Exception):
    """A link leads out of the copy. This is not a NumaError or an OSError, which the sysfs readers may pass over."""

    def __init__(self, place: Steps, target: str) -> None:
        super().__init__(f"{'/'.join(place)[:200]} leads out of the copy or in a circle ({target[:200]})")


class Storage(Protocol):
    """Files by their steps from the top of a directory or archive. No method follows a link."""

    def read(self, steps: Steps) -> bytes: ...

    def names(self, steps: Steps) -> list[str]: ...

    def link(self, steps: Steps) -> str | None: ...


class Directory:
    """A `Storage` for a copy that is a folder on disk."""

    def __init__(self, path: str) -> None:
        self._top = os.path.realpath(path)
        self._given = os.path.abspath(path)
        self._tree = Tree(self._top)
        os.listdir(self._top)  # An unreadable directory is not an empty one.

    def read(self, steps: Steps) -> bytes:
        path = _joined(steps)
        if not stat.S_ISREG(os.lstat(self._top + path).st_mode):
            raise OSError(errno.EINVAL, "not a regular file")  # Opening a device can have effects.
        return self._tree.read_bytes(path)

    def names(self, steps: Steps) -> list[str]:
        return self._tree.names(_joined(steps))

    def link(self, steps: Steps) -> str | None:
        target = self._tree.link(_joined(steps))
        for top in (self._top.rstrip("/"), self._given):
            if target and target.startswith(f"{top}/"):  # An absolute link that stays inside the copy.
                return "../" * (len(steps) - 1) + target[len(top) + 1 :]
        return target


def _joined(steps: Steps) -> str:
    return "/" + "/".join(steps)


class CopiedTree(Tree):
    """`top` is the folder of `storage` that stands for `mount`, such as `/` or `/sys`."""

    def __init__(self, storage: Storage, top: Steps = (), mount: str = "") -> None:
        super().__init__("copy")  # The readers take an empty root for the live machine.
        self._storage = storage
        self._mount = mount
        self._resolved: dict[str, Steps] = {mount: top}
        cpu_sets = bounds.CpuSets()
        self.parse_list, self.parse_mask = cpu_sets.from_list, cpu_sets.from_mask

    def read_bytes(self, path: str) -> bytes:
        return self._storage.read(self._resolve(path))

    def names(self, path: str) -> list[str]:
        try:
            return self._storage.names(self._resolve(path))
        except FileNotFoundError:
            return []

    def link(self, path: str) -> str | None:
        folder, _, name = path.rpartition("/")
        try:
            return self._storage.link((*self._resolve(folder), name))
        except FileNotFoundError:
            return None

    def can_open(self, device: str) -> bool | None:
        """A copy shows only whether the device file existed, and only if the copy includes the file's folder."""
        folder, _, name = device.rpartition("/")
        parent, _, folder_name = folder.rpartition("/")
        return name in self.names(folder) if folder_name in self.names(parent) else None

    def _resolve(self, path: str) -> Steps:
        if path not in self._resolved:
            if not path.startswith(f"{self._mount}/"):
                raise FileNotFoundError(path)
            bounds.check_count(path.count("/"), bounds.NESTING, "folders in one path")
            folder, _, name = path.rpartition("/")
            self._resolved[path] = self._follow(self._resolve(folder), name)
        return self._resolved[path]

    def _follow(self, place: Steps, name: str) -> Steps:
        """Where `name` in the folder `place` leads: a step at a time, with a link's steps taking its place."""
        start, target = (*place, name), name
        pending, links = [name], 0
        while pending:
            step = pending.pop()
            if step == "..":
                if not place:
                    raise LeavesCopy(start, target)
                place = place[:-1]
            elif step in ("", "."):
                continue
            elif found := self._storage.link((*place, step)):
                target, links = found, links + 1
                if target.startswith("/") or links > _MOST_LINKS:
                    raise LeavesCopy(start, target)
                bounds.check_count(len(place) + target.count("/"), bounds.NESTING, "folders in one path")
                pending += reversed(target.split("/"))
            else:
                place = (*place, step)
        return place


def find_copy(
    storage: Storage, copy_at: Callable[[Storage, Steps], CopiedTree | None], depth: int
) -> CopiedTree | None:
    """The shallowest copy that `copy_at` recognises, within `depth` levels of folders. No link is followed."""
    level: list[Steps] = [()]
    for _ in range(depth):
        copies = [copy for top in level if (copy := copy_at(storage, top))]
        if len(copies) > 1:
            raise InputError("several-machines", f"it holds {len(copies)} copies of /sys", "give one of them")
        if copies:
            return copies[0]
        below = ((*top, name) for top in level for name in storage.names(top)[:_SEARCH_WIDTH])
        level = [steps for steps in below if storage.link(steps) is None][:_SEARCH_WIDTH]
    return None
