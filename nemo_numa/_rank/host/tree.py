"""Reading small files from a tree that holds `sys` and `proc`. The tree is this machine's, or a copy."""

import os
from collections.abc import Callable
from typing import TypeVar

from ..errors import NumaError, raise_if_from_program
from ..idsets import parse_list, parse_mask

T = TypeVar("T")

_FILE_LIMIT = 1 << 16
_CHECK_SYSFS = "check how /sys is mounted, and the firmware's NUMA tables"


class Tree:
    """Paths are absolute, as seen on the machine. A subclass, as for a tarball, overrides the first four methods."""

    def __init__(self, root: str = "") -> None:
        self.root = root.rstrip("/")
        self.parse_list: Callable[[str], frozenset[int]] = parse_list  # A copy from elsewhere limits these two.
        self.parse_mask: Callable[[str], frozenset[int]] = parse_mask

    def read_bytes(self, path: str) -> bytes:
        descriptor = os.open(self.root + path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            data = b""
            while len(data) < _FILE_LIMIT and (chunk := os.read(descriptor, _FILE_LIMIT)):
                data += chunk
            return data
        finally:
            os.close(descriptor)

    def names(self, path: str) -> list[str]:
        """A directory's entries, sorted; none if it is absent."""
        try:
            return sorted(os.listdir(self.root + path))
        except OSError as error:
            raise_if_from_program(error)
            return []

    def link(self, path: str) -> str | None:
        """A symbolic link's text."""
        try:
            return os.readlink(self.root + path)
        except OSError as error:
            raise_if_from_program(error)
            return None

    def can_open(self, device: str) -> bool | None:
        """Whether a device file opens for reading and writing. A copy without `/dev` can't tell."""
        if not os.path.isdir(self.root + "/dev"):
            return None
        try:
            # Only a real open meets the device cgroup.
            os.close(os.open(self.root + device, os.O_RDWR | os.O_NONBLOCK))
        except OSError as error:
            raise_if_from_program(error)
            return False
        return True

    def value(self, path: str, parse: Callable[[str], T]) -> T | None:
        """The parsed file, or None if it is absent. One that is unreadable or garbled is an error."""
        try:
            return parse(self.read_bytes(path).decode(errors="replace").strip("\0 \t\r\n"))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise_if_from_program(error)
            raise NumaError("bad-sysfs", f"{path} cannot be read ({error.strerror})", _CHECK_SYSFS) from error
        except ValueError as error:
            raise NumaError("bad-sysfs", f"{path} is garbled ({error})", _CHECK_SYSFS) from error

    def optional(self, path: str, parse: Callable[[str], T]) -> T | None:
        """The parsed file, or None if anything is wrong with it."""
        try:
            return self.value(path, parse)
        except NumaError:
            return None

    def cpus(self, list_path: str, mask_path: str) -> frozenset[int] | None:
        """A CPU set from its list file or, on old kernels, its mask file."""
        cpus = self.value(list_path, self.parse_list)
        return self.value(mask_path, self.parse_mask) if cpus is None else cpus

    def numbered(self, path: str, prefix: str) -> list[int]:
        """The N of each entry named `<prefix>N`."""
        suffixes = (name[len(prefix) :] for name in self.names(path) if name.startswith(prefix))
        return sorted(int(suffix) for suffix in suffixes if suffix.isdecimal() and len(suffix) < 6)
