"""Whose a process is: its pod, or its Slurm job and its user.

Slurm's daemon and the cgroup are asked first, because a job can write anything into its environment.
"""

import os
import pwd
import re
from collections.abc import Mapping
from dataclasses import dataclass

from nemo_numa._rank.host.cgroup import read_groups
from nemo_numa._rank.host.containers import inner_pid
from nemo_numa._rank.host.process import Process
from nemo_numa._rank.host.tree import Tree

# The kubelet names a pod's cgroup, so containerd and CRI-O agree. Under systemd the name is
# kubepods-burstable-podUID.slice, with underscores in the UID. Under cgroupfs it is podUID.
# A static pod's UID has no dashes.
_POD_UID = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})\b")
# Cgroup v1 has /slurm/uid_1000/job_42/step_0, and v2 has /system.slice/slurmstepd.scope/job_42/step_0.
_SLURM_JOB = re.compile(r"slurm.*?/job_(\d+)\b")
# Slurm 26.05 has an opaque id in place of job_42. But each step's daemon has a title such as "slurmstepd: [42.0]".
_STEP_TITLE = re.compile(r"slurmstepd: \[(\d+)\.")
_POD_LOGS = "/var/log/pods"  # The kubelet keeps a folder NAMESPACE_NAME_UID here for each pod.
_OWN_NAMESPACE = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
_LONGEST_NAME = 253  # Kubernetes allows no longer name.


@dataclass(frozen=True)
class Owner:
    """None stands for what is unknown or doesn't apply. The first four names are dcgm-exporter's."""

    namespace: str | None = None
    pod: str | None = None
    pod_uid: str | None = None
    hpc_job: str | None = None
    user: str | None = None
    partition: str | None = None
    account: str | None = None


def owner_of(pid: int, tree: Tree) -> Owner:
    process = Process(pid)
    groups, environ = read_groups(tree, pid), process.environment() or {}
    job = slurm_job_of(pid, tree) or _as_name(environ.get("SLURM_JOB_ID"))
    partition, account = (_as_name(environ.get(f"SLURM_JOB_{name}")) for name in ("PARTITION", "ACCOUNT"))
    submitter = _as_name(environ.get("SLURM_JOB_USER"))
    pod_uid = _pod_uid(groups)
    if not pod_uid and "KUBERNETES_SERVICE_HOST" not in environ:
        return Owner(hpc_job=job, user=_user(process, submitter), partition=partition, account=account)

    namespace, pod = _logged_pod(tree, pod_uid) or _pod_by_its_own_account(tree, groups, environ)
    # The uid of a pod's process means nothing on the host, unless Slurm runs in the pod.
    return Owner(namespace, pod, pod_uid, job, submitter, partition, account)


def slurm_job_of(pid: int, tree: Tree) -> str | None:
    """The id of the process's job, from sources other than its environment."""
    # A job may start a program with the same title, so the outermost one counts.
    for ancestor in reversed(list(Process(pid).ancestors())):
        if _is_step_daemon(ancestor) and (found := _STEP_TITLE.match("".join(ancestor.command()))):
            return found[1]
    found = _SLURM_JOB.search(read_groups(tree, pid))
    return found[1] if found else None


def namespace_of(pid: int, tree: Tree) -> str | None:
    """The namespace of the process's pod, from sources other than its environment."""
    pod = _logged_pod(tree, _pod_uid(read_groups(tree, pid)))
    return pod[0] if pod else None


def real_uid(process: Process) -> int | None:
    uids = process.status("Uid").split()
    return int(uids[0]) if uids else None


def _is_step_daemon(process: Process) -> bool:
    """A process of another user, or of a container's root, has only taken the name."""
    is_named_so = process.status("Name") == "slurmstepd"
    return is_named_so and real_uid(process) in (0, os.getuid()) and inner_pid(process) == process.pid


def _pod_uid(groups: str) -> str | None:
    found = _POD_UID.search(groups)
    return found[1].replace("_", "-") if found else None


def _logged_pod(tree: Tree, uid: str | None) -> tuple[str, str] | None:
    for folder in tree.names(_POD_LOGS):
        parts = folder.split("_")
        if len(parts) == 3 and parts[2] == uid:
            return parts[0], parts[1]
    return None


def _pod_by_its_own_account(tree: Tree, groups: str, environ: Mapping[str, str]) -> tuple[str | None, str | None]:
    """For where the kubelet's folders can't be seen, as under `kubectl exec`."""
    namespace = environ.get("POD_NAMESPACE")
    # Only our own container's file is read. Another container could make its file a link to one of the host's secrets.
    if not namespace and groups == read_groups(tree):
        namespace = tree.optional(_OWN_NAMESPACE, str)
    return _as_name(namespace), _as_name(environ.get("POD_NAME") or environ.get("HOSTNAME"))


def _user(process: Process, submitter: str | None) -> str | None:
    """The account that runs the process. Slurm's variable names the user where that account is root or has no name."""
    uid = real_uid(process)
    if uid is None:
        return None
    if submitter and uid == 0:
        return submitter
    try:
        return _as_name(pwd.getpwuid(uid).pw_name)
    except KeyError:
        return submitter or str(uid)


def _as_name(text: str | None) -> str | None:
    """A variable can hold any bytes, and one label that isn't UTF-8 makes Prometheus drop the whole scrape."""
    return text[:_LONGEST_NAME].encode(errors="replace").decode() if text else None
