"""The plan for all the ranks of one host, with advice that a single rank has no use for."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

from nemo_numa._rank.errors import Notice
from nemo_numa._rank.machine import Machine
from nemo_numa._rank.options import Settings
from nemo_numa._rank.placement import RankPlacement
from nemo_numa._rank.planner import Planner


@dataclass(frozen=True)
class Plan:
    machine: Machine
    ranks: list[RankPlacement]
    warnings: list[Notice]
    rejected_ports: dict[str, str]  # Label to reason.

    def as_json(self) -> dict[str, Any]:
        return {
            "warnings": [str(warning) for warning in self.warnings],
            "ranks": [{**rank.as_json(), **_exports(rank)} for rank in self.ranks],
            "rejected_nics": [{"port": label, "reason": reason} for label, reason in self.rejected_ports.items()],
        }


def _exports(rank: RankPlacement) -> dict[str, dict[str, str]]:
    return {"exports": dict(rank.exports)} if rank.exports else {}


def make_plan(machine: Machine, settings: Settings, ranks: int | None = None) -> Plan:
    """Plan as torchrun's workers would: by default, one rank for each visible GPU."""
    planner = Planner(machine, settings, ranks, shared_mask=True)
    placements = [planner.place(rank, rank) for rank in range(ranks or len(planner.gpus) or 1)]
    advice, rejected = nic_advice(planner, placements)
    notices = [notice for placement in placements for notice in placement.notices]
    return Plan(machine, placements, distinct([*notices, *advice]), rejected)


def distinct(notices: list[Notice]) -> list[Notice]:
    return list({notice.args: notice for notice in notices}.values())


def nic_advice(planner: Planner, placements: list[RankPlacement]) -> tuple[list[Notice], dict[str, str]]:
    """Warnings about the NICs of these ranks, and the reason for each rejected port."""
    if not planner.machine.ports or planner.settings.nic == "none":
        return [], {}
    nics = planner.nics
    advice = [notice for rank in placements for notice in nics.far_notices(rank.local_rank, rank.numa, rank.nics)]
    load = Counter(nic.label for rank in placements for nic in rank.nics)
    shared = [label for label, ranks in load.items() if ranks > 1]
    idle = [port.label for port in nics.usable if port.label not in load]
    if shared and idle and planner.settings.nic == "nearest":
        cause = f"GPUs share {','.join(shared)}, while {','.join(idle)} would carry nothing"
        advice.append(Notice("nic-shared", cause, "try --nic spread, which trades distance for bandwidth"))
    if not nics.usable and not load:
        advice.append(Notice("no-nic", "no RDMA port is usable", "see the reason given for each rejected port"))
    return advice, {label: reason for label, reason in nics.rejected.items() if label not in load}
