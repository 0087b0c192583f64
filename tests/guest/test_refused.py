"""Ranks that must stop with the cause, exit code 78 and nothing started, on a four-node kernel."""

import ast

import pytest

from tests.support.guest import GPU_WITHOUT_NODE, GPUS
from tests.support.standins import assert_refused, fake_gpus, log_fields, torchrun_env

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest")]
LAST = torchrun_env(3, 4)
NO_LOCALITY = {"FAKE_GPUS": fake_gpus([GPU_WITHOUT_NODE])}
NUMA_NODE = f"/sys/bus/pci/devices/{GPUS[3]}/numa_node"


@pytest.mark.parametrize(
    ("env", "details", "code", "words"),
    [
        (NO_LOCALITY, {}, "no-locality", [GPU_WITHOUT_NODE, "-1", "--numa-nodes"]),
        (LAST, {"cpuset": "0-3"}, "cpuset-misses-node", ["0-3", "node 1"]),
        # The bus's write-only rescan file refuses a read even to root.
        (LAST, {"setup": f"mount --bind /sys/bus/pci/rescan {NUMA_NODE}"}, "bad-sysfs", [NUMA_NODE, "cannot be read"]),
        (LAST, {"setup": "mount -t tmpfs masked /sys/devices/system/node"}, "bad-sysfs", []),
        ({**LAST, "NEMO_NUMA_NODES": "0,0,1,3"}, {}, "bad-node", []),
    ],
)
def test_refusal(start, env, details, code, words):
    assert_refused(start(env, **details), code, *words)


def test_memory_bind_where_it_is_forbidden(start, standins):
    result = start(LAST, options={"memory": "bind"}, before=[standins.forbid_mempolicy])
    assert_refused(result, "memory-forbidden", "SYS_NICE")


def test_on_error_warn_runs_as_it_was(start, standins):
    result = start(LAST, options={"memory": "bind", "on_error": "warn"}, before=[standins.forbid_mempolicy])
    report = ast.literal_eval(result.stdout)
    assert (report["cpus"], report["policy"]) == (list(range(12)), "default")
    assert log_fields(result.stderr)["status"] == "unbound"
    assert "running unbound" in result.stderr


def test_cause_reaches_the_termination_log(start, guest):
    log = guest.folder / "termination-log"
    result = start(NO_LOCALITY, setup=f": >{log}; ln -s {log} /dev/termination-log")
    guest.run(["rm", "/dev/termination-log"])
    assert_refused(result, "no-locality")
    assert log.read_text() == result.stderr
