"""The record of a lab on the user's machine, by which the commands find the lab's VM and touch no other VM."""

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from nemo_numa._cluster.lab.gcloud import Compute
from nemo_numa._cluster.names import Policy, Scheduler
from nemo_numa._cluster.settings import match_flag
from nemo_numa._files.inputs import MIB, read_text
from nemo_numa._files.outputs import save_text, writing
from nemo_numa._files.validation import Schema, invalid_object, validate
from nemo_numa._rank.errors import InputError

_RECORD = "lab.json"
_OTHER_FOLDER = "set XDG_STATE_HOME to a folder that you can write to"


def checked_name(text: str, flag: str) -> str:
    """Return `text` if it has GCP's form for the names of VMs, zones and machine types."""
    form = "lower-case letters, digits and dashes, starting with a letter"
    return match_flag(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", text, flag, form)[0]


def folder_of(name: str) -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state, "nemo-numa", "labs", checked_name(name, "--name")).absolute()


class Lab(Schema):
    name: str
    mark: str  # A random text that the VM carries as a label. It tells our VM from another VM of the same name.
    project: str
    zone: str
    machine_type: str
    gpu_type: str
    gpus: int
    hours: float
    usd_per_hour: float
    scheduler: Scheduler
    policy: Policy
    # When the VM was asked for, in Unix time. It is cleared once the outcome of that request is known.
    requested_at: float | None = None

    @property
    def compute(self) -> Compute:
        return Compute(self.project, self.zone)

    @property
    def folder(self) -> Path:
        return folder_of(self.name)

    @property
    def kubeconfig(self) -> Path:
        return self.folder / "kubeconfig"

    def save(self) -> None:
        with writing(self.folder, _OTHER_FOLDER):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        record = {"schema": 1, **self.model_dump(mode="json")}
        save_text(self.folder / _RECORD, json.dumps(record, indent=2) + "\n", _OTHER_FOLDER)

    def remove_kubeconfig(self) -> None:
        with writing(self.folder, _OTHER_FOLDER):
            self.kubeconfig.unlink(missing_ok=True)

    def forget(self) -> None:
        """Remove the record, the ssh key and the kubeconfig."""
        with writing(self.folder, "remove it yourself"):
            shutil.rmtree(self.folder)


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    """Wait until no other command is changing the lab of this name, and keep the others out during the block."""
    folder = folder_of(name)
    with contextlib.ExitStack() as stack:
        with writing(folder.parent, _OTHER_FOLDER):
            folder.parent.mkdir(parents=True, exist_ok=True)
            # The lock lies beside the lab's folder, because `forget` removes the folder.
            lock = stack.enter_context(open(folder.with_suffix(".lock"), "w"))
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def load_lab(name: str) -> Lab | None:
    path = folder_of(name) / _RECORD
    if not os.path.exists(path):
        return None
    try:
        return validate(Lab, json.loads(read_text(str(path), MIB)), str(path))
    except ValueError:
        raise invalid_object(str(path), "it is not JSON", "remove it, and delete the VM with gcloud") from None


def require_lab(name: str) -> Lab:
    lab = load_lab(name)
    if not lab:
        remedy = "check --name, or make one with nemo-numa cluster lab create"
        raise InputError("no-lab", f"there is no lab {name} in {folder_of(name).parent}", remedy)
    return lab
