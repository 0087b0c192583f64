"""memory=auto on the four-node kernel: pages are local, and nothing is killed while the host has free memory."""

import ast
import functools
import shlex

import pytest

from tests.support.guest import GPUS
from tests.support.standins import SOURCES, torchrun_env

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest")]


@pytest.fixture
def rank(start):
    """Run memory_pressure.py as a rank beside GPU 0, on node 0 of 768 MiB."""
    return functools.partial(start, torchrun_env(0, 4), program=SOURCES / "memory_pressure.py")


def test_loader_that_outgrows_its_node_lives(rank):
    """tests/commands/report/test_kills.py has a rank that does so, and the kill under memory=bind."""
    result = rank("outgrow", 850, "loader")
    assert result.returncode == 0, result.stderr
    pages = ast.literal_eval(result.stdout)
    assert pages.keys() > {0} and " memory=preferred-many:0 " in result.stderr


@pytest.fixture
def large_file(guest, tmp_path):
    with open(tmp_path / "data", "wb") as data:
        data.truncate(1 << 30)
    yield tmp_path / "data"
    # While the file's cache fills the nodes, a later test's pages may land on another node than the preferred one.
    guest.run(["dd", f"if={tmp_path / 'data'}", "iflag=nocache", "count=0"]).check_returncode()


def test_locked_pages_are_local_on_a_node_that_is_full_of_file_cache(rank, large_file):
    # After another test's kill, the kernel has given up on the node until a process itself reclaims memory there.
    reclaim = f"numactl --membind=0 head -c 850M {shlex.quote(str(large_file))} >/dev/null"
    result = rank("locked", 96, large_file, setup=reclaim)
    assert result.returncode == 0, result.stderr
    pages = ast.literal_eval(result.stdout)
    assert pages[0] > 0.5 * sum(pages.values())  # scripts/bench-memory measures the share. memory=host gives none.


def test_where_gpu_memory_is_a_node_no_page_goes_there(rank):
    gpu = f"/proc/driver/nvidia/gpus/{GPUS[0]}"
    setup = f"mount -t tmpfs driver /proc/driver; mkdir -p {gpu}; echo 'Node: 3' >{gpu}/numa_status"
    result = rank("outgrow", 850, "rank", setup=setup)
    assert ast.literal_eval(result.stdout).keys() == {0, 1} and " memory=bind:0-1 " in result.stderr
