"""The arguments of `nemo-numa nccl-test`."""

import math
import os
from dataclasses import asdict
from typing import Annotated

import typer

from nemo_numa._cli import nccl_test_output as output
from nemo_numa._cli.binding_options import with_binding_options
from nemo_numa._cli.output import JsonFlag, print_json, print_notices
from nemo_numa._commands.nccl_test.commands import BUILD_DIR, BindingRequest, plan_steps
from nemo_numa._commands.nccl_test.runner import read_logs, run_steps
from nemo_numa._commands.nccl_test.stacks import all_stacks, choose_stack
from nemo_numa._rank.errors import InputError


@with_binding_options
def nccl_test(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[--] BINARY [ARGS]", help="By default, four collectives in turn.")
    ] = None,
    platform: Annotated[str | None, typer.Option(metavar="NAME", help="hgx, gb or vr. Required.")] = None,
    fabric: Annotated[str | None, typer.Option(metavar="NAME", help="ib, roce, nvl or nonvlink. Required.")] = None,
    collnet: Annotated[str, typer.Option(metavar="NAME", help="off, or sharp on ib.")] = "off",
    np: Annotated[
        str | None, typer.Option(metavar="N", help="Processes; else NP, WORKERS x GPUS, or 64 (on gb, every slot).")
    ] = None,
    build_dir: Annotated[str, typer.Option(metavar="DIR", help="Where the workers have the benchmarks.")] = BUILD_DIR,
    min_busbw: Annotated[
        float | None, typer.Option(metavar="GB/S", help="The pass mark for each benchmark's average bus bandwidth.")
    ] = None,
    bind: Annotated[bool, typer.Option("--bind", help="Bind each rank beside its GPU.")] = False,
    compare: Annotated[bool, typer.Option("--compare", help="Run each benchmark bound and unbound.")] = False,
    pairs: Annotated[
        int | None,
        typer.Option(min=1, max=100, metavar="N", help="Pairs of runs for --compare: 1, or more for an interval."),
    ] = None,
    python: Annotated[str, typer.Option(metavar="PATH", help="The workers' Python, for binding.")] = "python3",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the commands, and run nothing.")] = False,
    list_stacks: Annotated[bool, typer.Option("--list-stacks", help="Print every stack's flags.")] = False,
    from_log: Annotated[
        list[str] | None, typer.Option(metavar="LOG", help="Judge an earlier run's log instead. - is standard input.")
    ] = None,
    as_json: JsonFlag = False,
    *,
    binding: dict[str, str],
) -> None:
    """Run nccl-tests under mpirun, with the right settings for this fabric.

    \b
    Examples:
      nemo-numa nccl-test --platform hgx --fabric ib --np 16 --bind all_reduce_perf
      nemo-numa nccl-test --min-busbw 300 --from-log launcher.log
    """
    if list_stacks:
        output.show_stacks(all_stacks(), as_json)
        return
    _refuse_if(
        min_busbw is not None and not 0 <= min_busbw < math.inf, "--min-busbw must be 0 or more", "give it in GB/s"
    )
    binds = bind or compare
    _refuse_if(bool(binding) and not binds, "binding options have no effect alone", "add --bind or --compare")
    _refuse_if(pairs is not None and not compare, "--pairs has no effect alone", "add --compare")
    plan: dict[str, object] = {}
    if from_log:
        _refuse_if(binds or dry_run, "--from-log runs nothing", "drop --bind, --compare and --dry-run")
        _refuse_if(any(word.startswith("-") for word in words or ()), "an option follows the logs", "put options first")
        outcome = read_logs([*from_log, *(words or ())], min_busbw)  # The words are the rest of a shell's glob.
    else:
        stack = choose_stack(platform, fabric, collnet)
        binder = None
        if compare:
            binder = BindingRequest(binding, python, pairs or 1)
        elif bind:
            binder = BindingRequest(binding, python)
        steps = plan_steps(stack, words or [], np, build_dir, binder, os.environ)
        plan = {
            "stack": asdict(stack),
            "commands": [output.step_json(step, whole=dry_run) for step in steps],
            "passed_by_name": steps[0].variables.shown,
        }
        print_notices((), stack.warnings, stderr=True)
        if dry_run and as_json:
            print_json(plan)
            return
        output.show_steps(stack, steps, whole=dry_run, stderr=as_json)
        if dry_run:
            return
        outcome = run_steps(steps, min_busbw, lambda line: output.echo(line, stderr=as_json))
    if as_json:
        print_json({**plan, **outcome.as_json()})
    else:
        output.show_outcome(outcome, with_rows=bool(from_log))
    raise typer.Exit(outcome.exit_code)


def _refuse_if(condition: bool, cause: str, remedy: str) -> None:
    if condition:
        raise InputError("bad-option", cause, remedy)
