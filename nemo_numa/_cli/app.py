"""The `nemo-numa` program: the list of commands, and the one place where errors become exit codes."""

import importlib
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from nemo_numa._cli.groups import summary_of
from nemo_numa._cli.streams import guard_streams
from nemo_numa._rank.errors import NumaError
from nemo_numa._rank.version import VERSION

# Commands by their reader, as the manual's folders are. Each name is a module of this package, and the command in it.
_COMMANDS_BY_HEADING = {
    "Commands for training": ("run", "submit", "check", "report", "audit", "compare", "plan", "capture"),
    "Commands for operators": ("site", "monitor", "bench", "nccl-test"),
    "Commands for Kubernetes": ("cluster",),
}
_COMMANDS = tuple(name for names in _COMMANDS_BY_HEADING.values() for name in names)
_TAKE_A_COMMAND = ("submit", "compare", "nccl-test")  # Their own flags end where the user's command begins.


class _ProgramGroup(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:  # typer keeps both types private.
        """List the commands under their headings. typer has headings only in its boxed, coloured help."""
        width = max(map(len, _COMMANDS))
        for heading, names in _COMMANDS_BY_HEADING.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), summary_of(self.commands[name].help)) for name in names])


def _print_version(wanted: bool) -> None:
    if wanted:
        from nemo_numa._submit import archive  # Imported late, to spare every other command.

        print(f"nemo-numa {VERSION}")
        for comments in (True, False):  # Each line is as sha256sum prints it.
            print(f"{archive.zip_sha256(comments=comments)}  {archive.zip_name(comments=comments)}")
        raise typer.Exit


def _program(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_print_version,
            is_eager=True,
            help="Print the version, and the SHA-256 of the zip that ships with a job.",
        ),
    ] = False,
) -> None:
    """Put every training rank on the CPUs, memory and NIC beside its GPU."""


def build_app(arguments: Sequence[str] = ()) -> typer.Typer:
    """Import only the command that the arguments name, if they name one."""
    commands = arguments[:1] if arguments and arguments[0] in _COMMANDS else _COMMANDS
    app = typer.Typer(
        cls=_ProgramGroup,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_program)
    for name in commands:
        module = name.replace("-", "_")
        command = getattr(importlib.import_module(f"nemo_numa._cli.{module}"), module)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, context_settings={"allow_interspersed_args": name not in _TAKE_A_COMMAND})(command)
    return app


def execute(app: typer.Typer, arguments: Sequence[str]) -> None:
    guard_streams()
    if arguments and arguments[0] == "nccl-test":  # A manifest's template leaves an empty word for each unset value.
        arguments = list(filter(None, arguments))
    try:
        app(list(arguments), prog_name="nemo-numa")
    except NumaError as error:
        if not isinstance(error.__cause__, BrokenPipeError):  # `| head` leaves early, which needs no message.
            print(f"nemo-numa: error: {error} (code={error.code})", file=sys.stderr)
        sys.exit(error.exit_code)


def main(arguments: Sequence[str]) -> None:
    execute(build_app(arguments), arguments)
