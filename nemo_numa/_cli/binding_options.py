"""The flags that every command which places ranks has in common."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import typer

from nemo_numa._rank.options import VALUES, VARIABLES


def with_binding_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the command's `binding: dict[str, str]` parameter by one flag per option. It gets those given."""

    @functools.wraps(command)
    def gather(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in VARIABLES}
        command(**arguments, binding={name: value for name, value in given.items() if value is not None})

    own = [each for each in inspect.signature(command, eval_str=True).parameters.values() if each.name != "binding"]
    flags = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            annotation=str | None,
            default=typer.Option(None, metavar="VALUE", help=f"{VALUES[name]}. Variable: {variable}."),
        )
        for name, variable in VARIABLES.items()
    ]
    gather.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    gather.__annotations__ = {each.name: each.annotation for each in [*own, *flags]}
    return gather
