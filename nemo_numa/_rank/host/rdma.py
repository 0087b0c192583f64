"""RDMA ports, from /sys/class/infiniband. Nothing here raises: a port that can't be read is merely unusable."""

import os
from collections import defaultdict
from collections.abc import Mapping

from ..machine import Port
from ..pci import AMAZON
from .devices import as_address, read_id, read_location
from .tree import Tree

RDMA_DEVICES = "/sys/class/infiniband"
_VERBS = "/sys/class/infiniband_verbs"
_KINDS = {"InfiniBand": "infiniband", "Ethernet": "roce"}
_CONNECTX_7 = 0x1021
_NO_GID = "it has no address (its GIDs are all zero), as when its network interface is outside this container"
_MANAGES_NVSWITCH = "it manages the host's NVSwitches, and leads to no other host"


def read_ports(tree: Tree, *, with_product_data: bool = False) -> tuple[Port, ...]:
    """A card's product data comes slowly from its firmware, so ask for that only where the choice of ports counts."""
    verbs = {tree.optional(f"{_VERBS}/{name}/ibdev", str): name for name in tree.names(_VERBS)}
    ports = []
    for name in tree.names(RDMA_DEVICES):
        folder = f"{RDMA_DEVICES}/{name}"
        device = f"{folder}/device"
        location = read_location(tree, _address(tree, folder), device)
        is_efa = read_id(tree, device, "vendor") == AMAZON or name.startswith("efa")
        can_open = _can_open(tree, name, verbs)
        for number in tree.numbered(f"{folder}/ports", ""):
            port = f"{folder}/ports/{number}"
            link_layer = tree.optional(f"{port}/link_layer", str) or ""
            kind = "efa" if is_efa else _KINDS.get(link_layer, "other")
            state = tree.optional(f"{port}/state", _state) or "UNREADABLE"
            rate = _rate(tree.optional(f"{port}/rate", str) or "")
            defect = _NO_GID if kind == "roce" and state == "ACTIVE" and _lacks_gids(tree, port) else None
            ports.append(Port(name, number, location, kind, state, rate, can_open=can_open, defect=defect))
    for card in _infiniband_cards(ports):
        if _is_nvswitch_bridge(tree, card, with_product_data):
            for each in card:
                each.defect = _MANAGES_NVSWITCH
    return tuple(ports)


def _lacks_gids(tree: Tree, port: str) -> bool:
    """In a container the first entries are often zero, and a later one is not."""
    indices = tree.numbered(f"{port}/gids", "")
    gids = (tree.optional(f"{port}/gids/{index}", str) for index in indices)
    return bool(indices) and all(gid is not None and not gid.strip("0:") for gid in gids)


def _infiniband_cards(ports: list[Port]) -> list[list[Port]]:
    """The ports of each card. A card's PCI functions differ only in the last digit of their addresses."""
    cards = defaultdict(list)
    for port in ports:
        if port.kind == "infiniband":
            cards[(port.location.address or "").rpartition(".")[0] or port.name].append(port)
    return list(cards.values())


def _is_nvswitch_bridge(tree: Tree, card: list[Port], with_product_data: bool) -> bool:
    """B200 and B300 hosts manage their NVSwitches through a ConnectX-7, which looks like any InfiniBand card.

    NVIDIA marks that card with SMDL=SW_MNG in the vital product data of some of its functions. Only root may read that
    data. Anyone can see that the card has four InfiniBand functions, where a network card has at most two.
    """
    devices = {port.location.address: f"{RDMA_DEVICES}/{port.name}/device" for port in card}.values()
    if len(devices) >= 4 and all(read_id(tree, device, "device") == _CONNECTX_7 for device in devices):
        return True
    return with_product_data and any("SW_MNG" in (tree.optional(f"{device}/vpd", str) or "") for device in devices)


def read_nccl_filter(tree: Tree, environ: Mapping[str, str]) -> str:
    """The NCCL_IB_HCA that NCCL would take from its files. A site lists its compute ports there."""
    if "NCCL_IB_HCA" in environ:
        return ""
    users_file = environ.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf")
    for path in (users_file, "/etc/nccl.conf"):
        for line in (tree.optional(path, str) or "").splitlines():
            name, _, value = line.partition("=")
            if name == "NCCL_IB_HCA":
                return value.strip()
    return ""


def _address(tree: Tree, folder: str) -> str | None:
    """The NIC's PCI address: the last address in its sysfs links, since a subfunction hangs below its PCI device."""
    steps = f"{tree.link(folder)}/{tree.link(f'{folder}/device')}".split("/")
    for step in reversed(steps):
        if address := as_address(step):
            return address
    return None


def _can_open(tree: Tree, name: str, verbs: dict[str | None, str]) -> bool | None:
    files = [verbs[name]] if name in verbs else tree.names(f"{RDMA_DEVICES}/{name}/device/infiniband_verbs")
    if files:
        return tree.can_open(f"/dev/infiniband/{files[0]}")
    if tree.root and not verbs:
        return None  # A copy may just have left the verbs class out.
    return False


def active_interfaces(tree: Tree) -> list[str]:
    names = tree.names("/sys/class/net")
    return [name for name in names if tree.optional(f"/sys/class/net/{name}/operstate", str) == "up"]


def _state(text: str) -> str:
    return text.rpartition(" ")[2]  # The text is such as "4: ACTIVE".


def _rate(text: str) -> float | None:
    """The Gb/s in a text such as "400 Gb/sec (4X NDR)". 0 if the text has none, and None if the rate is unknown.

    The kernel reports any speed that is newer than itself as SDR, so "10 Gb/sec (4X SDR)" may be an 800 Gb/s port.
    Only "1X SDR" is really slow Ethernet.
    """
    if text.endswith("X SDR)") and "(1X" not in text:
        return None
    try:
        rate = float(text.partition(" ")[0])
    except ValueError:
        return 0.0
    return rate if 0 < rate < 1e9 else 0.0
