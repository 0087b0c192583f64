"""The files that run `nemo-numa monitor` on every GPU node of a cluster, with or without `--bind`."""

NAME = "nemo-numa-monitor"  # Of the unit, and of the DaemonSet and its namespace.


def capabilities(*, binds: bool) -> list[str]:
    """SYS_PTRACE opens another user's memory map, and with DAC_READ_SEARCH also its environment and its list of files.

    SYS_NICE sets another user's CPU masks.
    """
    return ["SYS_PTRACE", "DAC_READ_SEARCH", *(["SYS_NICE"] if binds else [])]
