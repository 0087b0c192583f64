"""What a `site` command produces: files to review, the steps that install them, and the steps that undo that."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from nemo_numa._files.outputs import save_files, writing
from nemo_numa._rank.errors import InputError


@dataclass(frozen=True)
class Step:
    text: str
    commands: tuple[str, ...] = ()


@dataclass
class Installation:
    files: dict[str, str] = field(default_factory=dict)  # Texts by file name.
    steps: list[Step] = field(default_factory=list)
    undo: list[Step] = field(default_factory=list)

    def write(self, folder: Path, *, overwrite: bool) -> list[Path]:
        """Write all of the files or none. Returns their paths."""
        texts = {folder / name: text for name, text in self.files.items()}
        remedy = "choose another folder"
        with writing(folder, remedy):
            for path, text in texts.items():
                if not overwrite and path.exists() and path.read_bytes() != text.encode():
                    raise InputError("file-exists", f"{path} exists and differs", f"add --force, or {remedy}")
            folder.mkdir(parents=True, exist_ok=True)
        save_files(texts, remedy)
        return list(texts)
