"""Run the command line in this process, which saves an interpreter's start and its imports each time."""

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

    def codes(self, kind="findings"):
        return [notice["code"] for notice in self.json[kind]]


def command(*args, stdin=""):
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()))),
    ):
        try:
            main(list(map(str, args)))
        except SystemExit as stop:
            return Result(args, stop.code or 0, out.getvalue(), err.getvalue())
    raise AssertionError("the command did not exit")


def cluster_command(*args, stdin=""):
    return command("cluster", *args, stdin=stdin)
