"""The results of the checks of `cluster doctor` and `cluster verify`."""

from dataclasses import dataclass
from typing import Literal

from nemo_numa._cluster.model.nodes import ClusterNode
from nemo_numa._notices import some

Status = Literal["PASS", "WARN", "FAIL", "SKIP"]


@dataclass(frozen=True)
class Diagnosis:
    status: Status
    detail: str
    remedy: str | None = None
    nodes: tuple[str, ...] = ()  # All the nodes that the finding concerns. `detail` names only a few.


Findings = dict[str, Diagnosis]  # By the check's name, in the order in which they are shown.


def about_nodes(status: Status, nodes: list[ClusterNode], problem: str, remedy: str) -> Diagnosis:
    names = [node.name for node in nodes]
    return Diagnosis(status, f"{some(names)}: {problem}", remedy, tuple(names))


def any_failed(findings: Findings) -> bool:
    return any(finding.status == "FAIL" for finding in findings.values())
