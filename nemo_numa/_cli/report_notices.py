"""How the commands show their findings and warnings."""

from __future__ import annotations

from collections.abc import Iterable

from nemo_numa._cli.output import say
from nemo_numa._rank.errors import NumaError


def print_notices(findings: Iterable[NumaError], warnings: Iterable[NumaError], *, stderr: bool = False) -> None:
    for level, style, notices in (("warning", "yellow", warnings), ("finding", "red", findings)):
        for notice in notices:
            say(f"{level}: {notice} (code={notice.code})", style, stderr=stderr)
