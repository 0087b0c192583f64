"""Ranks that must stop, since the kernel denies them their cpuset or their memory policy."""

import ast

import pytest

from tests.support.standins import assert_refused, log_fields, torchrun_env

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest")]
LAST = torchrun_env(3, 4)


def test_cpuset_that_misses_the_node(start):
    assert_refused(start(LAST, cpuset="0-3"), "cpuset-misses-node", "0-3", "node 1")


def test_sysfs_that_hides_nodes_which_the_cpuset_has(start):
    assert_refused(start(LAST, setup="mount -t tmpfs masked /sys/devices/system/node"), "bad-sysfs")


def test_memory_bind_where_it_is_forbidden(start, standins):
    result = start(LAST, options={"memory": "bind"}, before=[standins.forbid_mempolicy])
    assert_refused(result, "memory-forbidden", "SYS_NICE")


def test_on_error_warn_runs_as_it_was(start, standins):
    result = start(LAST, options={"memory": "bind", "on_error": "warn"}, before=[standins.forbid_mempolicy])
    report = ast.literal_eval(result.stdout)
    assert (report["cpus"], report["policy"]) == (list(range(12)), "default")
    assert log_fields(result.stderr)["status"] == "unbound"
    assert "running unbound" in result.stderr
