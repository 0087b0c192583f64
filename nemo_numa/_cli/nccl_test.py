"""The arguments and the printed output of `nemo-numa nccl-test`."""

import math
import shlex
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated

import typer

from nemo_numa._cli.binding_options import with_binding_options
from nemo_numa._cli.output import JsonFlag, print_json, print_notices, print_table, say
from nemo_numa._commands.compare.ratios import interleaved
from nemo_numa._commands.nccl_test.commands import BUILD_DIR, BenchmarkRun, plan_steps
from nemo_numa._commands.nccl_test.results import BenchmarkResult
from nemo_numa._commands.nccl_test.runner import FabricReport, read_logs, run_steps
from nemo_numa._commands.nccl_test.stacks import Stack, all_stacks, choose_stack
from nemo_numa._rank.errors import InputError, one_line
from nemo_numa._submit.preamble import bash_word

_LONGEST_WORD = 2000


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
        _show_stacks(all_stacks(), as_json)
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
        bound_runs = [bound for _, bound in interleaved([True, False], pairs or 1)] if compare else [bind]
        steps = plan_steps(stack, words or [], np, build_dir, bound_runs=bound_runs, binding=binding, python=python)
        plan = {
            "stack": asdict(stack),
            "commands": [_step_json(step, whole=dry_run) for step in steps],
            "passed_by_name": steps[0].variables.shown,
        }
        print_notices((), stack.warnings, stderr=True)
        if dry_run and as_json:
            print_json(plan)
            return
        _show_steps(stack, steps, whole=dry_run, stderr=as_json)
        if dry_run:
            return
        outcome = run_steps(steps, min_busbw, lambda line: _echo(line, stderr=as_json))
    if as_json:
        print_json({**plan, **outcome.as_json()})
    else:
        _show_outcome(outcome)
    raise typer.Exit(outcome.exit_code)


def _refuse_if(condition: bool, cause: str, remedy: str) -> None:
    if condition:
        raise InputError("bad-option", cause, remedy)


def _echo(line: str, *, stderr: bool) -> None:
    print(one_line(line.expandtabs()), file=sys.stderr if stderr else sys.stdout, flush=True)


def _show_stacks(stacks: Sequence[Stack], as_json: bool) -> None:
    if as_json:
        print_json({"stacks": [{**asdict(stack), "settings": stack.settings} for stack in stacks]})
    else:
        print("\n".join(stack.flags for stack in stacks))


def _step_json(step: BenchmarkRun, *, whole: bool) -> dict[str, object]:
    return {"benchmark": step.benchmark, "bound": step.bound, "command": _command(step, whole)}


def _show_steps(stack: Stack, steps: Sequence[BenchmarkRun], *, whole: bool, stderr: bool) -> None:
    _echo(f"stack: {stack.flags}", stderr=stderr)
    for number, step in enumerate(steps, 1):
        _echo(f"benchmark {number}/{len(steps)} ({step.benchmark}):", stderr=stderr)
        _echo(f"command: {' '.join(map(_quoted, _command(step, whole)))}", stderr=stderr)
    if shown := steps[0].variables.shown:
        entries = [name if value is None else f"{name}={value}" for name, value in shown.items()]
        _echo(f"passed by name: {' '.join(map(_quoted, entries))}", stderr=stderr)


def _show_outcome(outcome: FabricReport) -> None:
    for comparison in outcome.comparisons:
        say()
        rows = [(size, f"{unbound:.2f}", f"{bound:.2f}") for size, unbound, bound in comparison.by_size]
        print_table(("bytes", "unbound busbw", "bound busbw"), rows, comparison.benchmark)
        say(f"Result: {comparison.ratio.sentence()}.", "bold")
    if outcome.results:
        say()
        columns = ("benchmark", "ranks", "average busbw (GB/s)", "peak busbw", "wrong values")
        print_table(columns, map(_totals, outcome.results))
    print_notices(outcome.findings, outcome.warnings)
    if outcome.results:
        say("Failed." if outcome.exit_code else "Passed.", "bold red" if outcome.exit_code else "bold green")


def _totals(result: BenchmarkResult) -> tuple[object, ...]:
    wrong = result.wrong if result.validated or result.wrong else None
    ranks = f"at least {result.ranks}" if result.ranks and result.device_list_is_cut else result.ranks
    return result.label, ranks or None, result.avg_busbw, result.peak_busbw, wrong


def _command(step: BenchmarkRun, whole: bool) -> list[str]:
    """The packed runtime is printed only in a dry run, whose command is there to be pasted."""
    if whole or not step.bound:
        return step.command
    return [word if len(word) < _LONGEST_WORD else f"<{len(word)} bytes: see --dry-run>" for word in step.command]


def _quoted(word: str) -> str:
    """Control characters go in bash's $'...', which keeps the command on one line and out of the terminal's way."""
    return shlex.quote(word) if word.isprintable() else bash_word(word)
