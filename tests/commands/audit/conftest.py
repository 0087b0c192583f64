"""Each audit runs on a `SmallHost`, which has a PID namespace of its own, and two nodes with one CPU and GPU each."""

import contextlib

import pytest

from tests.commands.audit.small_host import SmallHost


@pytest.fixture
def host(tmp_path, standins):
    with contextlib.closing(SmallHost(tmp_path, standins)) as host:
        yield host


@pytest.fixture
def start(host):
    """Start a command on a node's CPU, or on both CPUs if `node` is None. Returns its PID once it is ready."""
    return lambda argv, env, node=0, ready=1: host.start_on_node(argv, node, env, ready)


@pytest.fixture
def audit(host):
    return host.audit
