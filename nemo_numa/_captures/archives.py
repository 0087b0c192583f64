"""Reads tarballs, and the text archives (ttar) of Prometheus projects, in memory. Nothing is extracted."""

import errno
import io
import posixpath
import re
import tarfile

from nemo_numa._captures import bounds
from nemo_numa._captures.copied_tree import LeavesCopy, Steps

_MEMBER_BYTES = 1 << 16  # No sysfs file that a reader needs is longer.
_TTAR_START = re.compile(rb"# Archive created by ttar|(Directory|Path): .*\r?\n(Mode|Lines|SymlinkTo): ")


class Archive:
    """A `Storage` that is filled one entry at a time."""

    def __init__(self) -> None:
        self.link_out: LeavesCopy | None = None  # The first link that leads out of the archive, if any.
        self._files: dict[Steps, bytes] = {}
        self._links: dict[Steps, str] = {}
        self._folders: dict[Steps, set[str]] = {(): set()}

    def read(self, steps: Steps) -> bytes:
        if steps in self._folders:
            raise OSError(errno.EISDIR, "not a regular file")
        if steps not in self._files:
            raise FileNotFoundError
        return self._files[steps]

    def names(self, steps: Steps) -> list[str]:
        return sorted(self._folders.get(steps, ()))

    def link(self, steps: Steps) -> str | None:
        return self._links.get(steps)

    def add_entry(self, name: str) -> Steps:
        steps = _steps(name)
        for depth in reversed(range(len(steps))):
            known = steps[:depth] in self._folders
            self._folders.setdefault(steps[:depth], set()).add(steps[depth])
            if known:
                break
        bounds.check_count(len(self._folders), bounds.ITEMS, "folders")
        return steps

    def add_file(self, name: str, content: bytes) -> None:
        self._files[self.add_entry(name)] = content

    def add_link(self, name: str, target: str) -> None:
        steps = self.add_entry(name)
        reached = posixpath.normpath(posixpath.join(*steps[:-1], target))
        # Links under proc and dev point anywhere by nature. They are refused only if a reader follows one.
        leads_out = reached.partition("/")[0] in ("", "..")
        if leads_out and not {"proc", "dev"}.intersection(steps[:-1]):
            self.link_out = self.link_out or LeavesCopy(steps, target)
        self._links[steps] = target

    def add_hard_link(self, name: str, original: str) -> None:
        steps = _steps(original)
        if steps in self._links:
            self.add_link(name, self._links[steps])
        elif steps in self._files:
            self.add_file(name, self._files[steps])
        else:
            raise LeavesCopy(_steps(name), original)


def _steps(name: str) -> Steps:
    bounds.check_count(name.count("/"), bounds.NESTING, "folders in one path")
    steps = tuple(step for step in name.split("/") if step not in ("", "."))
    if ".." in steps:
        raise LeavesCopy(steps, "..")
    return steps


def is_tar(data: bytes) -> bool:
    return data[257:263] in (b"ustar\0", b"ustar ") and b"\0" in data[:257]


def read_tar(data: bytes) -> Archive:
    # The headers are counted first, because tarfile takes seconds to read 100,000 of them.
    headers = sum(data.startswith(b"ustar", start) for start in range(257, len(data), tarfile.BLOCKSIZE))
    bounds.check_count(headers, bounds.ITEMS, "tar headers")
    try:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as tar:
            members = tar.getmembers()
            end = data[tar.offset : tar.offset + tarfile.BLOCKSIZE]
    except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
        raise ValueError(f"the tarball is damaged or cut short ({error})") from None
    if end != bytes(tarfile.BLOCKSIZE):  # tarfile takes a bad header for the end.
        raise ValueError("the tarball is damaged or cut short (it has no end marker)")
    archive = Archive()
    for member in members:
        if member.issym():
            archive.add_link(member.name, member.linkname)
        elif member.islnk():
            archive.add_hard_link(member.name, member.linkname)
        elif member.isreg() and not member.issparse():
            start = member.offset_data
            archive.add_file(member.name, data[start : start + min(member.size, _MEMBER_BYTES)])
        else:
            archive.add_entry(member.name)
    return archive


def is_ttar(data: bytes) -> bool:
    return bool(_TTAR_START.match(data))


def read_ttar(data: bytes) -> Archive:
    bounds.check_count(data.count(b"\n"), bounds.ITEMS * 4, "lines")  # An entry has at least four lines.
    archive = Archive()
    lines = iter(data.replace(b"\r\n", b"\n").split(b"\n"))
    path = ""
    for line in lines:
        key, _, value = line.decode(errors="replace").partition(": ")
        if key in ("Directory", "Path"):
            archive.add_entry(path := value)
        elif key == "SymlinkTo":
            archive.add_link(path, value)
        elif key == "Lines":
            content = [text for _, text in zip(range(int(value)), lines, strict=False)]
            if not next(lines, b"").startswith(b"Mode: "):
                raise ValueError(f"the archive is damaged or cut short in {path[:200]}")
            archive.add_file(path, b"\n".join(content).removesuffix(b"EOF").replace(b"NULLBYTE", b"\0"))
    return archive
