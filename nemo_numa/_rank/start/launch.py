"""What a wrapped process does: read its options, bind or follow, and then become its command."""

import os
import signal
import sys
from collections.abc import Callable

from ..bind import log
from ..bind.binding import Binding
from ..bind.decision import Asker, Event, Kind
from ..errors import Notice, NumaError
from ..follow import pythonpath, watch
from ..follow.process import hand_down, new_binding
from ..gpus import thread_variables
from ..handoff import Handoff
from ..launchers import launcher_in, wrapped_launcher_problem
from ..variables import FLAG, HANDOFF_VARIABLE, OFF_WORDS, ON_WORDS, SITE_VARIABLE, word_in
from . import programs, python_main
from .arguments import RunArguments, parse_arguments
from .command_text import CommandText


def bind_for(argv: list[str], user_path: list[str], loaded: set[str]) -> Callable[[], None] | None:
    """Bind this process for the command in `argv`.

    For a Python program that can run in this process, returns the function that runs the program. Any other command
    replaces this process, so the call doesn't return. Returns None if `argv` asks for help.
    """
    try:
        arguments = parse_arguments(argv)
    except NumaError as error:
        log.write_line(f"{log.TAG} error: code={error.code} {error}")
        sys.exit(error.exit_code)
    if arguments is None:
        return None

    command, run_here = arguments.command, None
    if (for_python := programs.python_arguments(command, arguments.python)) is not None:
        command = [sys.executable, *programs.interpreter_flags(), *for_python]
        run_here = python_main.prepare(for_python, user_path, loaded)

    before = dict(os.environ)
    if word_in(FLAG) not in OFF_WORDS:
        try:
            _bind_and_follow(arguments, command, runs_here=run_here is not None)
        except KeyboardInterrupt:  # End as the program would have, without a traceback of ours.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
    if run_here is None:
        programs.become(command, arguments.otherwise, before)
    return run_here


def _bind_and_follow(arguments: RunArguments, command: list[str], *, runs_here: bool) -> None:
    watch.claim_process()
    inherited = Handoff.read(os.environ) or Handoff()
    binding = new_binding(Handoff(arguments.options, arguments.submitted, inherited.no_rank))
    binding.placer.runs_in_this_process = runs_here
    text = CommandText(command)
    _bind(binding, command, text)

    view = binding.view
    warnings = [] if text.starts_python else [_other_binder(binding, text)]
    if view.follows or (binding.record and binding.record.placement.helper_cpus):  # Spawned helpers need the hook.
        os.environ.update(thread_variables(os.environ))  # ROCm reads it before we can know a descendant's GPU.
        hand_down(binding)
        warnings.append(pythonpath.add_hook(text.text))
        warnings.append(None if runs_here else _hook_lost(binding, command, text))
        if runs_here and view.follows:
            watch.watch_imports()
    elif HANDOFF_VARIABLE in os.environ or word_in(SITE_VARIABLE) in ON_WORDS:
        hand_down(binding)  # This follow=off outranks an outer wrapper and the site's switch, in descendants too.
    for warning in filter(None, warnings):
        binding.placer.warn(view.given, warning)


def _bind(binding: Binding, command: list[str], text: CommandText) -> None:
    view = binding.view
    if found := launcher_in(command):
        if view.follows and not found[0].remote:
            binding.say_following()
        else:
            binding.fail(Event(Asker.WRAPPER, Kind.START), NumaError(*wrapped_launcher_problem(*found)))
        return
    launcher = view.given.launcher
    if text.starts_python:
        is_silent = not view.follows and launcher is not None and launcher.starts_tasks
    else:  # A script that is alone on its host may start the real ranks in a way that we can't see.
        is_silent = programs.is_compiled(command) or (launcher is not None and view.given.local_size != 1)
    binding.handle(Event(Asker.WRAPPER, Kind.START, is_silent=is_silent, changes_gpu_list=text.changes_gpu_list))


def _other_binder(binding: Binding, text: CommandText) -> Notice | None:
    """Only a Python program can be bound again after a script's numactl."""
    if not (binding.record and text.other_binder):
        return None
    cause = f"two binders are at work: the command runs {text.other_binder}, which may replace the rank's binding"
    return Notice("two-binders", cause, f"remove {text.other_binder}, or put it before `nemo-numa run`")


def _hook_lost(binding: Binding, command: list[str], text: CommandText) -> Notice | None:
    is_installed = __name__.startswith("nemo_numa.")
    way = None if binding.record else pythonpath.way_of_losing_hook(command, is_installed)
    way = way or (None if is_installed else text.entry_that_hides_hook)
    return pythonpath.hook_lost(way) if way else None
