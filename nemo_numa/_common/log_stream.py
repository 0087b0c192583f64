"""Reading a log of any size as lines of plain text, however it was saved."""

from __future__ import annotations

import codecs
import contextlib
import itertools
import json
import re
import sys
import zlib
from collections.abc import Iterable, Iterator

from nemo_numa._common.inputs import COLOUR_CODE, MIB, display_name, encoding_of, unreadable
from nemo_numa._rank.errors import InputError, Notice

LINE_LIMIT = 16 * MIB

_GZIP = b"\x1f\x8b"
_OTHER_PACKINGS = (b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PK\x03\x04")  # bzip2, xz, zstd and zip.
_CONTROL_BYTES = bytes(set(range(1, 32)) - set(b"\a\b\t\n\f\r\x1b"))
# Where Docker, journald, Cloud Logging, Loki, Splunk and OpenTelemetry put a line's text.
_JSON_MESSAGE = re.compile(r'"(?:log|message|msg|MESSAGE|textPayload|line|text|body|_raw)"\s*:\s*(?=")')
_JSON = json.JSONDecoder(strict=False)


class LogStream:
    """A file, or standard input for `-`. `is_empty` and `damage` are known once it has been read."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.name = display_name(path)
        self.is_empty = True
        self.damage: Notice | None = None

    def lines(self, *words: str) -> Iterator[str]:
        """Every line or, many times faster, those that hold one of `words`. Colour codes are left out."""
        needles = [word.encode() for word in words]
        for block in self._whole_lines():
            for line in _lines_holding(block, needles) if needles else block.split(b"\n"):
                if line:
                    text = line.decode(errors="replace").replace("\xa0", " ")  # As pasted from a web page.
                    yield COLOUR_CODE.sub("", text) if "\x1b" in text else text

    def _whole_lines(self) -> Iterator[bytes]:
        rest, length = b"", 0
        for raw in self._utf8():
            # A progress bar ends its lines with \r alone, and log rotation leaves runs of NUL.
            chunk = raw.replace(b"\r", b"\n").replace(b"\0", b"")
            self.is_empty = self.is_empty and not chunk.strip()
            head, newline, tail = chunk.rpartition(b"\n")
            if newline:
                yield rest + head
                rest, length = tail, len(tail)
            else:
                rest, length = rest + tail, length + len(raw)
            if length > LINE_LIMIT:
                cause = f"{self.name} has a line longer than the limit of {LINE_LIMIT // MIB} MiB"
                raise InputError("line-too-long", cause, "check that it is a log, or drop that line")
        yield rest

    def _utf8(self) -> Iterator[bytes]:
        head, chunks = _peek(self._raw())
        if head.startswith(_GZIP):
            head, chunks = _peek(self._gunzip(chunks))
        if head.startswith((_GZIP, *_OTHER_PACKINGS)):
            cause = f"{self.name} is packed with something other than one layer of gzip"
            raise InputError("binary-file", cause, "unpack it, or pipe it in and give - as the file")
        encoding = encoding_of(head)
        if encoding != "utf-8-sig":
            decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
            return (decoder.decode(chunk).encode() for chunk in chunks)
        if len(head) - len(head.translate(None, _CONTROL_BYTES)) > max(len(head) // 25, 2):
            raise InputError("binary-file", f"{self.name} is not a text file", "check that it is the right file")
        return itertools.chain([next(chunks).removeprefix(codecs.BOM_UTF8)], chunks)

    def _raw(self) -> Iterator[bytes]:
        try:
            if self.path == "-" and sys.stdin is None:
                raise OSError("it is closed")
            with contextlib.nullcontext(sys.stdin.buffer) if self.path == "-" else open(self.path, "rb") as file:
                while chunk := file.read(MIB):
                    yield chunk
        except OSError as error:
            raise unreadable(self.path, error) from None

    def _gunzip(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Unlike `gzip.open`, this hands over all that comes before a cut."""
        member = zlib.decompressobj(wbits=31)
        with contextlib.suppress(zlib.error):
            for packed in chunks:
                while packed := packed.lstrip(b"\0") if member.eof else packed:
                    if member.eof:
                        member = zlib.decompressobj(wbits=31)
                    yield member.decompress(packed, MIB)
                    packed = member.unused_data if member.eof else member.unconsumed_tail
            yield member.flush()
        if not member.eof:
            cause = f"{self.name} is a gzip file that is cut short or damaged, so only its start was read"
            self.damage = Notice("damaged-gzip", cause, "copy it again once it is complete")


def messages(line: str) -> list[str]:
    """The lines inside a log collector's JSON records, or else the line itself."""
    inner: list[str] = []
    end = 0
    with contextlib.suppress(ValueError):
        while '"' in line and (key := _JSON_MESSAGE.search(line, end)):
            text, end = _JSON.raw_decode(line, key.end())
            inner += COLOUR_CODE.sub("", text).splitlines()
    return inner if end else [line]


def empty_log(names: str) -> InputError:
    return InputError("empty-file", f"there is no text in {names}", "check that the command which wrote it worked")


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    first = b""
    for chunk in chunks:
        first += chunk
        if len(first) >= 64:
            break
    return first[:4096], itertools.chain([first], chunks)


def _lines_holding(block: bytes, needles: list[bytes]) -> list[bytes]:
    spans = set()
    for needle in needles:
        end = 0
        while (found := block.find(needle, end)) >= 0:
            end = block.find(b"\n", found)
            end = len(block) if end < 0 else end
            spans.add((block.rfind(b"\n", 0, found) + 1, end))
    return [block[start:end] for start, end in sorted(spans)]
