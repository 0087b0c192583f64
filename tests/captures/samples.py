"""Our own small topology files, one for each format."""

import io
import tarfile
from pathlib import Path

FIXTURES = Path(__file__).parent / "fixtures"
CAPTURE = FIXTURES / "capture-schema-1.json"  # Never rewrite it: later releases must open it as it is.
HWLOC = FIXTURES / "hwloc.xml"
NCCL = FIXTURES / "nccl.xml"
SMI = FIXTURES / "smi-topo.txt"


def saved(folder, content):
    """Under a name that says nothing of the format."""
    path = folder / "topology"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def edited(folder, sample, *replacements):
    text = sample.read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return saved(folder, text)


def packed(folder, name=".", mode="w", extra=()):
    """A tarball of `folder`, with `extra` members given as TarInfo fields."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        tar.add(folder, name)
        for fields in extra:
            tar.addfile(member(**fields))
    return buffer.getvalue()


def member(name, **fields):
    info = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(info, field, value)
    return info
