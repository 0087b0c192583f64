"""Run `nemo-numa cluster` in this process, which saves importing the kubernetes client each time."""

import contextlib
import io
import json
import subprocess
from unittest import mock

from nemo_numa._cli.app import main


class Result(subprocess.CompletedProcess):
    @property
    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)

    @property
    def checks(self):
        return {check["check"]: check for check in self.json["checks"]}


def cluster_command(*args, stdin=""):
    out, err = io.StringIO(), io.StringIO()
    code = 0
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()))),
    ):
        try:
            main(["cluster", *map(str, args)])
        except SystemExit as stop:
            code = stop.code
    return Result(args, code, out.getvalue(), err.getvalue())
