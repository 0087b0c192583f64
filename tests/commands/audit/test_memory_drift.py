"""Which policies and pages are out of place, for a rank on node 1 whose GPU's own memory is node 3."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from nemo_numa._commands.audit.memory_drift import leads_away, page_drift
from nemo_numa._commands.audit.rank_home import Home, HomeFinder
from nemo_numa._commands.audit.running_ranks import RunningRank
from nemo_numa._rank.bind.record import Record
from nemo_numa._rank.host.numa_maps import Pages
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.identity import Identity
from nemo_numa._rank.idsets import parse_list
from nemo_numa._rank.placement import MemoryPolicy, RankPlacement
from tests.support.machines import GIB, Sysfs

GPUS = ["0000:18:00.0", "0000:98:00.0"]


def policy(label):
    name, _, nodes = label.partition(":")
    return MemoryPolicy(name, parse_list(nodes))


@pytest.fixture
def home_with(tmp_path):
    """The home of a rank whose record has a policy that the binding has set, or kept."""
    host = Sysfs(tmp_path).sockets().node(2).node(3)
    for node, gpu in enumerate(GPUS):
        host.gpu(gpu, node).write(f"/proc/driver/nvidia/gpus/{gpu}/numa_status", f"Node: {node + 2}")

    def home_with(label, is_kept=False) -> Home:
        memory = policy(label)
        placement = RankPlacement(0, (1,), (GPUS[1],), (1,), None, memory.name, memory.nodes)
        record = Record(replace(placement, keeps_policy=is_kept), 0, "h", "all", frozenset(), "", 7, False, {}, False)
        process = SimpleNamespace(record=record, posted=True, environ={})
        return HomeFinder({}, Tree(str(tmp_path))).home_of(RunningRank(process, [], Identity(rank=0), (), (), {}, ()))

    return home_with


@pytest.mark.parametrize(
    ("label", "if_set_later", "if_kept"),
    [
        ("preferred-many:1", False, False),
        ("preferred-many:0", True, True),
        ("bind:0-1", False, False),
        ("interleave:0-1", True, False),
        ("bind:0", True, True),
    ],
)
def test_policies(home_with, label, if_set_later, if_kept):
    assert leads_away(policy(label), home_with("preferred-many:1")) == if_set_later
    assert leads_away(policy(label), home_with(label, is_kept=True)) == if_kept


@pytest.mark.parametrize(
    ("kept", "other_node", "is_remote"),
    [
        pytest.param(None, 0, True, id="the other socket"),
        pytest.param(None, 2, True, id="another GPU's memory"),
        pytest.param(None, 3, False, id="its own GPU's memory"),
        pytest.param("interleave:0-1", 0, False, id="interleaved by the job's choice"),
        pytest.param("bind:0-1", 0, True, id="spilled"),
    ],
)
def test_pages(home_with, kept, other_node, is_remote):
    process = SimpleNamespace(pid=7, pages=Pages(private=Counter({1: GIB, other_node: GIB})))
    home = home_with(kept or "bind:0-1", is_kept=bool(kept))
    findings = page_drift(SimpleNamespace(processes=[process], label="rank 0"), home, 0.9)
    assert [finding.code for finding in findings] == ["remote-pages"] * is_remote
    assert home.nearest_memory == {1, 3}  # What monitor counts as local.
