"""Unpacking gzip, bzip2 and xz in memory, up to a limit."""

from __future__ import annotations

import importlib
import io

from nemo_numa._captures import bounds
from nemo_numa._captures.archives import is_tar
from nemo_numa._common.inputs import MIB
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
    unpacked, head = io.BytesIO(), b""
    try:
        with importlib.import_module(module).open(io.BytesIO(data)) as stream:
            while unpacked.tell() <= bounds.FILE_BYTES and (chunk := stream.read(MIB)):
                unpacked.write(chunk)
                head = head or chunk
                if unpacked.tell() > bounds.TEXT_BYTES and not is_tar(head):
                    break  # Only a tarball may be larger, and the caller says so.
    except ImportError:
        raise InputError("unknown-format", f"this Python has no {module} module", "unpack the file first") from None
    except Exception as error:  # Each of the three modules has errors of its own.
        raise ValueError(f"its compressed data is damaged or cut short ({error})") from None
    bounds.check_size(unpacked.tell(), bounds.FILE_BYTES, "unpacked, it")
    return unpacked.getvalue()
