"""Reading the files that users bring, however they were saved."""

from __future__ import annotations

import codecs
import re
import sys

from nemo_numa._rank.errors import InputError

MIB = 1 << 20
COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

# UTF-32's marks come first because the little-endian one starts like UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def display_name(path: str) -> str:
    return "standard input" if path == "-" else path


def unreadable(path: str, error: OSError) -> InputError:
    cause = f"cannot read {display_name(path)}: {error.strerror or error}"
    return InputError("unreadable-file", cause, "check the path and its permissions")


def read_bytes(path: str, limit: int) -> bytes:
    """The whole file, or standard input for `-`. Reads at most one byte past `limit`."""
    try:
        if path == "-":
            data = sys.stdin.buffer.read(limit + 1)
        else:
            with open(path, "rb") as file:
                data = file.read(limit + 1)
    except OSError as error:
        raise unreadable(path, error) from None
    if len(data) > limit:
        cause = f"{display_name(path)} is larger than the limit of {limit // MIB} MiB"
        raise InputError("file-too-large", cause, "check that it is the right file")
    return data


def encoding_of(head: bytes) -> str:
    """The encoding of a text that starts with `head`."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    sample = head[:64]
    if len(sample) >= 4:
        if not any(sample[1::2]) and all(sample[::2]):
            return "utf-16-le"
        if not any(sample[::2]) and all(sample[1::2]):
            return "utf-16-be"
    return "utf-8-sig"


def decode_text(data: bytes, path: str) -> str:
    """Text with `\\n` line ends, from UTF-8, UTF-16, UTF-32 or Windows-1252. Empty and binary files are errors."""
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252" if encoding == "utf-8-sig" else encoding, errors="replace")
    if "\0" in text:
        raise InputError("binary-file", f"{display_name(path)} is not a text file", "check that it is the right file")
    if not text.strip():
        raise InputError("empty-file", f"{display_name(path)} is empty", "check that the command which wrote it worked")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str, limit: int) -> str:
    return decode_text(read_bytes(path, limit), path)
