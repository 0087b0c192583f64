"""Whatever a log holds, the answer is a result or one of our errors."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nemo_numa._commands.compare.metrics import choose_metric
from nemo_numa._commands.compare.run_logs import read_run
from nemo_numa._commands.report.report import Report
from nemo_numa._logs.log_stream import LogStream
from nemo_numa._logs.rank_lines import RankLine, records_in
from nemo_numa._rank.errors import InputError
from nemo_numa._rank.host.numa_maps import parse_pages, parse_policy
from tests.commands.report.test_report import ERROR, bridge_line
from tests.support.logs import job_lines, megatron_lines, rank_line

SAMPLE = "\n".join([*job_lines(4), ERROR, bridge_line(6), json.dumps({"log": rank_line(7)}), *megatron_lines([9] * 3)])


@st.composite
def damaged(draw, sample):
    """The sample, with a few spans replaced by junk or by other parts of itself."""
    data = sample
    for _ in range(draw(st.integers(0, 5))):
        start, source = (draw(st.integers(0, len(data))) for _ in range(2))
        patch = draw(
            st.binary(max_size=6) | st.text('0123456789-=,.e \n"\\').map(str.encode) | st.just(data[source:][:60])
        )
        data = data[:start] + patch + data[start + draw(st.integers(0, 30)) :]
    return data


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "log"


@settings(max_examples=400)
@given(damaged(SAMPLE.encode()) | damaged(SAMPLE.encode("utf-16")) | damaged(gzip.compress(SAMPLE.encode(), mtime=0)))
def test_damaged_logs(log, data):
    log.write_bytes(data)
    try:
        result = json.loads(json.dumps(Report([str(log)]).as_json()))
        assert result["missing"]["count"] >= 0 and result["ok"] == (not result["findings"])
        assert read_run(str(log), True, choose_metric("megatron", skip=0)).value > 0
    except InputError as error:
        assert str(error).isprintable()


@given(st.text(), st.integers(0, 4095))
def test_no_prefix_changes_a_rank_line(prefix, rank):
    [expected] = records_in(rank_line(rank))
    assert isinstance(expected, RankLine) and expected.who.rank == rank
    assert list(records_in(f"{prefix} {rank_line(rank)}"))[-1] == expected


@given(
    st.lists(st.text(st.characters(min_codepoint=32, max_codepoint=0x2FF, exclude_characters="\xa0"), min_size=1)),
    st.integers(0, 99),
)
def test_lines_survive_any_split_into_gzip_members(log, lines, split):
    data = "\n".join(["start", *lines]).encode()
    log.write_bytes(gzip.compress(data[:split]) + gzip.compress(data[split:]))
    assert list(LogStream(str(log)).lines()) == ["start", *lines]


@given(damaged(b"7f00 prefer (many)=static:0-1,3 file=/a anon=3 N0=1 N1=2 kernelpagesize_kB=4"))
def test_damaged_numa_maps(data):
    line = data.decode(errors="replace")
    assert (policy := parse_policy(line)) is None or policy.name
    assert all(amount >= 0 for kind in vars(parse_pages([line])).values() for amount in kind.values())
