"""Starting one of the programs in `companions` in a new interpreter.

A fork would be quicker, but a running program has threads, and its libraries act on every fork.
"""

import os
import site
import sys

from .import_path import standard_library_first
from .python_command import is_python

FOLDER = os.path.dirname(__file__)  # Of this package. In a carried task, the folder is inside the zip.

_RUN_COMPANION = (
    "import sys; "
    "sys.path[:] = sys.argv.pop(1).split(':'); "
    "package = sys.modules['_nemo_numa'] = type(sys)('_nemo_numa'); "
    "package.__path__ = [sys.argv.pop(1)]; "
    "__import__('_nemo_numa.companions.' + sys.argv.pop(1), fromlist=['main']).main(*sys.argv[1:])"
)


def companion_command(name: str, *arguments: str) -> list[str]:
    """The command that calls `main` of that program. -S keeps the image's start-up hooks, and ours, out of it."""
    python = sys.executable if is_python(sys.executable or "") else "python3"  # We may be inside another program.
    return [python, "-S", "-Wignore", "-c", _RUN_COMPANION, ":".join(library_path()), FOLDER, name, *arguments]


def library_path() -> list[str]:
    """The folders that may hold pynvml and py-libnuma. While the hook runs, `sys.path` may still lack the site's."""
    users = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    folders = [*standard_library_first(sys.path), *users, *site.getsitepackages()]
    return [folder for folder in dict.fromkeys(folders) if isinstance(folder, str) and os.path.isabs(folder)]
