"""Putting findings and warnings into words and JSON."""

from __future__ import annotations

from collections.abc import Iterable

from nemo_numa._rank.errors import NumaError

_SHOWN = 8  # Names in a sentence.


def notices_json(notices: Iterable[NumaError]) -> list[dict[str, str]]:
    return [{"code": notice.code, "message": str(notice)} for notice in notices]


def some_names(names: list[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def some(names: Iterable[str]) -> str:
    """Each name once."""
    return some_names(list(dict.fromkeys(names)), _SHOWN)
