"""One log, saved in many ways."""

import bz2
import gzip
import io
import json
import lzma
import random

import pytest
from xopen import xopen

from nemo_numa._files.inputs import MIB
from nemo_numa._logs.log_stream import LINE_LIMIT
from tests.support.cli import assert_one_clear_line
from tests.support.in_process import command
from tests.support.logs import job_lines

LINES = job_lines()
TEXT = "\n".join(LINES) + "\n"


def each(form):
    return "".join(f"{form(line)}\n" for line in LINES).encode()


def zstd_of(text):
    packed = io.BytesIO()
    with xopen(packed, "wb", format="zst", threads=0) as stream:
        stream.write(text.encode())
    return packed.getvalue()


FORMS = {
    "kubectl": each(lambda line: f"[pod/job-0/node] 2026-01-01T00:00:00.123456789Z {line}"),
    "containerd": each(lambda line: f"2026-01-01T00:00:00.1Z stderr F {line}"),
    "torchrun": each(lambda line: f"[default0]:{line}"),
    "srun": each(lambda line: f" 3: {line}"),
    "mpirun": each(lambda line: f"[1,3]<stderr>:{line}"),
    "after an unfinished line": each(lambda line: f"loading rank=9 status=x 50%{line}"),
    "run together": TEXT.replace("\n", "").encode(),
    "colour": each(lambda line: f"\x1b[32m{line}\x1b[0m".replace("nemo_numa", "\x1b[01;31m\x1b[Knemo_numa\x1b[m")),
    "docker json": each(lambda line: json.dumps({"log": f"\x1b[1m{line}\n", "stream": "stderr"})),
    "escaped json": each(lambda line: json.dumps({"message": line}).replace("=", "\\u003d")),
    "unknown json": each(lambda line: json.dumps({"content": f"{line}\n", "host": "a b=c", "x": "rank=1 rank=2"})),
    "json array": json.dumps([{"textPayload": line} for line in LINES], indent=2).encode(),
    "json array on one line": json.dumps([{"textPayload": line, "labels": "a rank=3"} for line in LINES]).encode(),
    "json with many lines": json.dumps({"log": TEXT}).encode(),
    "csv": each(lambda line: f'2026-01-01,"{line}",stderr'),
    "no last newline": TEXT.rstrip().encode(),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "latin-1": b"caf\xe9\n" + TEXT.encode(),
    **{name: TEXT.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "rotated": bytes(2 * MIB) + TEXT.encode(),
    "long line": b"x" * (3 * MIB - 70) + TEXT.encode(),
    "gzip": gzip.compress(b"step\n" * MIB + TEXT.encode()),
    "bzip2": bz2.compress(TEXT.encode()),
    "xz": lzma.compress(TEXT.encode()),
    "zstd": zstd_of(TEXT),
    "colour ended by tput": each(lambda line: line.replace(" numa=", "\x1b(B\x1b[m numa=")),
    "a character cut in two": "█".encode() * 99 + b"\xe2\x96\x81\x81\n" + TEXT.encode(),
    "gzip of utf-16": gzip.compress(TEXT.encode("utf-16")),
    "gzip members": gzip.compress(TEXT[:200].encode()) + gzip.compress(TEXT[200:].encode()) + bytes(9),
}


@pytest.fixture
def report(tmp_path):
    def run(data):
        (tmp_path / "job log").write_bytes(data)
        return command("report", "--json", tmp_path / "job log")

    return run


@pytest.mark.parametrize("form", FORMS)
def test_the_report_is_the_same(report, form):
    assert report(FORMS[form]).json == report(TEXT.encode()).json


def test_a_cut_gzip_gives_what_it_holds_and_says_so(report):
    packed = gzip.compress(TEXT.encode() + random.Random(0).randbytes(20_000).hex().encode())
    result = report(packed[:-5000])
    assert (result.returncode, result.json["ranks"], result.codes()) == (1, 8, ["damaged-gzip"])


REFUSED = {
    "empty-file": [b"", b" \n\n", b"\xef\xbb\xbf", gzip.compress(b"")],
    "binary-file": [random.Random(0).randbytes(9999), b"PK\x03\x04" + TEXT.encode(), gzip.compress(FORMS["gzip"])],
    "line-too-long": [b"x" * (LINE_LIMIT + 1)],
}


@pytest.mark.parametrize("code", REFUSED)
def test_what_is_no_log_is_refused(report, code):
    for data in REFUSED[code]:
        assert_one_clear_line(report(data), 2, code)


def test_what_cannot_be_read_is_refused(tmp_path):
    assert_one_clear_line(command("report", tmp_path), 2, "unreadable-file")
    assert_one_clear_line(command("report", tmp_path / "absent"), 2, "unreadable-file")
    assert_one_clear_line(command("report", "/dev/zero"), 2, "line-too-long")
