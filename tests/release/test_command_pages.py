import shlex
import subprocess
import sys

from tests.support.cli import own_pid_namespace
from tests.support.docs import examples, run_examples, run_shell
from tests.support.logs import job_lines, megatron_lines, write

KUBECTL = 'if [ "$1" = logs ]; then exec cat logs/job.log; fi; shift 3; exec "$@" "$PID"'


def test_report(tmp_path):
    (tmp_path / "logs").mkdir()
    lines = [line.replace("=bind:", "=preferred-many:") for line in job_lines(gpu_from="used")]
    write(tmp_path / "logs/job.log", lines)
    write(tmp_path / "kubectl", ["#!/bin/sh", KUBECTL]).chmod(0o755)
    assert run_examples("training/checking.md#report-on-a-jobs-logs", tmp_path) == 1
    [example] = examples("training/checking.md", "console")
    command, *shown = example.removeprefix("$ ").splitlines()
    assert [line.rstrip() for line in run_shell(command, tmp_path).splitlines()] == shown


def test_audit(tmp_path):
    write(tmp_path / "kubectl", ["#!/bin/sh", KUBECTL]).chmod(0o755)
    [example] = examples("training/checking.md#audit-a-running-job", "bash")
    script = f"""
        LOCAL_RANK=0 nemo-numa run --numa-nodes 0 -- sh -c 'touch ready; exec sleep 300' &
        export PID=$!
        until [ -e ready ]; do sleep 0.1; done
        {example}
    """
    assert '"verdict": "ok"' in run_shell(shlex.join([*own_pid_namespace(), "bash", "-ec", script]), tmp_path)


def test_what_did_it_gain(tmp_path):
    steps = "\n".join(megatron_lines([100] * 8))
    write(tmp_path / "launch.py", ["import nemo_numa", "nemo_numa.bind()", f"print({steps!r})"])
    assert run_examples("training/measuring.md", tmp_path, {"NEMO_NUMA_NODES": "0"}) == 3


def test_bench(tmp_path):
    assert run_examples("operators/hardware.md#measure-a-host", tmp_path) == 1


def test_the_commands_load_nothing_heavy():
    code = "import sys; from nemo_numa._cli.app import build_app; build_app(); print(*sys.modules)"
    argv = [sys.executable, "-c", code]
    loaded = subprocess.run(argv, capture_output=True, text=True, check=True).stdout.split()
    assert {"torch", "numpy", "scipy"}.isdisjoint(loaded)
