"""The unit and its printed steps on the real systemd, which runs in the guest in a PID namespace of its own."""

import sys

import pytest

from tests.commands.monitor.conftest import compiled_program, counts, succeeded
from tests.commands.site.support import site
from tests.support.paths import require_program

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest")]

# A partition's name may hold anything that systemd would otherwise expand.
PARTITION = """%n$HOME"\\';"""
# systemd gets no unit of this machine's, and only empty targets.
BOOT = r"""
set -eu
for folder in /run /etc/systemd /var/tmp /usr/lib/systemd/system-generators; do mount -t tmpfs tmpfs $folder; done
mkdir -p /etc/systemd/system/service.d /run/dev /run/lib
for name in sysinit basic multi-user; do echo '[Unit]' >/etc/systemd/system/$name.target; done
cp gpu_program nemo-numa $LD_LIBRARY_PATH/* /run/lib
export FAKE_HOLDERS=/run/dev/holders LD_LIBRARY_PATH=/run/lib
touch /run/dev/{holders,nvidiactl}; chmod 666 /run/dev/*
printf '[Service]\nStandardOutput=append:/run/log.txt\nEnvironment=%s\n' \
    "FAKE_HOLDERS=$FAKE_HOLDERS LD_LIBRARY_PATH=/run/lib FAKE_GPUS=$FAKE_GPUS" >/etc/systemd/system/service.d/test.conf
mkdir /sys/fs/cgroup/systemd-test
(
    echo $BASHPID >/sys/fs/cgroup/systemd-test/cgroup.procs
    exec unshare --pid --cgroup --mount-proc --kill-child sh -c '
        umount /sys/fs/cgroup; mount -t cgroup2 cgroup2 /sys/fs/cgroup
        exec env container=test SYSTEMD_UNIT_PATH=/etc/systemd/system /lib/systemd/systemd \
            --unit=multi-user.target --log-target=null --show-status=no'
) &
outer=$!
tail -F /run/log.txt >&2 &
trap 'kill -KILL $(jobs -p)' EXIT
until [[ -S /run/systemd/private ]]; do kill -0 $outer; sleep 0.5; done
nsenter --target $(</proc/$outer/task/$outer/children) --pid --mount --wd=$PWD bash -euc "$1"
"""
STORY = """
mask() {{ awk '/Cpus_allowed_list/ {{print $2}}' /proc/$job/status; }}
await() {{ until eval "$1"; do sleep 2; done; }}
setpriv --reuid=1000 --regid=1000 --clear-groups /run/lib/gpu_program 2 &
job=$!
{watch}
await 'busybox wget -qO metrics http://127.0.0.1:9847/metrics 2>/dev/null'
echo watched $(mask)
{trial}
await 'grep -z ^--partition /proc/$(systemctl show --value -p MainPID nemo-numa-monitor)/cmdline'; echo
{everywhere}
await '[[ $(mask) == 4-7 ]]'
systemctl kill --signal=KILL nemo-numa-monitor
await '[[ $(grep -c decision=bound /run/log.txt) == 2 ]]'
echo restarted $(mask)
{undo}
echo undone $(mask)
"""


@pytest.mark.skipif(sys.prefix.startswith("/tmp/"), reason="the unit has a /tmp of its own, without this Python")
def test_watching_binding_a_crash_and_the_undoing(guest):
    require_program("systemctl")
    compiled_program(guest.folder)
    # This Python may be in a home folder, from which systemd could not start it as another user.
    (guest.folder / "nemo-numa").write_text(f'#!/bin/sh\nexec {sys.executable} -m nemo_numa "$@"\n')
    (guest.folder / "nemo-numa").chmod(0o755)
    program = "--program=/run/lib/nemo-numa"
    stages = {"watch": ["--watch-only"], "trial": [f"--partition={PARTITION}"], "everywhere": []}
    printed = {name: site("slurm", guest.folder / name, program, *flags) for name, flags in stages.items()}
    scripts = {name: "\n".join(each["steps"][1]["commands"]) for name, each in printed.items()}
    story = STORY.format(**scripts, undo="\n".join(printed["everywhere"]["undo"][0]["commands"]))

    result = guest.run(["bash", "-c", BOOT, "boot", story], timeout=450)
    expected = ["watched 0-11", f"--partition={PARTITION}\0", "restarted 4-7", "undone 0-11"]
    assert result.stdout.splitlines() == expected, result.stderr
    metrics = (guest.folder / "metrics").read_text()
    assert succeeded(metrics) and counts(metrics) == {("unbound",): 1} and "nemo_numa_memory_bytes{" in metrics
