"""Bad files get one clear error, and no file gets a traceback."""

import gzip
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nemo_numa._commands.plan.picture import draw
from nemo_numa._rank.errors import NumaError
from tests.captures.hostile import BAD_FILES
from tests.captures.samples import CAPTURE, HWLOC, NCCL, SMI, packed, saved
from tests.rank.plan.models import plan_file, refusal
from tests.support.cli import assert_one_clear_line, nemo_numa
from tests.support.machines import Sysfs, add_rails

ODD_WORDS = [
    "",
    "0",
    "1",
    "-1",
    "7",
    "99999999999",
    "1e999",
    "nan",
    "null",
    "true",
    "[]",
    "{}",
    '""',
    "N/A",
    "X",
    "GPU1",
]
ODD_WORDS += ["0x0", "0xffffffff", "0-3", "٣", "²", "\x1b", "\n", "\t", "<", "..", "/", "+", "NUMANode", "\\ud800"]


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name):
    make, words = BAD_FILES[name]
    path = saved(tmp_path, make())
    error = refusal(plan_file, path)
    assert (error.exit_code, error.cause.startswith(f"{path}: "), words in error.cause) == (2, True, True), error.cause


def test_the_command_prints_one_line_and_no_plan(tmp_path):
    result = nemo_numa("plan", "--json", "--topology", "-", input=HWLOC.read_text()[:900])
    assert_one_clear_line(result, 2, "standard input", "cut short")
    assert result.stdout == ""
    assert_one_clear_line(nemo_numa("plan", "--topology", tmp_path / "absent"), 2, "No such file")


@pytest.fixture(scope="module")
def tarball(tmp_path_factory):
    return packed(add_rails(Sysfs(tmp_path_factory.mktemp("host")).sockets(2, cores=1, threads=1), 2, 1, 2).root)


def test_a_cut_anywhere_is_refused(tmp_path, tarball):
    contents = [sample.read_bytes().rstrip() for sample in (CAPTURE, HWLOC, NCCL)]
    for content in (*contents, gzip.compress(tarball), tarball.rstrip(b"\0")):
        step = 512 * 13 if len(content) > 50_000 else 61  # A cut between a tarball's entries is the hardest to see.
        for length in range(0, len(content), step):
            assert refusal(plan_file, saved(tmp_path, content[:length])).exit_code == 2


def plans_or_refuses(path, options):
    try:
        result = plan_file(path, **options)
    except NumaError as error:
        return str(error).isprintable()
    return bool(result.ranks and json.dumps(result.as_json(), allow_nan=False) and draw(result).isascii())


options = st.fixed_dictionaries(
    {},
    optional={
        "cpus": st.sampled_from(["exclusive", "socket", "core-complex", "none"]),
        "memory": st.sampled_from(["host", "none"]),
        "nic": st.just("spread"),
        "nic_export": st.just("nccl,ucx"),
        "on_error": st.just("warn"),
    },
)


@pytest.mark.parametrize("sample", [CAPTURE, HWLOC, NCCL, SMI], ids=lambda sample: sample.name)
@settings(max_examples=300)
@given(data=st.data())
def test_edited_text_never_gives_a_traceback(tmp_path, sample, data):
    pieces = re.findall(r"[\w.:/-]+|\s+|.", sample.read_text())
    words = [place for place, piece in enumerate(pieces) if piece[0].isalnum()]
    for place in data.draw(st.lists(st.sampled_from(words), min_size=1, max_size=3)):
        pieces[place] = data.draw(st.sampled_from(ODD_WORDS) | st.sampled_from(pieces))
    assert plans_or_refuses(saved(tmp_path, "".join(pieces)), data.draw(options))


@settings(max_examples=150)
@given(data=st.data())
def test_an_edited_tarball_never_gives_a_traceback(tmp_path, tarball, data):
    content = bytearray(tarball)
    filled = [start for start in range(0, len(content), 512) if content[start] and content[start + 257] == 0]
    for start in data.draw(st.lists(st.sampled_from(filled), min_size=1, max_size=3)):
        word = data.draw(st.sampled_from(ODD_WORDS)).encode().ljust(16, b"\0")
        content[start : start + len(word)] = word
    assert plans_or_refuses(saved(tmp_path, bytes(content)), data.draw(options))


@given(st.sampled_from([b"", b"\x1f\x8b", b"BZh9", b"\xfd7zXZ\0", b"\xff\xfe", b'{"', b"<system>"]), st.binary())
def test_noise_is_refused(tmp_path, start, noise):
    assert refusal(plan_file, saved(tmp_path, start + noise)).exit_code == 2
