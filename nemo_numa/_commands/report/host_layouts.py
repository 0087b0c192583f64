"""Groups hosts by how their ranks are placed, and finds the hosts with more or less CPUs, NICs or room than most."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from nemo_numa._logs.rank_lines import RankLine, Who

# Equal hosts differ a little in the memory that their kernels keep. One missing module of 24 takes 4%.
_EQUAL_ROOM_SHARE, _EQUAL_ROOM_GIB = 0.03, 1.0


@dataclass(frozen=True)
class Layout:
    """Hosts whose ranks are placed alike."""

    hosts: list[str]
    ranks: list[RankLine]  # The first host's ranks, in order of local rank.


def host_label(who: Who) -> str:
    host = who.host or "unknown"
    return f"{host}@{who.node}" if who.node and who.node != host else host


def group_hosts(ranks: Iterable[RankLine]) -> list[Layout]:
    """The most common layout comes first. On a tie the richer one does, since hardware goes missing more often."""
    hosts: defaultdict[str, list[RankLine]] = defaultdict(list)
    for line in sorted(ranks, key=lambda line: (line.who.rank or 0, line.who.local_rank or 0)):
        hosts[host_label(line.who)].append(line)
    by_shape: defaultdict[object, list[Layout]] = defaultdict(list)
    for host, lines in hosts.items():
        lines.sort(key=_order_on_host)
        alike = by_shape[tuple(map(_shape, lines)), _nic_count(lines)]
        layout = next((each for each in alike if not _unequal_rooms(lines, each.ranks)), None)
        if layout is None:
            alike.append(layout := Layout([], lines))
        layout.hosts.append(host)
    return sorted((layout for alike in by_shape.values() for layout in alike), key=_commonness, reverse=True)


def differences(layout: Layout, usual: Layout) -> list[str]:
    """Such as ["fewer NICs (3, not 4)"].

    Only the local ranks that bound in both layouts are compared, so a missing line doesn't pass for missing hardware.
    """
    ours, theirs = _bound_ranks(layout), _bound_ranks(usual)
    shared = ours.keys() & theirs.keys()
    our_lines = [ours[local_rank] for local_rank in shared]
    usual_lines = [theirs[local_rank] for local_rank in shared]
    found = []
    nics, usual_nics = _nic_count(our_lines), _nic_count(usual_lines)
    if nics != usual_nics:
        found.append(f"{'fewer' if nics < usual_nics else 'more'} NICs ({nics}, not {usual_nics})")
    # Sorted, because which local rank sits on the larger node is of no consequence.
    our_counts = sorted(line.cpu_count for line in our_lines)
    usual_counts = sorted(line.cpu_count for line in usual_lines)
    for cpus, usual_cpus in zip(our_counts, usual_counts, strict=True):
        if cpus != usual_cpus:
            found.append(f"{'fewer' if cpus < usual_cpus else 'more'} CPUs (a rank has {cpus}, not {usual_cpus})")
            break
    # A host with fewer ranks has more room for each, so only hosts with the same ranks are compared.
    if ours.keys() == theirs.keys() and (rooms := _unequal_rooms(our_lines, usual_lines)):
        room, usual_room = rooms
        found.append(f"{'less' if room < usual_room else 'more'} room (a rank has {room}GiB, not {usual_room}GiB)")
    return found


def _unequal_rooms(lines: list[RankLine], others: list[RankLine]) -> tuple[float, float] | None:
    """The first two rooms that really differ, in GiB. Only a rank with a strict bind logs its room."""
    rooms, other_rooms = _rooms(lines), _rooms(others)
    if len(rooms) != len(other_rooms):
        return None
    for room, other in zip(rooms, other_rooms, strict=True):
        if not math.isclose(room, other, rel_tol=_EQUAL_ROOM_SHARE, abs_tol=_EQUAL_ROOM_GIB):
            return room, other
    return None


def _rooms(lines: list[RankLine]) -> list[float]:
    return sorted(float(line.room.removesuffix("GiB")) for line in lines if line.room)


def _order_on_host(line: RankLine) -> tuple[int, str]:
    """Ray's actors are all local rank 0 and start in any order, so they are sorted by GPU."""
    return line.who.local_rank or 0, (line.gpu_pci or "") if line.pid else ""


def _bound_ranks(layout: Layout) -> dict[object, RankLine]:
    ranks: dict[object, RankLine] = {}
    for local_rank, lines in groupby(layout.ranks, lambda line: line.who.local_rank):
        for index, line in enumerate(lines):
            if line.is_bound:
                ranks[local_rank, index if line.pid else 0] = line
    return ranks


def _commonness(layout: Layout) -> tuple[float, ...]:
    ranks = layout.ranks
    return len(layout.hosts), len(ranks), _nic_count(ranks), sum(line.cpu_count for line in ranks), sum(_rooms(ranks))


def _shape(line: RankLine) -> object:
    """Devices and CPUs are counted, since addresses differ between equal VMs, and CPU numbers between equal pods."""
    nic_count = len(line.nics or ())
    return line.who.local_rank, line.numa, line.cpu_count, line.memory, nic_count, line.exported, line.status


def _nic_count(lines: Iterable[RankLine]) -> int:
    return len({nic for line in lines for nic in line.nics or ()})
