"""Standard streams that fail, and Ctrl-C before the program is ready."""

import os
import subprocess
import sys

import pytest

from tests.support.cli import assert_one_clear_line, nemo_numa_in_shell
from tests.support.logs import job_lines, write

# Between them, these print in every way there is: through typer, through rich and directly.
COMMANDS = [
    "--version",
    "--help",
    "run --help",
    "capture",
    "plan --numa-nodes 0",
    "plan --numa-nodes 0 --svg -",
    "check --numa-nodes 0",
    "audit --json",
    "report job.log",
    "bench --size 2 --rounds 1 --no-cuda",
    "nccl-test --platform hgx --fabric ib --dry-run",
    "cluster render out",
]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "job.log", job_lines())


@pytest.mark.parametrize("words", COMMANDS)
def test_a_full_stdout_gets_one_line(words):
    assert_one_clear_line(nemo_numa_in_shell(f"{words} > /dev/full"), 2, "standard output: No space")


@pytest.mark.parametrize("words", ["--help", "report job.log", "report --json job.log"])
def test_a_closed_stdout_gets_one_line_and_a_closed_pipe_none(words):
    assert_one_clear_line(nemo_numa_in_shell(f"{words} >&-"), 2, "standard output")
    reader, writer = os.pipe()
    os.close(reader)
    result = nemo_numa_in_shell(words, stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (2, "")


@pytest.mark.parametrize("redirection", ["2> /dev/full", "2>&-"])
def test_a_failing_stderr_changes_neither_the_result_nor_the_exit_code(redirection):
    refused = nemo_numa_in_shell(f"report absent.log {redirection}")
    assert (refused.returncode, refused.stdout) == (2, "")
    warned = nemo_numa_in_shell(f"nccl-test --platform gb --fabric nvl --collnet sharp --dry-run {redirection}")
    assert warned.returncode == 0 and warned.stdout.startswith("stack:")


@pytest.mark.parametrize("module", ["typer", "nemo_numa._cli.check"])
@pytest.mark.parametrize("words", [["nemo_numa", "check"], ["nemo_numa.check"]])
def test_ctrl_c_during_the_imports_is_quiet(tmp_path, words, module):
    hook = f"""
import os, signal, sys
class Interrupter:
    def find_spec(self, name, path, target=None):
        if name == {module!r}:
            os.kill(os.getpid(), signal.SIGINT)
sys.meta_path.insert(0, Interrupter())
"""
    (tmp_path / "sitecustomize.py").write_text(hook)
    result = subprocess.run(
        [sys.executable, "-m", *words],
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
    )
    assert (result.returncode, result.stdout, result.stderr) == (130, b"", b"")
