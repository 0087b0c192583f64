"""What an audit has found, and its JSON."""

import os
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from nemo_numa._commands.audit.observed import Observed, cpus_of
from nemo_numa._commands.audit.owners import Owner
from nemo_numa._commands.audit.rank_home import Home
from nemo_numa._commands.audit.running_ranks import RunningRank
from nemo_numa._notices import notices_json
from nemo_numa._rank.errors import Notice
from nemo_numa._rank.host.numa_maps import share_on
from nemo_numa._rank.idsets import format_list


@dataclass
class RankAudit:
    """One rank: where it is, where it belongs, and what is wrong."""

    rank: RunningRank
    owner: Owner
    main: Observed
    workers: list[Observed]
    home: Home | None  # None if audit can't tell where the rank belongs.
    drift: list[Notice] = field(default_factory=list)  # What is out of place.
    doubts: list[Notice] = field(default_factory=list)  # What audit could not check.

    @property
    def gpus(self) -> tuple[str, ...]:
        return self.home.gpus if self.home else self.rank.own_gpus

    @property
    def processes(self) -> list[Observed]:
        return [self.main, *self.workers]

    @property
    def verdict(self) -> str:
        if self.drift:
            return "drift"
        return "unknown" if self.doubts else "ok"

    @property
    def label(self) -> str:
        identity, pid = self.rank.identity, self.main.pid
        if identity is None:
            return f"PID {pid}"
        if identity.rank is None:
            return f"local rank {identity.local_rank} (PID {pid})"
        return f"rank {identity.rank} (PID {pid})"

    def as_json(self) -> dict[str, Any]:
        identity, home = self.rank.identity, self.home
        gpus, nodes = (home.gpus, home.nodes) if home else ((), ())
        return {
            "rank": identity and identity.rank,
            "local_rank": identity and identity.local_rank,
            "gpu_pci": next(iter(gpus), None),
            "numa": next(iter(nodes), None),
            "gpus": list(gpus),
            "numa_nodes": list(nodes),
            "held_gpus": list(self.rank.held_gpus),
            "basis": home and home.basis,
            "gpu_from": home and home.gpu_from,
            "verdict": self.verdict,
            "owner": asdict(self.owner),
            **_process_json(self.main, home),
            "workers": [_process_json(worker, home) for worker in self.workers],
            "findings": notices_json([*self.drift, *self.doubts]),
        }


@dataclass(frozen=True)
class Audit:
    ranks: list[RankAudit]
    findings: list[Notice]
    warnings: list[Notice]

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": not self.findings,
            "host": os.uname().nodename,
            "ranks": [rank.as_json() for rank in self.ranks],
            "findings": notices_json(self.findings),
            "warnings": notices_json(self.warnings),
        }


def _process_json(process: Observed, home: Home | None) -> dict[str, Any]:
    strays = process.threads_outside(home.cpus) if home else []
    memory = None
    if process.pages:
        memory = {kind: _amount_json(on_nodes, home) for kind, on_nodes in vars(process.pages).items()}
    return {
        "pid": process.pid,
        "cpus": format_list(cpus_of(process.threads)),
        "threads": len(process.threads),
        "stray_threads": [{"tid": each.tid, "name": each.stat.name, "cpus": format_list(each.cpus)} for each in strays],
        "policy": process.policy and str(process.policy),
        "memory": memory,
    }


def _amount_json(on_nodes: Counter[int], home: Home | None) -> dict[str, Any]:
    return {
        "bytes": on_nodes.total(),
        "local_share": home and share_on(home.local_nodes, on_nodes),
        "by_node": dict(sorted(on_nodes.items())),
    }
