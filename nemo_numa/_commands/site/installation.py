"""What a `site` command produces: files to review, the steps that install them, and the steps that undo that."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Step:
    text: str
    commands: tuple[str, ...] = ()


@dataclass
class Installation:
    files: dict[str, str] = field(default_factory=dict)  # Texts by file name.
    steps: list[Step] = field(default_factory=list)
    undo: list[Step] = field(default_factory=list)
