"""A list of changes to a cluster. The list is planned by reading alone, shown to the user, and only then applied."""

from collections.abc import Callable
from dataclasses import dataclass, field

from nemo_numa._cluster.names import Object
from nemo_numa._rank.errors import Notice


@dataclass
class Changes:
    steps: list[tuple[str, Callable[[], object]]] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    check_again: Callable[[], None] = lambda: None  # The cluster may change while the user reads the list.

    def add(self, description: str, action: Callable[[], object]) -> None:
        self.steps.append((description, action))

    def warn(self, code: str, cause: str, remedy: str) -> None:
        self.warnings.append(Notice(code, cause, remedy))

    @property
    def descriptions(self) -> list[str]:
        return [description for description, _ in self.steps]


def label_of(found: Object) -> str:
    """An object's name in messages, such as "DaemonSet numa-scheduler/updater"."""
    metadata = found["metadata"]
    if metadata.get("namespace"):
        return f"{found['kind']} {metadata['namespace']}/{metadata['name']}"
    return f"{found['kind']} {metadata['name']}"
