"""When a binding counts as starving a process. test_agent_in_guest.py has the same on real idle CPUs."""

import os
import sys

import pytest

from nemo_numa._commands.monitor.agent.starvation import LoadSample, StarvationWatch
from tests.commands.audit.small_host import CPUS, until
from tests.commands.monitor.conftest import QUICK_MONITOR, binding, decisions, masks_of, scrape_when, stat_with_idle_cpu
from tests.support.paths import ROOT

KEPT, LOST = frozenset(range(4)), frozenset(range(4, 8))
STARVED, CALM = (4, 0, 1), (0, 0.5, 1)


@pytest.mark.parametrize(
    ("windows", "is_released"),
    [
        pytest.param([STARVED] * 3, True, id="a pool twice the node's size"),
        pytest.param([(0.8, 0.6, 1)] * 3, True, id="such a pool, at work a fifth of the time"),
        pytest.param([(4, 0, 0.4)] * 3, True, id="the other node is partly idle"),
        pytest.param([STARVED, CALM] * 2 + [STARVED], True, id="every other window"),
        pytest.param([STARVED, STARVED, CALM, CALM, CALM] * 3, False, id="short bursts"),
        pytest.param([(0.05, 0, 1)] * 9, False, id="it fits its node"),
        pytest.param([(4, 0, 0)] * 9, False, id="both nodes are full"),
        pytest.param([(4, 0, 0.15)] * 9, False, id="both nodes are nearly full"),
        pytest.param([(1, 0.4, 0.45)] * 9, False, id="both nodes are equally busy"),
    ],
)
def test_the_rule(windows, is_released):
    """Each window has the number of waiting threads, and the idle shares of the kept and of the lost CPUs."""
    watch, waited, kept_idle, lost_idle = StarvationWatch(), 1000, 0, 0
    verdicts = []
    for number, (waiting, kept_share, lost_share) in enumerate([(0, 0, 0), *windows]):
        waited, kept_idle, lost_idle = waited + 6 * waiting, kept_idle + 6 * kept_share, lost_idle + 6 * lost_share
        idle = dict.fromkeys(KEPT, kept_idle) | dict.fromkeys(LOST, lost_idle)
        verdicts.append(watch.add(LoadSample(6 * number, {7: waited}, idle), KEPT, LOST))
    assert verdicts == [False] * len(windows) + [is_released]


TORCH_PROGRAM = """
import torch
from tests.commands.monitor.gpu_program import hold
block = torch.ones(1 << 17)
block.sin_()
print(torch.get_num_threads(), flush=True)
hold("0")
while True:
    block.sin_()
"""


@pytest.fixture
def idle_cpu(host):
    with stat_with_idle_cpu(host.folder / "stat", busy=0, idle=1):
        assert host.shell("mount --bind stat /proc/stat; echo $?") == "0"
        yield


@pytest.mark.slow
@pytest.mark.skipif(CPUS != [0, 1] or os.getuid() != 0, reason="this needs CPUs 0 and 1, and root for a mount")
def test_torch_with_a_pool_for_the_whole_host_is_released_for_good(host, idle_cpu):
    command = ["taskset", "-c", "0,1", sys.executable, "-c", TORCH_PROGRAM]
    pid, out, _ = host.start(command, {"PYTHONPATH": ROOT})
    assert until(out.read_text, 300) == "2\n"
    agent, url, log = binding(host, monitor=QUICK_MONITOR)
    until(lambda: set(masks_of(host, pid)) == {"0"})
    scrape_when(url, lambda text: decisions(text) == {("released",): 1})
    assert set(masks_of(host, pid)) == {"0-1"} and "its threads waited for a CPU" in log.read_text()

    host.stop(agent)
    _, url, _ = binding(host)
    assert decisions(scrape_when(url, decisions)) == {("released",): 1} and set(masks_of(host, pid)) == {"0-1"}
