"""What the launcher's environment adds to a stack: the ranks' variables and their number."""

import contextlib
import re
from collections.abc import Mapping

from nemo_numa._commands.nccl_test.stacks import PLUGIN_FOLDERS, USUAL_PROCESSES, Stack
from nemo_numa._rank.errors import InputError
from nemo_numa._rank.idsets import parse_id

_FORWARDED = ("NCCL_", "UCX_", "SHARP_", "NVIDIA_", "OMPI_MCA_")
# NVIDIA_ is not among these, because that prefix is also on the keys to NVIDIA's services.
_TUNING = ("NCCL_", "UCX_", "SHARP_", "OMPI_MCA_", "NVIDIA_VISIBLE_DEVICES", "NVIDIA_IMEX_CHANNELS")
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|PWD|CRED|AUTH|PRIVATE|COOKIE|LICEN[CS]E|SIGNATURE", re.IGNORECASE)
# An address, which may hold a password; a list of variables that names a secret; or a long run such as a key has.
_SECRET_VALUE = re.compile(rf"://|\S@|(?:{_SECRET_NAME.pattern})\w*=|[a-z0-9]{{20}}|nvapi-", re.IGNORECASE)
_LIBRARIES = "LD_LIBRARY_PATH"
_LAUNCHER_ONLY = (
    "WORKERS", "GPUS", "NP", "PROFILE", "NAMESPACE", "THREADS", "HOSTFILE", "EXTRA_MPI_ENV",
    "OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM",
)  # fmt: skip
_ASSIGNMENT = r"[A-Za-z_][A-Za-z0-9_]*="


class RankVariables:
    """What the ranks get through mpirun's `-x`. Any user of the host can read mpirun's arguments."""

    def __init__(self, stack: Stack, environ: Mapping[str, str]) -> None:
        self.by_value: dict[str, str] = {}  # `-x NAME=VALUE`. None of these is a secret.
        self.by_name: dict[str, str] = {}  # `-x NAME`, with the value in mpirun's environment.
        # Every key of a stack has one of the forwarded prefixes, so the launcher's own value for it wins here.
        inherited = {name: value for name, value in sorted(environ.items()) if name.startswith(_FORWARDED)}
        extra = extra_variables(environ.get("EXTRA_MPI_ENV", ""))
        libraries = extra.pop(_LIBRARIES, environ.get(_LIBRARIES))
        # An empty entry would mean the working directory.
        if search_path := ":".join(filter(None, [PLUGIN_FOLDERS.get((stack.platform, stack.fabric)), libraries])):
            self.by_value[_LIBRARIES] = search_path
        for name, value in (stack.settings | inherited | extra).items():
            if name in _LAUNCHER_ONLY:
                continue
            # What EXTRA_MPI_ENV sets for the ranks, such as PATH, must not change mpirun itself without need.
            passes_by_name = _may_be_secret(name, value) if name in extra else name in inherited
            (self.by_name if passes_by_name else self.by_value)[name] = value

    @property
    def arguments(self) -> list[str]:
        entries = [*(f"{name}={value}" for name, value in self.by_value.items()), *self.by_name]
        if _LIBRARIES not in self.by_value:
            entries.insert(0, _LIBRARIES)  # mpirun may set it, from its own prefix.
        return [word for entry in entries for word in ("-x", entry)]

    @property
    def shown(self) -> dict[str, str | None]:
        """The variables that pass by name, each with its value only if that tunes the benchmark."""
        return {name: value if _is_tuning(name, value) else None for name, value in self.by_name.items()}

    def get(self, name: str) -> str | None:
        return (self.by_value | self.by_name).get(name)


def _may_be_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name) or _SECRET_VALUE.search(value))


def _is_tuning(name: str, value: str) -> bool:
    return name.startswith(_TUNING) and not _may_be_secret(name, value)


def extra_variables(text: str) -> dict[str, str]:
    """A comma separates entries only before `NAME=`, so `NCCL_IB_HCA=a,b` stays whole."""
    variables = {}
    for word in text.split():
        for entry in re.split(f",(?={_ASSIGNMENT})", word.strip(",")):
            if re.match(_ASSIGNMENT, entry):
                name, _, value = entry.rstrip(",").partition("=")
                variables[name] = value
            elif entry:
                # The entry is not quoted, because it may be the rest of a secret.
                cause = f"entry {len(variables) + 1} of EXTRA_MPI_ENV is not NAME=VALUE"
                raise InputError("bad-option", cause, "separate entries by spaces or commas; a value can hold no space")
    return variables


def process_count(stack: Stack, requested: str | None, environ: Mapping[str, str]) -> int | None:
    if requested is not None:
        return _count("--np", requested)
    if total := environ.get("NP", "").strip():
        return _count("NP", total)
    factors = []
    for name in ("WORKERS", "GPUS"):
        if text := environ.get(name, "").strip():
            factors.append(_count(name, text))
    return factors[0] * factors[1] if len(factors) == 2 else USUAL_PROCESSES.get(stack.platform)


def _count(name: str, text: str) -> int:
    with contextlib.suppress(ValueError):
        if count := parse_id(text, 1 << 31):
            return count
    raise InputError("bad-option", f"{name} cannot be {text[:40]!r}", "give a whole number above 0")
