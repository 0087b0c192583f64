"""Groups of commands, and groups of flags that several commands share."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import typer

Command = Callable[..., None]


def command_group(help_text: str, *commands: Command) -> typer.Typer:
    """Each entry is listed with the whole first line of its help, which typer would cut short."""
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help=help_text, short_help=summary_of(help_text))
    for command in commands:
        group.command(short_help=summary_of(command.__doc__))(command)
    return group


def summary_of(help_text: str | None) -> str:
    return (help_text or "").strip().partition("\n")[0]


def parameters_of(function: Callable[..., object]) -> list[inspect.Parameter]:
    return list(inspect.signature(function, eval_str=True).parameters.values())


def flag_group(
    name: str, build: Callable[..., object], flags: Iterable[inspect.Parameter] = ()
) -> Callable[[Command], Command]:
    """A decorator that puts flags in the place of a command's parameter `name`, which gets `build(**values)`.

    typer reads flags from a signature, and has no way to share some. By default they are `build`'s own parameters.
    """
    group = list(flags) or parameters_of(build)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**arguments: Any) -> None:
            built = build(**{flag.name: arguments.pop(flag.name) for flag in group})
            command(**arguments, **{name: built})

        expanded = []
        for own in parameters_of(command):
            expanded += group if own.name == name else [own]
        # As keywords, flags with and without a default may come in any order.
        keywords = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in expanded]
        gather.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
        gather.__annotations__ = {each.name: each.annotation for each in keywords}
        return gather

    return decorate
