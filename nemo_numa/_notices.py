"""Findings and warnings, in words and in JSON. Each is a Notice, but commands differ in their JSON for it."""

from collections.abc import Iterable, Sequence

from nemo_numa._rank.errors import NumaError


def notices_json(notices: Iterable[NumaError]) -> list[dict[str, str]]:
    """Findings or warnings as JSON objects. Use this form in any new command."""
    return [{"code": notice.code, "message": str(notice)} for notice in notices]


def warnings_as_sentences(warnings: Sequence[NumaError]) -> dict[str, list[str]]:
    """The warning keys in the JSON of `plan`, `check` and `capture`."""
    return {
        "warnings": [str(warning) for warning in warnings],
        "warning_codes": [warning.code for warning in warnings],
    }


def warnings_as_causes(warnings: Sequence[NumaError]) -> dict[str, list[str]]:
    """The warning keys in the JSON of the `cluster` commands."""
    return {
        "warnings": [warning.cause for warning in warnings],
        "warning_codes": [warning.code for warning in warnings],
        "warning_remedies": [warning.remedy for warning in warnings],
    }


def some(names: Iterable[str], most: int = 8, separator: str = ", ") -> str:
    """List names for a message, each once. With `most=3`, that is "n0, n1, n2 and 61 more"."""
    distinct = list(dict.fromkeys(names))
    shown = separator.join(distinct[:most])
    return f"{shown} and {len(distinct) - most} more" if len(distinct) > most else shown
