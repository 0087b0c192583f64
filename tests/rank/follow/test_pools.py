"""Thread pools on a large host. A library takes any pool size, so the real torch and OpenBLAS can be tried here."""

import itertools
import os
import subprocess
import sys

import pytest

from nemo_numa._rank.bind.pools import ThreadPools

pytestmark = pytest.mark.slow


@pytest.fixture
def torch():
    import torch

    size = torch.get_num_threads()
    yield torch
    torch.set_num_threads(size)


@pytest.fixture
def openblas():
    """numpy's own copy of OpenBLAS."""
    import numpy  # noqa: F401
    import threadpoolctl

    libraries = threadpoolctl.ThreadpoolController().select(internal_api="openblas")
    with libraries.limit():  # This restores the sizes afterwards.
        yield libraries.lib_controllers[0]


@pytest.mark.parametrize(
    ("host", "size", "moves", "sizes"),
    [
        pytest.param(96, 96, [48], [48], id="a thread for each CPU"),
        pytest.param(192, 96, [96], [48], id="a thread for each core"),
        pytest.param(192, 96, [1], [1], id="never less than one thread"),
        pytest.param(96, 96, [48, 96, 24], [48, 96, 24], id="a process that is widened again"),
        pytest.param(48, 24, [96], [48], id="a process that started bound"),
        pytest.param(96, 96, [96], [96], id="the whole host"),
        pytest.param(96, 90, [48], [90], id="a size that the program chose"),
    ],
)
def test_torchs_pool(torch, host, size, moves, sizes):
    pools = ThreadPools()
    torch.set_num_threads(size)
    changes = itertools.pairwise([host, *moves])
    assert [pools.fit(before, now) or torch.get_num_threads() for before, now in changes] == sizes


def test_size_that_the_program_sets_after_our_change_is_kept(torch):
    pools = ThreadPools()
    torch.set_num_threads(96)
    pools.fit(96, 48)
    torch.set_num_threads(40)
    pools.fit(48, 24)
    assert torch.get_num_threads() == 40


@pytest.mark.parametrize(
    ("variable", "sizes"),
    [
        ("UNRELATED", (8, 8)),
        ("OMP_NUM_THREADS", (16, 16)),
        ("MKL_NUM_THREADS", (16, 8)),
        ("OPENBLAS_NUM_THREADS", (8, 16)),
    ],
)
def test_pool_that_a_variable_sizes_is_left_alone(torch, openblas, monkeypatch, variable, sizes):
    monkeypatch.setenv(variable, "16")
    torch.set_num_threads(16)
    openblas.set_num_threads(16)
    ThreadPools().fit(16, 8)
    assert (torch.get_num_threads(), openblas.num_threads) == sizes


def test_openblas_stops_at_64_threads_and_still_shrinks(openblas):
    openblas.set_num_threads(64)
    ThreadPools().fit(192, 48)
    assert openblas.num_threads == 48


FIT = """
import os, sys
from nemo_numa._rank.bind.pools import ThreadPools
ThreadPools().fit(16, 8)
print("threadpoolctl" in sys.modules, "KMP_DUPLICATE_LIB_OK" in os.environ)
"""
THREADPOOLCTL = """
import os
__version__ = "{}"
os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "True")
class ThreadpoolController:
    lib_controllers = []
    def __init__(self):
        print("called")
"""


@pytest.mark.parametrize(("version", "is_called"), [("3.5.0", False), ("3.6.0", False), ("3.7.0", True), ("4.0", True)])
def test_only_a_threadpoolctl_that_cannot_deadlock_is_called_and_it_leaves_no_trace(tmp_path, version, is_called):
    (tmp_path / "threadpoolctl.py").write_text(THREADPOOLCTL.format(version))
    env = {**os.environ, "PYTHONPATH": str(tmp_path)}
    env.pop("KMP_DUPLICATE_LIB_OK", None)
    output = subprocess.check_output([sys.executable, "-c", FIT], env=env, text=True)
    assert output == "called\n" * is_called + "False False\n"
