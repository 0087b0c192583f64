"""What the XML readers share: the kinds of NIC, the partitions of a GPU, and the order of the GPUs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from nemo_numa._rank.machine import Gpu
from nemo_numa._rank.pci import AMAZON, address_order

_MELLANOX = 0x15B3
_MOST_PARTITIONS = 8  # A PCI device has that many functions, and an MI300X that many compute dies.


def is_efa(vendor: int | None, device: int | None) -> bool:
    return vendor == AMAZON and (device or 0) >> 4 == 0xEFA


def is_dpu(vendor: int | None, device: int | None) -> bool:
    """Every BlueField's network function has an id from a2d0 to a2df."""
    return vendor == _MELLANOX and (device or 0) >> 4 == 0xA2D


def check_unique(names: Iterable[str | None], what: str) -> None:
    for name, count in Counter(names).items():
        if name and count > 1:
            raise ValueError(f"it lists the {what} {name[:100]} more than once")


def in_order(packages: Iterable[tuple[Gpu, Sequence[int]]]) -> tuple[Gpu, ...]:
    """The GPUs in the runtime's order, or by address if any lacks a number.

    Each PCI device comes with the runtime's numbers for it: none, one, or one for each of its partitions.
    """
    gpus: list[Gpu] = []
    numbers: list[int] = []
    for package, own in packages:
        gpus += _partitions(package, len(own))
        numbers += sorted(own)
    check_unique((gpu.location.address for gpu in gpus), "GPU")
    places = sorted(range(len(gpus)), key=lambda place: address_order(gpus[place].location.address))
    if len(numbers) == len(gpus):
        places.sort(key=lambda place: numbers[place])
    return tuple(gpus[place] for place in places)


def _partitions(package: Gpu, count: int) -> list[Gpu]:
    """ROCm shows each partition of an AMD GPU as a GPU of its own.

    As in AMD's driver, a partition has its number in place of the PCI function: the third partition of 0000:02:00.0
    is 0000:02:00.2.
    """
    address = package.location.address
    if count <= 1 or not address:
        return [package]
    if count > _MOST_PARTITIONS:
        raise ValueError(f"it gives the GPU {address} {count} partitions, and a GPU has at most 8")
    locations = (replace(package.location, address=f"{address[:-1]}{number}") for number in range(count))
    return [replace(package, location=location) for location in locations]
