"""Keeps the mask histories in /run, so that an agent that was killed knows its own work when it starts again."""

import fcntl
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nemo_numa._commands.audit.processes import ProcessKey
from nemo_numa._commands.monitor.agent.mask_history import MaskHistory
from nemo_numa._files.outputs import writing
from nemo_numa._rank.errors import InputError
from nemo_numa._rank.idsets import format_list, parse_list

_REMEDY = "run the agent as root, or give --state-folder a folder that it may write and that has room"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")  # PIDs and start times begin again at each boot.


class StateFile:
    """Only one agent can have a folder's file, because two agents would take each other's masks for the jobs' own."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "masks.json"
        with writing(folder, _REMEDY):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)  # It stays open until the process ends.
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise InputError("agent-running", f"another agent is using {folder}", "stop that agent first") from None
        self._boot = _BOOT_ID.read_text().strip()

    def load(self) -> dict[ProcessKey, MaskHistory]:
        try:
            saved = json.loads(self.path.read_text())
            entries = saved["processes"] if saved["boot"] == self._boot else []
            return {(entry["pid"], entry["start_time"]): _from_json(entry) for entry in entries}
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            remedy = "delete it; processes that were bound then stay bound until they end"
            raise InputError("bad-state-file", f"{self.path} is not a file that the agent can read", remedy) from None

    def save(self, histories: Mapping[ProcessKey, MaskHistory]) -> None:
        """Raises InputError, and then leaves the file as it was."""
        entries = [{"pid": pid, "start_time": time, **_to_json(each)} for (pid, time), each in histories.items()]
        draft = self.path.with_suffix(".draft")
        with writing(self.path, _REMEDY):
            draft.write_text(json.dumps({"boot": self._boot, "processes": entries}))
            draft.replace(self.path)


def _to_json(history: MaskHistory) -> dict[str, Any]:
    return {
        "original": format_list(history.original),
        "current": format_list(history.current or ()),
        "applied": list(map(format_list, history.applied)),
        "pinned": {tid: format_list(mask) for tid, mask in history.pinned.items()},
        "helpers": sorted(history.helpers),
        "released": history.was_released,
    }


def _from_json(entry: dict[str, Any]) -> MaskHistory:
    return MaskHistory(
        original=parse_list(entry["original"]),
        current=parse_list(entry["current"]) or None,
        applied=list(map(parse_list, entry["applied"])),
        pinned={int(tid): parse_list(mask) for tid, mask in entry["pinned"].items()},
        helpers={(pid, start_time) for pid, start_time in entry["helpers"]},
        was_released=entry["released"],
    )
