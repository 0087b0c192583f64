"""A change to a cluster: worked out by reading alone, shown to the user, and only then made."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from nemo_numa._cluster.names import Object


@dataclass
class Changes:
    steps: list[tuple[str, Callable[[], object]]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, description: str, action: Callable[[], object]) -> None:
        self.steps.append((description, action))

    @property
    def descriptions(self) -> list[str]:
        return [description for description, _ in self.steps]

    def make(self, progress: Callable[[str], None]) -> None:
        for description, action in self.steps:
            progress(description)
            action()


def label_of(found: Object) -> str:
    metadata = found["metadata"]
    return f"{found['kind']} " + "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))
