"""What the XML readers share: the kinds of NIC, the partitions of a GPU, and the order of the GPUs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from nemo_numa._rank.machine import Gpu, Location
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


def partition_locations(package: Location, count: int) -> list[Location]:
    """Where the partitions of one AMD GPU sit. ROCm shows each partition as a GPU of its own.

    As in AMD's driver, a partition has its number in place of the PCI function: the third partition of 0000:02:00.0
    is 0000:02:00.2.
    """
    if count <= 1 or not package.address:
        return [package]
    if count > _MOST_PARTITIONS:
        raise ValueError(f"it gives the GPU {package.address} {count} partitions, and a GPU has at most 8")
    return [replace(package, address=f"{package.address[:-1]}{number}") for number in range(count)]


def in_order(gpus: Sequence[Gpu], numberings: Iterable[Sequence[int | None]]) -> tuple[Gpu, ...]:
    """The GPUs, sorted by the first of `numberings` that has a number for every GPU, or else by address."""
    check_unique((gpu.location.address for gpu in gpus), "GPU")
    by_address = sorted(range(len(gpus)), key=lambda place: address_order(gpus[place].location.address))
    for numbers in numberings:
        if None not in numbers:
            return tuple(gpus[place] for place in sorted(by_address, key=lambda place: numbers[place] or 0))
    return tuple(gpus[place] for place in by_address)
