"""Sets of CPU and node numbers, in the kernel's list (`0-3,8`) and mask (`00ff,ffffffff`) forms."""

from collections.abc import Iterable

ID_LIMIT = 16384  # Twice the most CPUs that Linux supports.


def parse_id(text: str, limit: int = ID_LIMIT) -> int:
    """A plain decimal number below `limit`. `int` alone would also take `1_0`, `+1` and other scripts' digits."""
    text = text.strip()
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) < limit):
        raise ValueError(f"{text[:40]!r} is not a whole number below {limit}")
    return int(text)


def parse_list(text: str) -> frozenset[int]:
    """The numbers in a list such as 0-3,8. Ranges are joined as bits, so that a long list of long ranges is quick."""
    bits = 0
    for part in set(text.split(",")) if text.strip() else ():
        first, dash, last = part.partition("-")
        low = parse_id(first)
        high = parse_id(last) if dash else low
        if high < low:
            raise ValueError(f"the range {low}-{high} runs backwards")
        bits |= (2 << high) - (1 << low)
    return from_bits(bits)


def parse_mask(text: str) -> frozenset[int]:
    """The numbers of the bits that are set in a hexadecimal mask. Commas part it into words of 32 bits."""
    words = text.strip().split(",")
    digits = "".join(word.removeprefix("0x").rjust(8, "0") for word in words).lstrip("0")
    if not text.strip() or len(digits) > ID_LIMIT // 4 or digits.strip("0123456789abcdefABCDEF"):
        raise ValueError(f"{text[:40]!r} is not a hexadecimal mask of at most {ID_LIMIT} bits")
    return from_bits(int(digits or "0", 16))


def from_bits(bits: int) -> frozenset[int]:
    """The numbers of the bits that are set."""
    skipped = max((bits & -bits).bit_length() - 1, 0)
    return frozenset(place for place, bit in enumerate(f"{bits >> skipped:b}"[::-1], skipped) if bit == "1")


def format_list(ids: Iterable[int]) -> str:
    """The numbers as a list such as 0-3,8."""
    runs: list[list[int]] = []
    for number in sorted(ids):
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in runs)
