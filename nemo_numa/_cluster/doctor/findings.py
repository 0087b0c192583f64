"""The result of one check of `cluster doctor` or `cluster verify`."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from nemo_numa._cluster.model.nodes import ClusterNode
from nemo_numa._notices import some_names


class CheckStatus(str, Enum):
    PASS = "PASS"
    WARN = "WARN"
    FAIL = "FAIL"
    SKIP = "SKIP"


@dataclass(frozen=True)
class ClusterCheck:
    check: str
    status: CheckStatus
    detail: str
    remedy: str | None = None
    nodes: tuple[str, ...] = ()  # All the nodes that the finding concerns. `detail` names only a few.


def about_nodes(check: str, status: CheckStatus, nodes: list[ClusterNode], problem: str, remedy: str) -> ClusterCheck:
    names = [node.name for node in nodes]
    return ClusterCheck(check, status, f"{some_names(names)}: {problem}", remedy, tuple(names))


def any_failed(findings: Iterable[ClusterCheck]) -> bool:
    return any(finding.status is CheckStatus.FAIL for finding in findings)
