"""The warning about ports that are equally near a GPU, but may not reach the same hosts.

If a GPU's switch has an InfiniBand port for training and a RoCE port for storage, distance can't tell which to use.
"""

from collections.abc import Callable

from nemo_numa._notices import some
from nemo_numa._rank.errors import Notice
from nemo_numa._rank.machine import Port
from nemo_numa._rank.placement import RankPlacement
from nemo_numa._rank.plan.nic_matching import tier_of
from nemo_numa._rank.plan.planner import Planner

# Each trait in which ports can differ, and how to describe a port by it. None means that the source doesn't say.
_TRAITS: dict[str, Callable[[Port], str | None]] = {
    "link layer": lambda port: {"infiniband": "InfiniBand", "roce": "RoCE", "efa": "EFA"}.get(port.kind or ""),
    "kind of card": lambda port: "BlueField" if port.dpu else "plain NIC",
    "subnet": lambda port: port.subnet,
}


def tie_warnings(planner: Planner, placements: list[RankPlacement]) -> list[Notice]:
    """One warning for each trait that differs, covering all the ranks."""
    nics = planner.nics
    all_named = planner.settings.nic_filter.startswith("=")
    if all_named or not nics.costs or not _difference(nics.usable):
        return []
    rows = [nics.costs[planner.peers.place_of(index)] for rank in placements for index in rank.gpu_indices]
    labels: dict[str, dict[str, list[str]]] = {}  # By trait and word.
    for tier in dict.fromkeys(map(tier_of, rows)):
        ports = [nics.usable[nic] for nic in tier]
        if trait := _difference(ports):
            for port in ports:
                if word := _TRAITS[trait](port):
                    labels.setdefault(trait, {}).setdefault(word, []).append(port.label)
    return [_warning(trait, groups) for trait, groups in labels.items()]


def _difference(ports: list[Port]) -> str | None:
    """The first trait in which the ports are known to differ."""
    for trait, word_for in _TRAITS.items():
        if len(set(map(word_for, ports)) - {None}) > 1:
            return trait
    return None


def _warning(trait: str, groups: dict[str, list[str]]) -> Notice:
    kinds = [f"{some(labels, separator=',')} ({word})" for word, labels in groups.items()]
    named = some(kinds, separator="; ")
    cause = f"ports that are equally near a GPU differ in {trait}, so only some may reach the job's fabric: {named}"
    return Notice("nic-tie", cause, "name the job's ports with nic_filter (--nic-filter =NAME,NAME)")
