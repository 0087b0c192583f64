"""The hook's first step: notice a new rank, and otherwise only wait for the program to import a GPU runtime.

This module is in every Python process of a job, and most of those never use a GPU. So it imports next to nothing,
and loads the rest of the package only when there is something to do.
"""

import _thread
import os
import sys

from .. import variables
from . import JAX, RUNTIMES, START_ENVIRON, TORCH

TYPE_CHECKING = False  # Importing `typing` would take as long as the rest of the interpreter's start.
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Sequence
    from importlib.abc import Loader
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def start() -> None:
    """The .pth file and sitecustomize.py call this."""
    claim_process()
    switches = (variables.word_in(variables.FLAG), variables.word_in(variables.FOLLOWING_VARIABLE))
    handoff = os.environ.get(variables.HANDOFF_VARIABLE, "")
    if any(word in variables.OFF_WORDS for word in switches):
        return
    if not handoff and variables.word_in(variables.SITE_VARIABLE) not in variables.ON_WORDS:
        return
    watch_imports()
    # Under the site's switch a process is touched only once it turns to a GPU, even if a launcher has numbered it.
    has_changed = bool(handoff) and f"numbers={variables.numbers_checksum(START_ENVIRON)} " not in handoff
    record = os.environ.get(variables.RECORD_VARIABLE, "")
    if " pid=None" in record:  # A shell was bound for the rank, and this is the program that the shell has started.
        record = record.replace(" pid=None", f" pid={os.getpid()}")
        os.environ[variables.RECORD_VARIABLE] = START_ENVIRON[variables.RECORD_VARIABLE] = record
        has_changed |= bool(handoff) and f" placement={variables.placement_checksum()} " not in handoff
    if record and " helper_cpus= " not in record:
        from .. import helper_cpus

        helper_cpus.move_helpers_as_they_fork()
        helper_cpus.move_if_helper()
    if has_changed:
        from ..import_path import standard_library_first

        loaded, path = set(sys.modules), sys.path[:]
        sys.path[:] = standard_library_first(path)
        try:
            from .process import bind_new_rank

            bind_new_rank(loaded, path)
        finally:
            sys.path[:] = path


def claim_process() -> None:
    """Make this copy of the package the one that binds the process. A carried task's image may hold a second copy."""
    vars(sys)["_nemo_numa_package"] = __name__.removesuffix(".follow.watch")
    sys.meta_path[:] = [finder for finder in sys.meta_path if not hasattr(finder, "watches_for_nemo_numa")]


def watch_imports() -> None:
    claim_process()
    watch = ImportWatch(RUNTIMES, _runtime_loaded)
    vars(watch)["watches_for_nemo_numa"] = True
    sys.meta_path.insert(0, watch)


class ImportWatch:
    """A finder on `sys.meta_path` that finds nothing itself. It calls `notify` with each of `names` that has loaded."""

    def __init__(self, names: "Container[str]", notify: "Callable[[str], None]") -> None:
        self._names = names
        self._notify = notify
        self._asking: set[tuple[int, str]] = set()  # The thread and the module of each lookup that is under way.

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        """A watched module's spec as the later finders give it, with a loader that tells us when the module has loaded.

        A lookup alone says nothing: libraries look for JAX and TensorFlow just to see whether they are installed.
        """
        lookup = (_thread.get_ident(), name)
        if name not in self._names or self not in sys.meta_path or lookup in self._asking:
            return None
        try:
            self._asking.add(lookup)  # A later finder may ask all the other finders, and so ask us again.
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                    if spec.loader and hasattr(spec.loader, "exec_module"):
                        spec.loader = _NotifyingLoader(spec.loader, self._notify)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            self._asking.discard(lookup)


class _NotifyingLoader:
    """Stands in for a module's loader until the module loads. The module keeps no trace of it."""

    def __init__(self, loader: "Loader", notify: "Callable[[str], None]") -> None:
        self.real_loader = loader
        self._notify = notify

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "real_loader"), name)

    def exec_module(self, module: "ModuleType") -> None:
        name = module.__name__
        if module.__spec__ and isinstance(module.__spec__.loader, _NotifyingLoader):
            module.__spec__.loader = module.__loader__ = self.real_loader
        self.real_loader.exec_module(module)
        self._notify(name)


def _runtime_loaded(name: str) -> None:
    if name != TORCH and name != JAX and (TORCH in sys.modules or JAX in sys.modules):
        return  # torch or JAX will say which GPU the program uses. torch imports NVIDIA's bindings itself.
    try:
        from .runtimes import runtime_imported
    except (ImportError, FileNotFoundError, PermissionError, EOFError, SyntaxError) as error:
        _report_loss(error)  # The job's folder may have been removed while the job runs.
    else:
        runtime_imported(name)


def _report_loss(error: Exception) -> None:
    claim_process()  # This also ends the watch.
    if variables.HANDOFF_VARIABLE in START_ENVIRON and sys.stderr:  # A job that never asked for a binding isn't told.
        sys.stderr.write(
            f"[nemo_numa] warning: host={os.uname().nodename} code=hook-lost process {os.getpid()} is not kept beside "
            f"its GPU, because our files are gone ({error!r}). Remedy: keep the job's folder until the job ends.\n"
        )
