"""Keeping our imports and the program's apart, where we run before the program's first line.

A program may have a module of its own that is named like one of the standard library, such as `tokenize.py`. We must
not run that module, and the program must still get it.
"""

import os
import sys

_LIBRARY = os.path.dirname(os.__file__)
_MODULE_ENDINGS = (".py", "/__init__.py")


def has_script_folder() -> bool:
    """Whether Python puts the program's folder first on `sys.path`."""
    return not getattr(sys.flags, "safe_path", sys.flags.isolated)


def standard_library_first(path: list[str]) -> list[str]:
    standard = (_LIBRARY, os.path.join(_LIBRARY, "lib-dynload"))
    return sorted(path, key=lambda entry: entry not in standard)


def yield_to_program(loaded: set[str], program_path: list[str]) -> None:
    """Forget each standard module that we have added to `loaded`, if `program_path` has its own of that name."""
    folders = program_path[: program_path.index(_LIBRARY)] if _LIBRARY in program_path else []
    added = sys.modules.keys() - loaded
    for package in added & sys.stdlib_module_names:
        paths = [os.path.join(folder, package) + ending for folder in folders for ending in _MODULE_ENDINGS]
        if any(map(os.path.isfile, paths)):
            for name in added:
                if name.partition(".")[0] == package:
                    del sys.modules[name]
