"""Running a script or module in this interpreter, as `python` itself would have."""

import builtins
import os
import sys
from collections.abc import Callable
from importlib.machinery import BuiltinImporter, SourceFileLoader
from types import TracebackType

from ..bind.log import flush_streams
from ..import_path import has_script_folder, yield_to_program
from ..python_command import parse_python
from .programs import interpreter_flags


def prepare(arguments: list[str], user_path: list[str], loaded: set[str]) -> Callable[[], None] | None:
    """A function that runs `python ARGUMENTS`; None if a new interpreter is needed, as for `-c` or a flag.

    `user_path` and `loaded` are `sys.path` and `sys.modules` as they were before our imports.
    """
    python = parse_python(arguments)
    is_script = python.kind == "script" and os.path.isfile(python.program)
    if python.flags or not python.program or not (is_script or python.kind == "module"):
        return None
    main = type(sys)("__main__")
    vars(main).update(__builtins__=builtins, __loader__=BuiltinImporter, __annotations__={})
    code = None
    try:
        argv, folder = ["-m", *python.arguments], os.getcwd()
        if is_script:
            file = os.path.join(folder, python.program)
            with open(file, "rb") as source:
                code = compile(source.read(), file, "exec", dont_inherit=True)
            argv, folder = [python.program, *python.arguments], os.path.dirname(os.path.realpath(file))
            vars(main).update(__file__=file, __cached__=None, __loader__=SourceFileLoader("__main__", file))
    except Exception:  # A zip archive, a deleted working folder, or a fault that Python reports in its own words.
        return None

    def run() -> None:
        sys.path[:] = [folder, *user_path[1:]] if has_script_folder() else user_path
        yield_to_program(loaded, sys.path)
        sys.orig_argv = [sys.orig_argv[0], *interpreter_flags(), *arguments]
        sys.argv[:] = argv
        ours, sys.modules["__main__"] = sys.modules["__main__"], main
        if sys.modules.get("__mp_main__") is ours:  # The image's start-up code has imported multiprocessing.
            sys.modules["__mp_main__"] = main
        try:
            if code:
                exec(code, vars(main))
            else:
                import runpy

                # Unlike run_module, this leaves the module in place for pickle and atexit.
                runpy._run_module_as_main(python.program)  # type: ignore[attr-defined]
        except SystemExit:
            raise
        except BaseException as error:
            _hide_our_frames(error.__traceback__ and error.__traceback__.tb_next)
            raise  # The interpreter then ends as it would have, by SIGINT for a KeyboardInterrupt.
        finally:
            if code:  # Python flushes after a script, before any function of atexit runs.
                flush_streams()

    return run


def _hide_our_frames(theirs: TracebackType | None) -> None:
    hook = sys.excepthook

    def trimmed(kind: type[BaseException], error: BaseException, _whole: TracebackType | None) -> None:
        sys.excepthook = hook
        hook(kind, error.with_traceback(theirs), theirs)

    sys.excepthook = trimmed
