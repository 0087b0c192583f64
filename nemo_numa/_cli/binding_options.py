"""The flags that every command which places ranks has in common."""

import inspect

import typer

from nemo_numa._cli.groups import flag_group
from nemo_numa._rank.options import OPTIONS

_FLAGS = [
    inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        annotation=str | None,
        default=typer.Option(None, metavar="VALUE", help=f"{option.help}. Variable: {option.variable}."),
    )
    for name, option in OPTIONS.items()
]


def _given(**values: str | None) -> dict[str, str]:
    return {name: value for name, value in values.items() if value is not None}


with_binding_options = flag_group("binding", _given, _FLAGS)
