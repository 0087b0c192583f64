"""Opens the files that users bring: a path or standard input, compressed or not."""

import contextlib
import functools
import gzip
import io
import sys
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import charset_normalizer

from nemo_numa._files.pasted import clean_paste
from nemo_numa._rank.errors import InputError

MIB = 1 << 20
_WRONG_FILE = "check that it is the right file"

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]


class DamagedPacking(Exception):
    """What is wrong with a file's compression. Each reader adds the file's name, and its own code."""

    remedy = "copy it again once it is complete"


def display_name(path: str) -> str:
    return "standard input" if path == "-" else path


def unreadable(path: str, error: OSError) -> InputError:
    cause = f"cannot read {display_name(path)}: {error.strerror or error}"
    return InputError("unreadable-file", cause, "check the path and its permissions")


def not_text(name: str) -> InputError:
    return InputError("binary-file", f"{name} is not a text file", f"{_WRONG_FILE}, and unpack it if it is an archive")


def read_text(path: str, limit: int) -> str:
    """A whole document as clean text. `limit` counts unpacked bytes."""
    name = display_name(path)
    try:
        data = join_blocks(read_blocks(path), limit, name)
    except DamagedPacking as error:
        raise InputError("damaged-gzip", f"{name}: {error}", error.remedy) from None
    return decode_text(data, name)


def decode_text(data: bytes, name: str) -> str:
    """Text with `\\n` line ends, and without what pasting added. Empty and binary files are errors."""
    uncoloured = data.replace(b"\x1b", b" ")  # The library takes escape characters for signs of a binary file.
    match = charset_normalizer.from_bytes(uncoloured, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if match is None or "\0" in (text := data.decode(match.encoding)):
        raise not_text(name)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not text or text.isspace():
        raise InputError("empty-file", f"{name} is empty", "check that the command which wrote it worked")
    return clean_paste(text)


def join_blocks(blocks: Iterable[bytes], limit: int, name: str, remedy: str = _WRONG_FILE) -> bytes:
    """The blocks as one. Reading stops with an error as soon as the result is longer than `limit`."""
    joined = io.BytesIO()
    for block in blocks:
        joined.write(block)
        if joined.tell() > limit:
            raise InputError("file-too-large", f"{name} is larger than the limit of {limit // MIB} MiB", remedy)
    return joined.getvalue()


def read_blocks(path: str) -> Iterator[bytes]:
    """The unpacked content of a file, or of standard input for `-`. Each block but the last has at least 1 MiB."""
    try:
        import xopen  # Imported late, to spare the commands that read no file.
    except ImportError as error:
        cause = f"cannot read files, because xopen can't be imported ({error})"
        raise InputError("missing-extra", cause, "use a Python that was built with bz2 and lzma") from None

    try:
        with _open(path) as file:
            stream = xopen.xopen(file, "rb", threads=0)
            if stream is file:
                yield from iter(functools.partial(file.read, MIB), b"")
            elif isinstance(stream, gzip.GzipFile):  # xopen's own reader of gzip loses the last lines before a cut.
                yield from _unpacked_blocks(gzip.GzipFile(fileobj=file))
            else:
                yield from _unpacked_blocks(stream)
    except OSError as error:
        raise unreadable(path, error) from None


def _open(path: str) -> contextlib.AbstractContextManager[BinaryIO]:
    if path != "-":
        file = io.FileIO(path)
        file.name = ""  # Or xopen would go by the suffix, and a browser unpacks job.log.gz without renaming it.
        return io.BufferedReader(file)
    if sys.stdin is None:
        raise InputError("unreadable-file", "cannot read standard input: it is closed", "pipe a file in, or name one")
    return contextlib.nullcontext(sys.stdin.buffer)


def _unpacked_blocks(stream: Any) -> Iterator[bytes]:
    """Yields the data before any damage, and only then raises, since the start of a log is worth having."""
    block = b""
    try:
        while piece := stream.read1(MIB):  # read() would drop what it has gathered when it meets a cut.
            block += piece
            if len(block) >= MIB:
                yield block
                block = b""
    except Exception as error:  # Each format has errors of its own.
        yield block
        raise DamagedPacking(f"its compressed data is damaged or cut short ({error})") from None
    yield block
