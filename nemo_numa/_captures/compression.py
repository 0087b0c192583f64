"""Unpacking gzip, bzip2 and xz in memory, up to a limit."""

from __future__ import annotations

import importlib
import io

from nemo_numa._captures import bounds
from nemo_numa._captures.archives import is_tar
from nemo_numa._rank.errors import InputError

# Imported on use, since Python can be built without bz2 or lzma.
_MODULES = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma"}
_UNSUPPORTED = {b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd"}


def unpack(data: bytes) -> bytes:
    """`data` itself if it isn't compressed."""
    for magic, kind in _UNSUPPORTED.items():
        if data.startswith(magic):
            raise InputError("unknown-format", f"it is packed with {kind}", "unpack it, or use gzip, bzip2 or xz")
    module = next((module for magic, module in _MODULES.items() if data.startswith(magic)), None)
    if module is None:
        return data
    try:
        open_packed = importlib.import_module(module).open
        with open_packed(io.BytesIO(data)) as stream:
            head: bytes = stream.read(bounds.TEXT_BYTES + 1)
            if len(head) <= bounds.TEXT_BYTES or not is_tar(head):  # Only a tarball may be larger.
                return head
            # Seeking measures the rest without keeping it.
            bounds.check_size(stream.seek(bounds.FILE_BYTES + 1), bounds.FILE_BYTES, "unpacked, it")
            stream.seek(0)
            return bytes(stream.read())
    except bounds.PastLimit:
        raise
    except ImportError:
        raise InputError("unknown-format", f"this Python has no {module} module", "unpack the file first") from None
    except Exception as error:  # Each of the three modules has errors of its own.
        raise ValueError(f"its compressed data is damaged or cut short ({error})") from None
