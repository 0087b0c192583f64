"""The zip that travels with a job: `_rank` as plain source, and py-libnuma. Python imports straight from it."""

import ast
import base64
import functools
import hashlib
import importlib.metadata
import io
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from nemo_numa._rank.bind.libnuma import CARRIED_COPY
from nemo_numa._rank.errors import EXIT_UNBOUND, InputError
from nemo_numa._rank.follow.process import PREAMBLE_TITLE
from nemo_numa._rank.interpreter import FOLDER
from nemo_numa._rank.version import VERSION

RANK_FOLDER = "nemo_numa/_rank"  # Within the zip.
CARRIED_PACKAGE = "_nemo_numa"  # Never `nemo_numa`, because the program may import another release by that name.
# Only the installed package uses these files.
_NOT_CARRIED = ("public.py", "start/api.py", "host/containers.py", "host/health.py")

# One line of Python that makes the zip in its first argument importable, with no need for a writable folder.
_LOAD_FROM_ARGUMENT = "; ".join(
    [
        "import sys",
        "sys.version_info < (3, 10) and sys.exit(print('[nemo_numa] error: code=no-python', sys.executable, "
        f"'is older than 3.10. Remedy: use a newer Python.', file=sys.stderr) or {EXIT_UNBOUND})",
        "loaded = set(sys.modules)",
        "import binascii, ctypes, os, zlib",
        "archive = ctypes.CDLL(None).memfd_create(b'nemo_numa.zip', 1)",  # 1 closes it at exec.
        "os.write(archive, zlib.decompress(binascii.a2b_base64(sys.argv.pop(1))))",
        f"package = sys.modules['{CARRIED_PACKAGE}'] = type(sys)('{CARRIED_PACKAGE}')",
        f"package.__path__ = ['/proc/%d/fd/%d/{RANK_FOLDER}' % (os.getpid(), archive)]",
    ]
)


@functools.cache
def zip_bytes(*, comments: bool = True) -> bytes:
    """Without `comments`, the zip is small enough to travel in one argument once it is compressed."""
    files = carried_files()
    for name, source in files.items():
        if name.endswith(".py") and not comments:
            files[name] = without_comments(source.decode()).encode()
    return _zipped(files)


def zip_sha256(*, comments: bool = True) -> str:
    return hashlib.sha256(zip_bytes(comments=comments)).hexdigest()


def zip_name(*, comments: bool = True) -> str:
    return f"nemo_numa-{zip_sha256(comments=comments)[:12]}.zip"


def carried_files() -> dict[str, bytes]:
    """The zip's files, by their paths in it."""
    files = {}
    for path in Path(FOLDER).rglob("*.py"):
        if (name := path.relative_to(FOLDER).as_posix()) not in _NOT_CARRIED:
            files[f"{RANK_FOLDER}/{name}"] = path.read_bytes()
    return files | _py_libnuma_files()


def _py_libnuma_files() -> dict[str, bytes]:
    """These are read and not imported, because importing py-libnuma fails on a host without libnuma."""
    try:
        installed = importlib.metadata.files("py-libnuma") or []
    except importlib.metadata.PackageNotFoundError:
        cause = "nemo_numa's dependency py-libnuma is not installed"
        raise InputError("missing-extra", cause, "run `pip install py-libnuma`") from None
    files = {}
    for file in installed:
        if file.suffix == ".py" and file.parts[0] == "numa":
            files[f"{CARRIED_COPY}/{file.as_posix()}"] = file.read_binary()
        elif file.name == "LICENSE":
            files[f"{CARRIED_COPY}/LICENSE"] = file.read_binary()
    return files


def without_comments(source: str) -> str:
    """A module's source without its comments and docstrings.

    Every other character keeps its line, so a traceback from a carried rank points to the right place in the real file.
    """
    lines = source.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            row, column = token.start
            lines[row - 1] = lines[row - 1][:column].rstrip()

    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            docstring = node.body[0]
            first, last = docstring.lineno - 1, docstring.end_lineno or docstring.lineno
            # An empty string stays, because the docstring may be the whole body.
            lines[first:last] = [lines[first][: docstring.col_offset] + '""', *[""] * (last - first - 1)]
    return "\n".join(lines)


def _zipped(files: Mapping[str, bytes]) -> bytes:
    """The same bytes on any machine: sorted, with no dates, and uncompressed, since builds of zlib differ."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(files):
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o100644 << 16  # A plain file, as Unix has them.
            archive.writestr(entry, files[name])
    return buffer.getvalue()


@functools.cache
def zip_as_argument() -> str:
    """The zip without comments, compressed and in base64. Linux allows 128 KiB for one argument."""
    return base64.b64encode(zlib.compress(zip_bytes(comments=False), 9)).decode()


def python_arguments_with_zip(statement: str) -> list[str]:
    """Arguments with which any Python runs `statement`, and can import the package `CARRIED_PACKAGE` there."""
    return ["-c", f"{_LOAD_FROM_ARGUMENT}; {statement}  {PREAMBLE_TITLE}{VERSION}", zip_as_argument()]
