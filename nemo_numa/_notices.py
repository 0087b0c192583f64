"""Findings and warnings, in words and in JSON. Each is a Notice, but commands differ in their JSON for it."""

from collections.abc import Iterable, Sequence

from nemo_numa._rank.errors import NumaError

_SHOWN = 8  # The most names that `some` lists in a sentence.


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


def some_names(names: list[str], most: int = 5, separator: str = ", ") -> str:
    """List names for a message, as in "n0, n1, n2, n3, n4 and 59 more"."""
    shown = separator.join(names[:most])
    if len(names) > most:
        return f"{shown} and {len(names) - most} more"
    return shown


def some(names: Iterable[str], separator: str = ", ") -> str:
    """Like `some_names`, but a repeated name is listed once."""
    return some_names(list(dict.fromkeys(names)), _SHOWN, separator)
