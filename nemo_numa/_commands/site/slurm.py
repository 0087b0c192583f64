"""The monitor as a systemd unit, for Slurm's nodes and any other host."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from nemo_numa._commands.monitor import STATE_FOLDER
from nemo_numa._commands.site import NAME, Installation, Step, capabilities
from nemo_numa._rank.errors import InputError

DEFAULT_PROGRAM = "/opt/nemo-numa/bin/nemo-numa"
_UNIT = f"{NAME}.service"
_SYSTEMDS_PATH = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"]

_TEMPLATE = """\
# Written by `nemo-numa site slurm`.
[Unit]
Description=NUMA placement of GPU processes
After=network.target

[Service]
ExecStart={command}
Restart=on-failure
RestartSec=5
SuccessExitStatus=143
# Only the main process is told to stop. It ends its own children, and undoes any bindings.
KillMode=mixed
# Set no CPUQuota and no Nice. A monitor that waits for a CPU while it reads a job's memory would stall that job.
MemoryMax=512M
OOMPolicy=continue

{account}
CapabilityBoundingSet={capabilities}
NoNewPrivileges=yes
ProtectSystem=strict
ProtectHome=read-only
ProtectKernelTunables=yes
ProtectControlGroups=yes
# These are the system calls by which CAP_SYS_PTRACE would let the monitor control a process.
SystemCallFilter=~@debug process_vm_readv process_vm_writev
SystemCallErrorNumber=EPERM
SystemCallArchitectures=native

[Install]
WantedBy=multi-user.target
"""
_AGENTS_ACCOUNT = f"""\
# The agent is root, since Slurm's PrivateData setting may hide other users' jobs from any other account.
User=root
# This folder holds the processes' original masks, which the next start needs after a crash.
RuntimeDirectory={Path(STATE_FOLDER).name}
RuntimeDirectoryMode=0700
RuntimeDirectoryPreserve=yes"""


def slurm_installation(
    folder: Path, *, program: str, binds: bool, partitions: Sequence[str], listen: str
) -> Installation:
    # systemd refuses a program whose path has a quote or a backslash, and takes a $ in it literally.
    if not (program.startswith("/") and program.isprintable()) or re.search(r"""["'\\$]""", program):
        remedy = "give an absolute path with no quote, backslash or $"
        raise InputError("invalid-option", f"--program is {program!r}", remedy)
    words = [program, "monitor", f"--listen={listen}"]
    granted = " ".join(f"CAP_{name}" for name in capabilities(binds=binds))
    account = f"DynamicUser=yes\nAmbientCapabilities={granted}"
    if binds:
        words += ["--bind", *(f"--partition={name}" for name in partitions)]
        account = "\n".join([_AGENTS_ACCOUNT, *(f"Environment={_quoted(each)}" for each in _slurms_variables())])
    command = " ".join(_quoted(word.replace("$", "$$")) for word in words)
    unit = _TEMPLATE.format(command=command, account=account, capabilities=granted)

    installed = f"/etc/systemd/system/{_UNIT}"
    start = (
        f"install -m 644 {shlex.quote(str(folder / _UNIT))} {installed}",
        "systemctl daemon-reload",
        f"systemctl enable {NAME}",
        f"systemctl restart {NAME}",
    )
    steps = [
        Step(f"Install nemo-numa[monitor] on each GPU node, so that the node has {program}."),
        Step("On each GPU node, as root:", start),
        Step("Read its log:", (f"journalctl --unit {NAME}",)),
    ]
    stop = (f"systemctl disable --now {NAME}", f"rm {installed}")
    return Installation({_UNIT: unit}, steps, [Step("On each GPU node. Running jobs get their CPUs back:", stop)])


def _slurms_variables() -> list[str]:
    """What the agent needs to run Slurm's commands as this shell runs them. A unit inherits no variables."""
    variables = []
    squeue = shutil.which("squeue")
    if squeue and (folder := os.path.dirname(os.path.abspath(squeue))) not in _SYSTEMDS_PATH:
        variables.append(f"PATH={':'.join([*_SYSTEMDS_PATH, folder])}")
    if configuration := os.environ.get("SLURM_CONF"):
        variables.append(f"SLURM_CONF={os.path.abspath(configuration)}")
    return [variable for variable in variables if variable.isprintable()]


def _quoted(word: str) -> str:
    """One word of a unit's setting, by systemd.syntax(7). A % would start a specifier."""
    if re.fullmatch(r"[\w/=:.,-]+", word, re.ASCII):
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
