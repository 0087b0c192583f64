"""Run the command line as a user does."""

import os
import subprocess
import sys


def nemo_numa(*args, env=None, timeout=120, **kwargs):
    kwargs.setdefault("text", True)
    command = [sys.executable, "-m", "nemo_numa", *map(str, args)]
    return subprocess.run(command, env={**os.environ, **(env or {})}, capture_output=True, timeout=timeout, **kwargs)


def assert_one_clear_line(result, exit_code, *words):
    assert result.returncode == exit_code, result.stdout + result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for word in ("Remedy:", *words):
        assert word in result.stderr
