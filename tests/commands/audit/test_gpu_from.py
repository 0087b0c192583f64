"""Audit applies following's rule to the driver's figures, weighs a record by its source, and names a real cure."""

from dataclasses import replace

import pytest

from nemo_numa._rank.bind.record import Record
from nemo_numa._rank.identity import identify
from nemo_numa._rank.placement import RankPlacement
from tests.commands.audit.small_host import CPUS, GPUS, NEMO_NUMA, RANK
from tests.rank.follow.conftest import add_driver_program
from tests.support.standins import torchrun_env

pytestmark = pytest.mark.skipif(len(CPUS) < 2, reason="drift needs a second CPU")


def judged(result):
    [rank] = result["ranks"]
    return rank["numa_nodes"], rank["gpu_from"], [finding["code"] for finding in rank["findings"]]


def record(gpu, gpu_from, **changes):
    """The record that a compiled program on that GPU inherits."""
    placement = RankPlacement(
        0, (gpu,), (GPUS[gpu],), (gpu,), frozenset({CPUS[gpu]}), status="bound", gpu_from=gpu_from
    )
    env = torchrun_env(0, 1)
    given = identify(env).signature
    text = str(Record(replace(placement, **changes), 0, "h", "all", frozenset(CPUS), given, None, False, {}, False))
    return {**env, "NEMO_NUMA_BOUND": text}


@pytest.mark.parametrize(
    ("hold", "env", "nodes"),
    [
        ("0:520,1:900", {}, [1]),  # An empty context, and a small model.
        ("0:1500,1:60000", {}, [1]),  # Tiny beside the fullest GPU.
        ("0:9000,1:60000", {}, [0, 1]),
        ("0:520,1:600", {}, [0, 1]),  # Either may be empty, so the process gets the room of both.
        ("0:9000,1:60000", torchrun_env(1, 2), [1]),  # GPU 0 has a rank of its own.
        ("0:9000,1:60000", torchrun_env(0, 1), [0, 1]),
        ("0:520,1:60000", torchrun_env(0, 2), [1]),  # The rank's own GPU holds no work.
        ("1:60000", {**torchrun_env(0, 1), "NEMO_NUMA_GPUS_PER_RANK": "2"}, [0, 1]),
        ("0:9000,1:9000", {**torchrun_env(1, 4), "NEMO_NUMA_RANKS_PER_GPU": "2"}, [0]),
    ],
)
def test_the_gpus_that_hold_work_count(start, audit, hold, env, nodes):
    assert judged(audit(start([*RANK, f"hold={hold}"], env, node=None)))[:2] == (nodes, "used")


@pytest.mark.parametrize(
    ("gpu_from", "hold", "expected"),
    [
        ("environment", "0:520,1:9000", ([1], "used", ["rank-outside"])),
        ("selected", "0:520,1:9000", ([1], "used", ["rank-outside"])),
        ("environment", "0:9000,1:9000", ([0, 1], "used", ["rank-confined"])),
        ("environment", "0:9000,1:520", ([0], "used", [])),
        ("environment", "0:520,1:520", ([0], "environment", [])),
        ("selected", "0:520,1:520", ([0], "selected", [])),
        ("used", "0:520,1:9000", ([0], "used", [])),
        ("stated", "0:520,1:9000", ([0], "stated", [])),
        ("stated", "1:9000", ([1], "used", ["rank-outside"])),
    ],
)
def test_a_record_that_is_a_guess_yields_to_the_driver(start, audit, gpu_from, hold, expected):
    assert judged(audit(start([*RANK, f"hold={hold}"], record(0, gpu_from)))) == expected


@pytest.mark.parametrize("gpu_from", ["environment", "used"])
def test_a_rank_that_kept_all_its_few_cpus_may_run_on_them(start, audit, gpu_from):
    kept_all = record(0, gpu_from, cpus=frozenset(CPUS))
    assert judged(audit(start([*RANK, "hold=0:9000"], kept_all, node=None))) == ([0], "used", [])
    assert judged(audit(start([*RANK, "hold=0:9000"], record(0, gpu_from), node=None)))[2] == ["rank-outside"]


def test_options_that_cannot_be_read_never_pass_a_rank(start, audit):
    env = {**record(0, "environment"), "NEMO_NUMA_NODES": "0,_0"}
    assert judged(audit(start([*RANK, "hold=0:520,1:9000"], env)))[2] == ["bad-option"]


def test_a_rank_is_not_confined_from_a_gpu_that_another_process_feeds(start, audit):
    start([*RANK, "hold=0:60000"], {})
    assert judged(audit(start([*RANK, "hold=0:9000,1:60000"], {}, node=1))) == ([0, 1], "used", [])


def test_a_rank_that_holds_no_gpu_shows_how_its_gpu_was_chosen(host, start, audit):
    assert judged(audit(start(RANK, torchrun_env(0, 2)))) == ([0], "environment", [])
    assert judged(audit(start(RANK, {**torchrun_env(0, 2), "NEMO_NUMA_NODES": "0,0"}))) == ([0], "stated", [])
    jax = {**torchrun_env(0, 1), "JAX_LOCAL_DEVICE_IDS": "1"}
    assert judged(audit(start(RANK, jax, node=1))) == ([1], "environment", [])
    add_driver_program(host.folder)
    selects = "from driver_program import *; select(1); print('ready', flush=True); time.sleep(600)"
    followed = start([*NEMO_NUMA, "run", "--memory=none", "--", "python", "-c", selects], {}, node=None)
    assert judged(audit(followed)) == ([1], "selected", [])


def test_ranks_that_share_a_gpu(start, audit):
    assert judged(audit(start(RANK, {**torchrun_env(1, 4), "NEMO_NUMA_RANKS_PER_GPU": "2"})))[::2] == ([0], [])
    last = start(RANK, torchrun_env(3, 4), node=1)
    assert judged(audit(last)) == ([], None, ["too-many-ranks"])
    assert judged(audit(last, "--ranks-per-gpu=2")) == ([1], "environment", [])


def test_the_remedy_fits_the_kind_of_program(start, audit):
    [python] = audit(start([*RANK, "hold=1"], {}))["findings"]
    assert "follows torch and JAX" in python["message"] and "compiled" not in python["message"]
    holds_gpu_1 = 'exec 3>dev/nvidiactl; echo $$ 1 >>"$FAKE_HOLDERS"; echo ready; exec sleep 600'
    compiled = start(["sh", "-c", holds_gpu_1], record(0, "environment"))
    message = audit(compiled)["findings"][0]["message"]
    assert "was placed on node 0" in message and "compiled program can't be followed" in message
    assert "bind(" not in message
