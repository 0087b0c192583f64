"""Ranks that must stop, since the kernel denies them their node."""

import pytest

from tests.support.standins import assert_refused, torchrun_env

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest")]
LAST = torchrun_env(3, 4)


def test_cpuset_that_misses_the_node(start):
    assert_refused(start(LAST, cpuset="0-3"), "cpuset-misses-node", "0-3", "node 1")


def test_sysfs_that_hides_nodes_which_the_cpuset_has(start):
    assert_refused(start(LAST, setup="mount -t tmpfs masked /sys/devices/system/node"), "bad-sysfs")
