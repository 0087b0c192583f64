"""What the models of the schedulers and of the kubelet share: verdicts, counting zones, and explaining a failure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum

from nemo_numa._cluster.model.quantity import Amounts, format_amounts, format_quantity
from nemo_numa._cluster.model.topology import Zone

Zones = Sequence[Zone]
ZonesById = dict[int, Zone]  # A model updates one such dict as it allocates.
# The most sets of one width that are tried. 16 zones have at most this many, and by default a kubelet accepts 8 zones.
MAX_SETS = 12_870
MAX_SCORE = 100  # The most that a scheduler's plugin gives a node.


class Verdict(str, Enum):
    """What becomes of a pod on a node. The best verdict comes first."""

    FITS = "fits"  # The pod runs now, aligned.
    UNCHECKED = "unchecked"  # The pod runs, perhaps unaligned.
    WAITS = "waits"  # The pod stays Pending for now.
    REFUSED = "refused"  # The scheduler sends the pod to the node, and the kubelet fails it.
    NEVER = "never"  # The pod would stay Pending even if the node were empty.

    @property
    def runs(self) -> bool:
        return self in (Verdict.FITS, Verdict.UNCHECKED)


@dataclass(frozen=True)
class Rejection:
    """Why a scheduler or a kubelet turns a pod away."""

    message: str  # In the words of the program that rejects the pod.
    needs: Amounts | None = None  # The amounts that found no place. None if amounts are not the cause.
    zones: Zones = ()  # The zones, as the pod's earlier containers left them.
    width: int = 1  # How many zones the amounts had to fit in.

    @property
    def code(self) -> str:
        """The kubelet's messages begin with the reason that it gives the pod."""
        return self.message.split()[0].rstrip(":")

    def explain(self, label: str) -> str:
        """The message, with the amounts that are short. `label` introduces the zones' amounts, as in "free now"."""
        if self.needs is None:
            return self.message
        short = {}
        for name, need in self.needs.items():
            roomiest = sorted((zone.free.get(name, 0) for zone in self.zones), reverse=True)[: self.width]
            if sum(roomiest) < need:
                short[name] = need
        needs = short or self.needs  # Each resource may fit in some zone while no zone holds them all.
        place = "one zone" if self.width == 1 else f"{self.width} zones"
        counts = "; ".join(describe_free(name, self.zones) for name in sorted(needs))
        return f"{self.message}: needs {format_amounts(needs)} in {place}; {label}: {counts}"


def describe_free(resource: str, zones: Zones) -> str:
    """Such as "cpu node-0=2 node-1=46"."""
    listed = []
    for zone in zones:
        if resource in zone.free:
            listed.append(f"{zone.name}={format_quantity(resource, zone.free[resource])}")
    return f"{resource} {' '.join(listed) or 'in no zone'}"


def take_in_order(zones: ZonesById, ids: Iterable[int], resource: str, need: int) -> None:
    """Take `need` from these zones. Each zone is emptied before the next one is touched."""
    for zone in ids:
        taken = min(need, zones[zone].free.get(resource, 0))
        zones[zone] = zones[zone].without({resource: taken})
        need -= taken


def fewest_zones(need: int, sizes: Iterable[int]) -> int | None:
    """How many zones of these sizes it takes to hold `need`. Zones of 4 and 4 GPUs hold 3 GPUs in one, and 5 in two."""
    held = 0
    for count, size in enumerate(sorted(sizes, reverse=True), 1):
        held += size
        if held >= need:
            return count
    return None
