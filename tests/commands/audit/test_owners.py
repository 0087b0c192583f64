"""Whose a process is, from its cgroup and its environment."""

import os
import pwd
import shutil
import subprocess

import pytest

from nemo_numa._commands.audit.owners import owner_of
from nemo_numa._rank.host.tree import Tree
from tests.support.machines import Sysfs

UID = "8dbc5577-d0e2-4706-8787-57d52c03ddf2"
SLICE = f"kubepods-burstable-pod{UID.replace('-', '_')}.slice"
CONTAINER = "ee8247ebce1c2d2a855e27e5de33b61c385f92ecbfb32387aabc9eb56c47b7e7"
ME = pwd.getpwuid(os.getuid()).pw_name


@pytest.fixture
def sysfs(tmp_path):
    return Sysfs(tmp_path)


@pytest.fixture
def owner(sysfs):
    """What is known of the owner of a process that has this cgroup. Real cgroups are read in the guest."""

    def owner(groups, in_ours=False, **env):
        with subprocess.Popen([shutil.which("cat")], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            # /proc shows a new program's environment only once the kernel has finished starting that program.
            os.write(process.stdin.fileno(), b"\n")
            process.stdout.readline()
            sysfs.write(f"/proc/{process.pid}/cgroup", groups)
            sysfs.write("/proc/self/cgroup", groups if in_ours else "0::/")
            found = owner_of(process.pid, Tree(str(sysfs.root)))
        return {key: value for key, value in vars(found).items() if value is not None}

    return owner


@pytest.mark.parametrize(
    "groups",
    [
        f"0::/kubepods.slice/kubepods-burstable.slice/{SLICE}/cri-containerd-{CONTAINER}.scope",
        f"0::/kubepods.slice/kubepods-burstable.slice/{SLICE}/crio-{CONTAINER}.scope/container",
        f"0::/../../{SLICE}/crio-{CONTAINER}.scope",  # As another pod sees it.
        f"0::/system.slice/containerd.service/{SLICE}:cri-containerd:{CONTAINER}",
        f"4:memory:/kubepods/besteffort/pod{UID}/{CONTAINER}\n0::/",
        f"0::/kubepods/pod{UID}/crio-{CONTAINER}",
    ],
)
def test_a_pod_is_named_by_the_kubelet_whatever_it_says_itself(owner, sysfs, groups):
    for folder in ("lost+found", f"other_pod_{UID[::-1]}", f"vision_train-node-0-0_{UID}"):
        sysfs.write(f"/var/log/pods/{folder}/node/0.log", "")
    expected = {"namespace": "vision", "pod": "train-node-0-0", "pod_uid": UID}
    assert owner(groups, HOSTNAME="somebody-else") == expected


def test_without_the_kubelets_folders_a_pod_names_itself(owner, sysfs):
    sysfs.write("/var/run/secrets/kubernetes.io/serviceaccount/namespace", "ours")
    assert owner(f"0::/kubepods/pod{UID}/{CONTAINER}", HOSTNAME="train") == {"pod": "train", "pod_uid": UID}
    pod = {"KUBERNETES_SERVICE_HOST": "in-a-pod", "HOSTNAME": "train"}
    assert owner("0::/", in_ours=True, **pod) == {"namespace": "ours", "pod": "train"}
    assert owner("0::/", POD_NAME="a", POD_NAMESPACE="b", **pod) == {"namespace": "b", "pod": "a"}


@pytest.mark.parametrize(
    ("groups", "job"),
    [
        ("0::/system.slice/slurmstepd.scope/job_42/step_0/user/task_3", "42"),
        ("3:cpuset:/slurm_node7/uid_1000/job_42/step_batch\n0::/system.slice/slurmd.service", "42"),
        ("0::/system.slice/slurmd.service", "7"),
    ],
)
def test_a_slurm_job_is_named_by_its_cgroup_or_else_its_variable(owner, groups, job):
    assert owner(groups, SLURM_JOB_ID="7") == {"hpc_job": job, "user": ME}


def test_any_other_process_has_only_its_user(owner):
    assert owner("0::/user.slice/job_9", HOSTNAME="login1") == {"user": ME}
