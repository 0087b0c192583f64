"""Putting findings and warnings into words and JSON."""

from __future__ import annotations

from collections.abc import Iterable

from nemo_numa._rank.errors import NumaError

_SHOWN = 8  # Names in a sentence.


def notices_json(notices: Iterable[NumaError]) -> list[dict[str, str]]:
    return [{"code": notice.code, "message": str(notice)} for notice in notices]


def some(names: Iterable[str]) -> str:
    listed = list(dict.fromkeys(names))
    return ", ".join(listed[:_SHOWN]) + (f" and {len(listed) - _SHOWN} more" if len(listed) > _SHOWN else "")
