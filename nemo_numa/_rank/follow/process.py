"""This process's one `Binding`, and what the hook does with it as the process starts."""

import os
import sys
from dataclasses import replace

from ..bind.binding import Binding
from ..bind.decision import Asker, Event, Kind
from ..bind.record import devices_word
from ..handoff import Handoff
from ..import_path import has_script_folder, yield_to_program
from ..python_command import parse_python
from ..version import VERSION
from . import START_ENVIRON, START_MASK

PREAMBLE_TITLE = "# nemo_numa "
_PREAMBLE_HEAD = 4096  # NeMo-Run puts a few lines of its own before the title.

_bindings: dict[int, Binding] = {}  # By PID, so that a forked child gets its own with no handler for forks.


def current_binding() -> Binding:
    pid = os.getpid()
    if pid not in _bindings:
        ancestors = list(_bindings.values())
        _bindings.setdefault(pid, ancestors[-1].for_forked_child() if ancestors else _first_binding())
    return _bindings[pid]


def _first_binding() -> Binding:
    if handoff := Handoff.read(START_ENVIRON):
        return Binding(handoff, Asker.HOOK, START_ENVIRON, START_MASK)
    # The job's user never asked for a binding, so by default a failure must not stop the job.
    return Binding(Handoff(submitted={"on_error": "warn"}), Asker.SITE, START_ENVIRON, START_MASK)


def new_binding(handoff: Handoff) -> Binding:
    """The binding of a wrapped process, which goes by the wrapper's options and not by those that it has inherited."""
    binding = _bindings[os.getpid()] = Binding(handoff, Asker.HOOK, dict(os.environ), START_MASK)
    return binding


def hand_down(binding: Binding) -> None:
    """Give the process's descendants its options, and tell them whether its launcher's numbers are a rank's."""
    is_bound = binding.record is not None and binding.record.is_own
    replace(binding.handoff, no_rank=binding.handoff.no_rank if is_bound else binding.view.given.signature).export()


def bind_new_rank(loaded: set[str], path: list[str]) -> None:
    """Bind a starting process that differs from its ancestor, if the process is a rank with a GPU of its own.

    `loaded` and `path` are `sys.modules` and `sys.path` as the hook found them.
    """
    if not runs_our_own_command():
        binding = current_binding()
        if _may_be_new_rank(binding):
            binding.handle(Event(Asker.HOOK, Kind.START))
        hand_down(binding)
    python = parse_python(sys.orig_argv[1:])
    program_folder = os.path.dirname(os.path.realpath(python.program)) if os.path.isfile(python.program) else "."
    yield_to_program(loaded, [program_folder, *path] if has_script_folder() else path)


def _may_be_new_rank(binding: Binding) -> bool:
    view, record = binding.view, binding.record
    given = view.given
    # multiprocessing's children only inherit their variables, whatever their parent has exported in the meantime.
    if view.bad_numbers or parse_python(sys.orig_argv[1:]).program.startswith("from multiprocessing."):
        return False
    if record and record.has_same_launcher_ids(given):
        # The rank's script may have run numactl. A child with other GPUs decides afresh.
        return record.is_own or record.devices != devices_word(view.environ)
    if given.launcher is None or given.signature == binding.handoff.no_rank:
        return False
    if record and not record.is_own:
        # A bound program may export LOCAL_RANK for its own ends. Only another launcher makes new ranks below it.
        is_real_launcher = given.launcher.shares_view or given.launcher.starts_tasks
        return is_real_launcher and not record.given.startswith(f"{given.launcher.name}/")
    return True


def runs_our_own_command() -> bool:
    """Whether this interpreter runs nemo_numa itself, which the hook must leave alone.

    `run`, a preamble and the trials of `check` bind by their own options. Our other commands are never bound.
    """
    python = parse_python(sys.orig_argv[1:])
    if python.kind == "module":
        return python.program.partition(".")[0] == "nemo_numa"
    if python.kind == "code":
        return python.program.endswith(PREAMBLE_TITLE + VERSION)
    if python.program.rpartition("/")[2] == "nemo-numa":
        return True
    if python.program.endswith(".py") or not (os.path.isfile(python.program) and os.access(python.program, os.R_OK)):
        return False
    with open(python.program, "rb") as script:
        return f"\n{PREAMBLE_TITLE}".encode() in b"\n" + script.read(_PREAMBLE_HEAD)
