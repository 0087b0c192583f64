"""Writing users' files, so that a failure leaves the existing files as they were."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from nemo_numa._processes.signals import stop_signals_delayed
from nemo_numa._rank.errors import InputError

_USUAL_REMEDY = "name a file in a folder that exists and has room"


def save_text(path: str | Path, text: str, remedy: str = _USUAL_REMEDY) -> None:
    """Write one file. The path `-` means standard output."""
    if path == "-":
        print(text, end="")
    else:
        save_files({Path(path): text}, remedy)


def save_in_folder(folder: Path, texts_by_name: Mapping[str, str], *, overwrite: bool) -> list[Path]:
    """Write all of the files or none. Without `overwrite`, an existing file that differs is an error."""
    texts = {folder / name: text for name, text in texts_by_name.items()}
    remedy = "choose another folder"
    with writing(folder, remedy):
        for path, text in texts.items():
            if not overwrite and path.exists() and path.read_bytes() != text.encode():
                raise InputError("file-exists", f"{path} exists and differs", f"add --force, or {remedy}")
        folder.mkdir(parents=True, exist_ok=True)
    save_files(texts, remedy)
    return list(texts)


def save_files(texts: Mapping[Path, str], remedy: str = _USUAL_REMEDY) -> None:
    """Write all of the files, or none.

    Each text first goes to a draft beside its file. When every draft is on the disk, the drafts are renamed. Renaming
    needs no more room, so a full disk can't leave half of the files changed.
    """
    drafts: dict[Path, Path] = {}
    try:
        for path, text in texts.items():
            content = text.encode(errors="replace")
            with writing(path, remedy):
                if path.exists() and not path.is_file():
                    path.write_bytes(content)  # A pipe or a device must be written to, not replaced.
                    continue
                target = Path(os.path.realpath(path))  # A link stays a link.
                draft = target.with_name(f".nemo-numa-{uuid.uuid4().hex}")
                drafts[draft] = target
                _write_draft(draft, target, content)
        with stop_signals_delayed():
            for draft, target in drafts.items():
                with writing(target, remedy):
                    os.replace(draft, target)
    finally:
        for draft in drafts:
            with contextlib.suppress(OSError):
                draft.unlink()


@contextlib.contextmanager
def writing(place: str | Path, remedy: str = _USUAL_REMEDY) -> Iterator[None]:
    """Turn the block's OSError into the error that users see."""
    try:
        yield
    except OSError as error:
        raise InputError("unwritable-file", f"cannot write {place}: {error.strerror or error}", remedy) from None


def _write_draft(draft: Path, target: Path, content: bytes) -> None:
    with open(draft, "xb") as file:
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # A network file system may report a full disk only here.
