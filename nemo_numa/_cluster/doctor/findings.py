"""The result of one check, of doctor or of verify."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from nemo_numa._cluster.names import Object


class Status(str, Enum):
    PASS = "PASS"
    WARN = "WARN"
    FAIL = "FAIL"
    SKIP = "SKIP"


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    detail: str
    remedy: str | None = None
    nodes: tuple[str, ...] = ()  # All that it concerns; `detail` names only a few.

    def to_json(self) -> Object:
        status = self.status.value
        return {
            "check": self.check,
            "status": status,
            "detail": self.detail,
            "remedy": self.remedy,
            "nodes": self.nodes,
        }


def any_failed(findings: Iterable[Finding]) -> bool:
    return any(finding.status is Status.FAIL for finding in findings)
