"""The whole number that a metric's pattern points at.

A pattern's group often covers only part of a number. In `tps: 6,785` the pattern `tps: ([\\d.]+)` captures 6. Runs at
6,999 and 7,006 would then read as 6 and 7, and a gain of 0.1% would be reported as 17%. So the group only says where
the number is, and the number is read from the line. A number that could be read in two ways is refused.
"""

import re
from dataclasses import dataclass
from decimal import Decimal

_MARKS = ",_'\u2019\u2009\u202f"  # What programs put between thousands. The last two are thin spaces.
_PLAIN = re.compile(r"(?:\d+(?:\.\d*)?|(?<![.\w])\.\d+)(?:[eE][-+]?\d{1,3})?")
# Digits with whatever joins them. This may be one number (6,785.5) or several (12.5,3.2).
_JOINED = re.compile(rf"(?:\d+(?:[{_MARKS}.]\d+)*|(?<![.\w])\.\d+)(?:\.?[eE][-+]?\d{{1,3}})?")
_WITH_THOUSANDS = re.compile(rf"[1-9]\d{{0,2}}(?:[{_MARKS} ]\d{{2,3}})*[{_MARKS} ]\d{{3}}(?:\.\d+)?")
_WITH_DECIMAL_COMMA = re.compile(r"\d+(?:\.\d{3})*,\d+(?:[eE][-+]?\d+)?")
# These are 1:05, 1m30s and 6 785. Each may be one quantity, or two that stand side by side.
_IN_PARTS = re.compile(r"\d+(?::\d\d)+(?!\d)|\d+[hm] ?[\d.]+[ms]\b|(?<![\w.,/-])[1-9]\d{0,2}(?: \d{3})+(?!\d)")
_MINUS = re.compile(r"(?<![\w-])-\Z")
_MULTIPLIER = re.compile(r"[kKMG](?![A-Za-z])")
_FACTORS = {"k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9}
_UNIT = re.compile(r" ?(it/s|s/it|[nuµm]?s|secs?|seconds?|min|[kKMGT]i?B)(?![A-Za-z])")
# A comma just before the group, or one after it that leads to another number, shows that the line is a CSV row.
_COMMA_BESIDE_GROUP = re.compile(r",\((?!\?[:=!<])|\),(?:\\d|\[)")
# Most numbers have nothing beside them that could belong to them, and need none of the checks.
_STANDS_ALONE = re.compile(r"(?<=[a-z)][:=] )(\d{1,15})(?:\.(\d{1,15}))?(?=,? (?!\d)|,?\Z)")
_SURROUNDINGS = 40  # Characters on each side of the group.


@dataclass
class UnclearNumber(Exception):
    text: str  # What the log has.
    problem: str  # This completes the sentence "The text ...".
    remedy: str


@dataclass(frozen=True)
class Number:
    value: float
    last_digit: float  # What the last printed digit is worth: 0.01 in 12.75, and 100 in 6.8k.
    unit: str  # The unit of time or size after the number, if there is one.
    end: int  # Where the number ends in its line.


def number_at(match: re.Match[str]) -> Number:
    """Read the number that the match's one group lies in."""
    line = match.string
    alone = _STANDS_ALONE.match(line, match.start(1))
    if alone and alone.span() == match.span(1):
        return Number(float(alone[0]), 10.0 ** -len(alone[2] or ""), _unit_at(line, alone.end()), alone.end())
    start, end = _whole_number_span(match)
    text = line[start:end]
    if _WITH_THOUSANDS.fullmatch(text):
        text = re.sub(f"[{_MARKS} ]", "", text)
    if not _PLAIN.fullmatch(text) or _has_minus_sign(match, start):
        raise not_positive(line[min(start, match.start(1)) : end])
    _refuse_part_of_a_quantity(match, start, end)
    factor = _factor(match, end)
    number = Decimal(text)
    last_digit = Decimal(1).scaleb(int(number.as_tuple().exponent))
    return Number(float(number * factor), float(last_digit * factor), _unit_at(line, end), end)


def _unit_at(line: str, place: int) -> str:
    unit = _UNIT.match(line, place)
    return unit[1] if unit else ""


def not_positive(text: str) -> UnclearNumber:
    remedy = "make the group in --metric match only a number, with a point for decimals"
    return UnclearNumber(text, "is no positive number", remedy)


def _whole_number_span(match: re.Match[str]) -> tuple[int, int]:
    captured = match[1] or ""
    # `[\d.,]+` also takes the punctuation after a number.
    digits = captured.strip().rstrip(".,kKMG").lstrip(",+")
    if not digits or len(digits) > _SURROUNDINGS:
        raise not_positive(captured)
    start = match.start(1) + captured.index(digits)
    end = start + len(digits)
    if " " in digits and _WITH_THOUSANDS.fullmatch(digits):
        return start, end
    if not _COMMA_BESIDE_GROUP.search(match.re.pattern):
        joined = _covering(_JOINED, match.string, start, end)
        if joined and _WITH_THOUSANDS.fullmatch(joined[0]):
            return joined.span()
        if joined and _WITH_DECIMAL_COMMA.fullmatch(joined[0]):
            remedy = "log with a point for decimals (LC_NUMERIC=C), or put the neighbouring column in --metric too"
            raise UnclearNumber(joined[0], "may be one number with a decimal comma, or two numbers", remedy)
    plain = _covering(_PLAIN, match.string, start, end)
    if plain is None or re.match(r"\.\d", match.string[plain.end() : plain.end() + 2]):
        raise not_positive(captured)
    if re.search(r"\d\.\Z", match.string[max(plain.start() - 2, 0) : plain.start()]):  # As in the version 2.4.1.
        raise not_positive(captured)
    return plain.span()


def _covering(pattern: re.Pattern[str], line: str, start: int, end: int) -> re.Match[str] | None:
    for found in pattern.finditer(line, max(start - _SURROUNDINGS, 0), end + _SURROUNDINGS):
        if found.end() >= end:
            return found if found.start() <= start else None
    return None


def _has_minus_sign(match: re.Match[str], start: int) -> bool:
    """A hyphen after a word, as in `time-12.5`, is no sign. Nor is a hyphen that the pattern spells out."""
    return bool(_MINUS.search(match.string, max(start - 1, 0), start)) and "-(" not in match.re.pattern


def _refuse_part_of_a_quantity(match: re.Match[str], start: int, end: int) -> None:
    """A pattern that covers all the parts has said which of them it means."""
    for parts in _IN_PARTS.finditer(match.string, max(start - _SURROUNDINGS, 0), end + _SURROUNDINGS):
        holds_the_number = parts.start() < end and start < parts.end()
        if holds_the_number and (parts.start() < match.start() or parts.end() > match.end()):
            remedy = "log one plain number, or make --metric match all the parts, with its group around the right one"
            raise UnclearNumber(parts[0], "may be one quantity, of which the metric reads only a part", remedy)


def _factor(match: re.Match[str], end: int) -> int:
    """6.8k is 6800, unless the pattern names the k after its group. Then every value is in thousands."""
    multiplier = _MULTIPLIER.match(match.string, end)
    if multiplier is None or f"){multiplier[0]}" in match.re.pattern.replace(f"{multiplier[0]}?", ""):
        return 1
    return _FACTORS[multiplier[0]]
