"""The NCCL, UCX and SHARP settings for each platform and fabric."""

import itertools
from dataclasses import asdict, dataclass

from nemo_numa._rank.errors import InputError, Notice

CHOICES = {"platform": ("gb", "hgx", "vr"), "fabric": ("ib", "nonvlink", "nvl", "roce"), "collnet": ("off", "sharp")}

# Each row has a condition and settings. {"fabric": "roce nvl"} holds for every stack whose fabric is roce or nvl.
_SETTINGS: tuple[tuple[dict[str, str], str], ...] = (
    ({}, "NCCL_SOCKET_IFNAME=eth0 NCCL_IB_HCA=ibp"),
    ({"fabric": "ib"}, "UCX_NET_DEVICES=ibp0:1,ibp1:1,ibp2:1,ibp3:1,ibp4:1,ibp5:1,ibp6:1,ibp7:1"),
    ({"fabric": "ib"}, "SHARP_COLL_ENABLE_PCI_RELAXED_ORDERING=1"),
    ({"fabric": "ib", "collnet": "off"}, "NCCL_NET_PLUGIN=none NCCL_COLLNET_ENABLE=0"),
    ({"fabric": "ib", "collnet": "sharp"}, "NCCL_ALGO=COLLNETCHAIN NCCL_COLLNET_ENABLE=1"),
    ({"fabric": "roce nvl nonvlink"}, "UCX_TLS=tcp UCX_NET_DEVICES=eth0 OMPI_MCA_coll_hcoll_enable=0"),
    ({"fabric": "roce nvl"}, "NCCL_NET_PLUGIN=none"),
    ({"fabric": "roce nonvlink"}, "NCCL_IB_NET_LATENCY=50 NCCL_IB_ADAPTIVE_ROUTING=1 NCCL_NVLS_NCHANNELS=24"),
    ({"fabric": "roce nonvlink"}, "NCCL_P2P_NET_CHUNKSIZE=524288 NCCL_NVLS_CHUNKSIZE=262144"),
    ({"fabric": "roce nonvlink"}, "NCCL_IB_ADDR_FAMILY=AF_INET6 NCCL_IB_TC=96"),
    ({"fabric": "roce"}, "NCCL_NVLSTREE_MAX_CHUNKSIZE=262144 NCCL_IB_ADDR_RANGE=fd02::/16"),
    ({"fabric": "nonvlink"}, "NVIDIA_IMEX_CHANNELS=0 NCCL_MNNVL_ENABLE=1 NCCL_CUMEM_ENABLE=1"),
    ({"fabric": "nonvlink"}, "NCCL_SHM_DISABLE=1 NCCL_P2P_DISABLE=1 NCCL_TESTS_SPLIT_MASK=0x3"),
    ({"platform": "gb", "fabric": "nvl"}, "NVIDIA_IMEX_CHANNELS=0 NCCL_NET_GDR_C2C=1 NCCL_MNNVL_ENABLE=1"),
    ({"platform": "gb", "fabric": "nvl"}, "NCCL_CUMEM_ENABLE=1 NCCL_SHM_DISABLE=0"),
)
PLUGIN_FOLDERS = {("gb", "roce"): "/opt/hpcx/nccl_spectrum-x_plugin/lib"}
USUAL_PROCESSES = {"hgx": 64, "vr": 64}  # On gb, mpirun fills the hostfile's slots.


@dataclass(frozen=True)
class Stack:
    """One combination of platform, fabric and in-network reduction, which decides the ranks' variables."""

    platform: str
    fabric: str
    collnet: str

    @property
    def flags(self) -> str:
        return " ".join(f"--{name} {value}" for name, value in asdict(self).items())

    @property
    def settings(self) -> dict[str, str]:
        settings: dict[str, str] = {}
        for conditions, assignments in _SETTINGS:
            if all(getattr(self, key) in values.split() for key, values in conditions.items()):
                settings |= dict(assignment.split("=", 1) for assignment in assignments.split())
        return settings

    @property
    def warnings(self) -> list[Notice]:
        if self.collnet == "sharp" and self.fabric != "ib":
            return [Notice("sharp-unused", "--collnet sharp changes nothing unless the fabric is ib", "drop it")]
        return []


def all_stacks() -> list[Stack]:
    return [Stack(*values) for values in itertools.product(*CHOICES.values())]


def choose_stack(platform: str | None, fabric: str | None, collnet: str) -> Stack:
    given = (platform, fabric, collnet)
    for (name, choices), value in zip(CHOICES.items(), given, strict=True):
        if value not in choices:
            cause = f"--{name} is required" if value is None else f"--{name} cannot be {value!r}"
            raise InputError("bad-option", cause, f"give one of {', '.join(choices)}; --list-stacks shows them all")
    return Stack(*map(str, given))
