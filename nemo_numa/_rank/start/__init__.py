"""Binding a wrapped process, and then becoming the user's program. The preamble and `run` both start here."""

import sys

from ..import_path import has_script_folder, standard_library_first


def main(argv: list[str], loaded: set[str]) -> bool:
    """`loaded` names the modules of a fresh interpreter. Returns False, having done nothing, if asked for help."""
    user_path = sys.path[:]
    sys.path[:] = standard_library_first(user_path[1:] if has_script_folder() else user_path)
    try:
        from .launch import bind_for  # Imported here, where the program's modules can't shadow those that we import.

        run_here = bind_for(argv, user_path, loaded)
    finally:
        sys.path[:] = user_path
    if run_here:
        run_here()
    return run_here is not None
