"""Creating, restarting and deleting the lab's VM, which is the only thing that the lab makes in the cloud.

The VM costs money, so two rules hold. A VM that may exist always has a record. And each change checks its facts again
under a lock, because the user may have left the question before the change open for an hour.
"""

import math
import time
import uuid
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta, timezone

from nemo_numa._cluster.lab.gcloud import Compute, RequestRefused, default_project
from nemo_numa._cluster.lab.machines import DISK_GB, T4, check_quota, choose_machine, gpu_type_named
from nemo_numa._cluster.lab.record import Lab, checked_name, load_lab, locked
from nemo_numa._cluster.names import DEFAULT_SCHEDULER, Object, Policy, Scheduler
from nemo_numa._rank.errors import InputError, counted

DEFAULT_ZONE = "us-central1-a"
DEFAULT_HOURS = 2.0
STOPPED = "TERMINATED"  # GCP's state for a VM that is switched off but still exists.
REQUESTED = "REQUESTED"  # Our state for a VM that was asked for, and that GCP does not list yet.
_LABEL = "nemo-numa-lab"
_SECONDS_TO_APPEAR = 600  # A request that was interrupted may still make a VM for this long.


@dataclass(frozen=True)
class LabRequest:
    """The flags of `lab create`. None means the default for a new lab, and no change for a lab that exists."""

    project: str | None
    zone: str | None
    gpu_type: str | None
    machine_type: str | None
    hours: float | None
    scheduler: Scheduler | None
    policy: Policy | None

    def check_matches(self, lab: Lab) -> None:
        """Raise `lab-exists` if a flag asks for something other than what the existing lab has."""
        flags = asdict(self)
        if self.gpu_type:
            flags["gpu_type"] = gpu_type_named(self.gpu_type).name
        for field, value in flags.items():
            if value not in (None, getattr(lab, field)):
                cause = f"lab {lab.name} exists with another --{field.replace('_', '-')}"
                raise InputError("lab-exists", cause, "delete it first, or choose another --name")


def plan_lab(name: str, request: LabRequest) -> Lab:
    """Choose the machine, and check the name and the quota. Nothing is created or saved."""
    zone = checked_name(request.zone or DEFAULT_ZONE, "--zone")
    if request.machine_type:
        checked_name(request.machine_type, "--machine-type")
    compute = Compute(request.project or default_project(), zone)
    machine = choose_machine(compute, request.machine_type, request.gpu_type)
    _check_name_is_free(compute, name)
    check_quota(compute, machine)
    return Lab(
        name=name,
        mark=uuid.uuid4().hex,
        project=compute.project,
        zone=zone,
        machine_type=machine.name,
        gpu_type=machine.gpu.name,
        gpus=machine.gpus,
        hours=request.hours or DEFAULT_HOURS,
        usd_per_hour=machine.usd_per_hour,
        scheduler=request.scheduler or DEFAULT_SCHEDULER,
        policy=request.policy or Policy.SINGLE_NUMA_NODE,
    )


def _check_name_is_free(compute: Compute, name: str) -> None:
    if compute.vm(name):
        cause = f"{compute.project} already has a VM {name} in {compute.zone}, and no lab here has a record of it"
        raise InputError("lab-exists", cause, "choose another --name")


def _changed_meanwhile(name: str) -> InputError:
    cause = f"the lab {name} was changed by something else while this command waited, so this command changed nothing"
    return InputError("lab-changed", cause, "see nemo-numa cluster lab status, and repeat the command")


def _seconds_pending(lab: Lab) -> float:
    """How much longer an interrupted request may still make the lab's VM. It is 0 if no request is open."""
    if lab.requested_at is None:
        return 0
    return max(lab.requested_at + _SECONDS_TO_APPEAR - time.time(), 0)


def _check_not_pending(lab: Lab) -> None:
    """Call this before dropping the record of a lab whose VM is not listed."""
    if seconds := _seconds_pending(lab):
        cause = (
            f"the request for the VM {lab.name} in {lab.project}, {lab.zone} got no answer, "
            "so the VM may still appear and cost money; its record is kept"
        )
        wait = counted(math.ceil(seconds / 60), "minute")
        remedy = f"repeat the command once nemo-numa cluster lab status shows the VM, or in {wait}"
        raise InputError("lab-pending", cause, remedy)


def _same_machine(first: Lab, second: Lab) -> bool:
    ignored = {"mark", "requested_at"}
    return first.model_dump(exclude=ignored) == second.model_dump(exclude=ignored)


def create_vm(lab: Lab, earlier: Lab | None) -> Lab:
    """Make the planned lab's VM, and return the lab as it was recorded.

    `earlier` is the record that had this name when the lab was planned. The caller found no VM for that record.
    """
    with locked(lab.name):
        if load_lab(lab.name) != earlier or (earlier and find_vm(earlier)):
            raise _changed_meanwhile(lab.name)
        _check_name_is_free(lab.compute, lab.name)
        is_retry = False
        if earlier and _seconds_pending(earlier) and _same_machine(earlier, lab):
            # A zone holds one VM of a name. With the same mark, that VM is ours whichever request makes it.
            lab = lab.model_copy(update={"mark": earlier.mark})
            is_retry = True
        elif earlier:
            _check_not_pending(earlier)

        # The record comes first, so that an interrupted request leaves no VM that `delete` doesn't know.
        lab.model_copy(update={"requested_at": time.time()}).save()
        lab.remove_kubeconfig()  # It belongs to an earlier VM.
        try:
            lab.compute.change_vm("create", lab.name, *_create_flags(lab))
        except RequestRefused:
            if not is_retry:  # The refusal of a retry says nothing about the first request.
                lab.save()
            raise
        lab.save()
    return lab


def resume_vm(lab: Lab, *, start: bool) -> Lab:
    """Take up a lab whose VM was found, and start the VM if it is stopped. Return the lab as it is now recorded."""
    with locked(lab.name):
        recorded = load_lab(lab.name)
        if recorded is None or recorded.mark != lab.mark or (start and not find_vm(lab)):
            raise _changed_meanwhile(lab.name)
        lab = lab.model_copy(update={"requested_at": None})
        if lab != recorded:
            lab.save()
        if start:
            lab.compute.change_vm("start", lab.name)
    return lab


def delete_lab(lab: Lab, *, vm_confirmed: bool) -> bool:
    """Delete the VM and the record, and return whether there was a VM. `vm_confirmed` is the user's yes."""
    with locked(lab.name):
        recorded = load_lab(lab.name)
        if recorded is None or recorded.mark != lab.mark:
            raise _changed_meanwhile(lab.name)
        vm = find_vm(lab)
        if vm and not vm_confirmed:
            raise _changed_meanwhile(lab.name)
        if vm:
            lab.compute.change_vm("delete", lab.name)
        elif not vm_confirmed:  # A VM that the user was asked about has existed, so its request is not open.
            _check_not_pending(recorded)
        lab.forget()
    return bool(vm)


def _create_flags(lab: Lab) -> list[str]:
    flags = [
        f"--machine-type={lab.machine_type}",
        f"--labels={_LABEL}={lab.mark}",
        "--provisioning-model=SPOT",
        "--instance-termination-action=DELETE",
        f"--max-run-duration={round(lab.hours * 3600)}s",
        "--maintenance-policy=TERMINATE",
        # Ubuntu 24.04's kernel keeps a rank's affinity when the kubelet rewrites the cpuset, unlike Debian 12's.
        "--image-project=ubuntu-os-cloud",
        "--image-family=ubuntu-2404-lts-amd64",
        f"--boot-disk-size={DISK_GB}GB",
        "--boot-disk-type=pd-balanced",
        "--no-service-account",
        "--no-scopes",
        # gcloud then puts our ssh key on the VM and not on the whole project, and can check the VM's host key.
        "--metadata=block-project-ssh-keys=TRUE,enable-guest-attributes=TRUE",
    ]
    if lab.gpu_type == T4.name:
        flags.append(f"--accelerator=type={lab.gpu_type},count={lab.gpus}")
    return flags


def find_vm(lab: Lab) -> Object | None:
    """The lab's VM, or None. A VM with the lab's name but without the lab's mark is somebody else's."""
    vm = lab.compute.vm(lab.name)
    if vm and vm.get("labels", {}).get(_LABEL) == lab.mark:
        return vm
    return None


def usage(lab: Lab, vm: Object | None) -> Object:
    """The VM's state, and the time and money spent. Time during which the VM was stopped is counted too."""
    if not vm:
        state = REQUESTED if _seconds_pending(lab) else "GONE"
        return {"state": state, "elapsed_seconds": None, "estimated_usd": None, "deletes_at": None}
    elapsed = datetime.now(timezone.utc) - _time(vm["creationTimestamp"])
    seconds = max(0, round(elapsed.total_seconds()))
    deletes_at = None
    if vm["status"] != STOPPED:  # The time limit counts from each start.
        started = _time(vm.get("lastStartTimestamp") or vm["creationTimestamp"])
        deletes_at = (started + timedelta(hours=lab.hours)).isoformat(timespec="seconds")
    cost = round(seconds / 3600 * lab.usd_per_hour, 2)
    return {"state": vm["status"], "elapsed_seconds": seconds, "estimated_usd": cost, "deletes_at": deletes_at}


def _time(text: str) -> datetime:
    return datetime.strptime(text, "%Y-%m-%dT%H:%M:%S.%f%z").astimezone(timezone.utc)
