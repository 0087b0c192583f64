"""Reads a log of any size as lines of plain text, however the log was saved."""

import codecs
import contextlib
import json
import re
from collections.abc import Iterator

from nemo_numa._files import inputs
from nemo_numa._files.inputs import MIB, DamagedPacking
from nemo_numa._files.pasted import uncoloured
from nemo_numa._rank.errors import InputError, Notice

LINE_LIMIT = 16 * MIB

_PROGRAM_START = b"\x7fELF"  # A compiled program, such as a.out. Its start can be too full of NULs to look binary.
_ARCHIVE_STARTS = (b"PK\x03\x04", b"\x1f\x8b")  # zip, and gzip inside gzip. Both may hold plain text.
_CONTROL_CHARACTER = re.compile(r"[\x01-\x06\x0b\x0e-\x1a\x1c-\x1f]")
_ROTATION_HOLE = re.compile(rb"\A\0{4,}")  # A log that is truncated while in use starts with NULs.
# Where Docker, journald, Cloud Logging, Loki, Splunk and OpenTelemetry put a line's text.
_JSON_MESSAGE = re.compile(r'"(?:log|message|msg|MESSAGE|textPayload|line|text|body|_raw)"\s*:\s*(?=")')
_JSON = json.JSONDecoder(strict=False)


class LogStream:
    """A file, or standard input for `-`. `is_empty`, `is_program` and `damage` are known once it is read."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.name = inputs.display_name(path)
        self.is_empty = True
        self.is_program = False
        self.damage: Notice | None = None

    def lines(self, *words: str) -> Iterator[str]:
        """Every line, or only the lines that hold one of `words`, which is many times faster.

        Colour codes are left out. Prefixes stay, since they name the pod, and a user's pattern may ask for them.
        """
        for block in self._blocks_of_whole_lines():
            lines = _lines_holding(block, words) if words else block.split("\n")
            yield from map(plain_line, filter(None, lines))

    def refuse_if_damaged_or_empty(self) -> None:
        if self.damage:
            raise InputError(*self.damage.args)
        if self.is_empty:
            raise empty_log(self.name)

    def _blocks_of_whole_lines(self) -> Iterator[str]:
        unfinished = ""
        length = 0  # The unfinished line's length counts NULs, so that /dev/zero is refused too.
        for block in self._text_blocks():
            text = block.replace("\r", "\n").replace("\0", "")  # A progress bar ends its lines with \r alone.
            if text and not text.isspace():
                self.is_empty = False
            finished, newline, tail = text.rpartition("\n")
            if newline:
                yield unfinished + finished
                unfinished = tail
                length = len(tail)
            else:
                unfinished += tail
                length += len(block)
            if length > LINE_LIMIT:
                cause = f"{self.name} has a line longer than the limit of {LINE_LIMIT // MIB} MiB"
                raise InputError("line-too-long", cause, "check that it is a log, or drop that line")
        yield unfinished

    def _text_blocks(self) -> Iterator[str]:
        blocks = inputs.read_blocks(self.path)
        try:
            first = next(blocks, b"")
            # Ranks that write at once cut each other's characters, so charset_normalizer would take UTF-8 for Latin-1.
            encoding = json.detect_encoding(_ROTATION_HOLE.sub(b"", first))
            decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
            text = decoder.decode(first)
            self.is_program = first.startswith(_PROGRAM_START)
            if self.is_program or first.startswith(_ARCHIVE_STARTS) or _is_binary(text[:4096]):
                raise inputs.not_text(self.name)
            yield text
            yield from map(decoder.decode, blocks)
        except DamagedPacking as error:
            self.damage = Notice("damaged-gzip", f"{self.name}: {error}, so only its start was read", error.remedy)


def plain_line(line: str) -> str:
    return uncoloured(line).replace("\xa0", " ")  # Web pages give no-break spaces.


def messages(line: str) -> list[str]:
    """The lines inside a log collector's JSON records, or else the line itself."""
    inner: list[str] = []
    end = 0
    with contextlib.suppress(ValueError):
        while '"' in line and (key := _JSON_MESSAGE.search(line, end)):
            text, end = _JSON.raw_decode(line, key.end())
            inner += uncoloured(text).splitlines()
    return inner if end else [line]


def empty_log(names: str) -> InputError:
    return InputError("empty-file", f"there is no text in {names}", "check that the command which wrote it worked")


def _is_binary(start: str) -> bool:
    """One in ten random bytes is a control character, and a log has next to none."""
    return len(_CONTROL_CHARACTER.findall(start)) > max(len(start) // 25, 2)


def _lines_holding(block: str, words: tuple[str, ...]) -> list[str]:
    spans = set()
    for word in words:
        end = 0
        while (found := block.find(word, end)) >= 0:
            start = block.rfind("\n", 0, found) + 1
            end = block.find("\n", found)
            if end < 0:
                end = len(block)
            spans.add((start, end))
    return [block[start:end] for start, end in sorted(spans)]
