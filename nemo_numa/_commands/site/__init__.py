"""The files that run `nemo-numa monitor` on every GPU node of a cluster, with or without `--bind`."""

from dataclasses import dataclass

NAME = "nemo-numa-monitor"  # Of the unit, and of the DaemonSet and its namespace.


@dataclass(frozen=True)
class Step:
    text: str
    commands: tuple[str, ...] = ()


@dataclass(frozen=True)
class Installation:
    """What a `site` command produces: files to review, the steps that install them, and the steps that undo that."""

    files: dict[str, str]  # Texts by file name.
    steps: list[Step]
    undo: list[Step]


def capabilities(*, binds: bool) -> list[str]:
    """SYS_PTRACE opens another user's memory map, and with DAC_READ_SEARCH also its environment and its list of files.

    SYS_NICE sets another user's CPU masks.
    """
    return ["SYS_PTRACE", "DAC_READ_SEARCH", *(["SYS_NICE"] if binds else [])]
