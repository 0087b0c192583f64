import gzip
import json
import lzma
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nemo_numa._commands.nccl_test import parser
from nemo_numa._commands.nccl_test.environment import extra_variables
from tests.commands.nccl_test.standin_perf import table
from tests.commands.report.test_fuzz import damaged
from tests.support.cli import assert_one_clear_line
from tests.support.docs import examples
from tests.support.in_process import command

LOG = table("all_reduce_perf", 2, 100)
DEBUG = "10-0-0-7:41:52 [0] NCCL INFO Channel 00 : 0 1 2 3 4 5 6 7\n"


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "run.log"

    def run(text, *flags):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return command("nccl-test", "--json", *flags, "--from-log", path)

    return run


def prefixed(prefix, text=LOG):
    return "".join(f"{prefix}{line}\n" for line in text.splitlines())


def test_public_logs_parse_and_agree_with_their_own_averages(shared_data):
    names = ["allgather-b200-16rank", "allreduce-a100-old-header", "allreduce-gh200-v2.18"]
    names += ["allreduce-mpirun-tagged", "alltoall-a100-old-header"]
    logs = [shared_data / "nccl-tests" / f"{name}.log" for name in names]
    result = command("nccl-test", "--json", "--from-log", *logs)
    assert result.returncode == 0 and len(result.json["results"]) == len(logs)
    for log, parsed in zip(logs, result.json["results"], strict=True):
        text = log.read_text()
        assert len(parsed["rows"]) == text.count(" float ")
        assert parsed["avg_busbw"] == float(re.search(r"Avg bus bandwidth +: (\S+)", text)[1])
        assert parsed["rows_avg_busbw"] == pytest.approx(parsed["avg_busbw"], abs=0.005)


def test_the_tail_of_a_large_run_is_not_taken_for_one_rank(shared_data):
    log = shared_data / "field/gb200-72rank-tail.log"
    result = command("nccl-test", "--json", "--from-log", log)
    assert (result.json["results"][0]["ranks"], result.json["warnings"]) == (72, [])
    assert "at least 72" in command("nccl-test", "--from-log", log).stdout


def test_a_shortened_device_list_gives_a_least_number_of_ranks(judge):
    log = table("all_reduce_perf", 16, 100)
    without_the_middle = re.sub(r"#  Rank +([2-9]|1[0-4]) .*\n", "", log)
    assert judge(without_the_middle).json["results"][0]["ranks"] == 16
    only_the_first = re.sub(r"(#  Rank +[1-9].*\n)+", "# ...\n", log)
    assert judge(only_the_first).json["warnings"] == []


def test_the_values_of_a_row(judge):
    [result] = judge(LOG).json["results"]
    half = {"time_us": 20.28, "algbw": 50.5, "busbw": 101.0, "wrong": 0}
    row = {"size": 2048, "count": 512, "type": "float", "redop": "sum", "out_of_place": half, "in_place": half}
    assert (result["rows"][1], result["ranks"], result["peak_busbw"]) == (row, 2, 101)


FORMS = {
    "kubectl": prefixed("[pod/x-launcher/main] 2026-01-01T00:00:00.1Z "),
    "srun": prefixed(" 0: "),
    "mpirun, flushed in parts": prefixed("[1,0]<stdout>:").replace("  -1", "  -1[1,0]<stdout>:"),
    "colour": prefixed("\x1b[1m"),
    "colour ended by tput": re.sub(r"(\S+)", "\x1b[1m\\1\x1b(B\x1b[m", LOG),
    "torchrun": prefixed("[default0]:"),
    "mpirun": prefixed("[1,0]<stdout>:"),
    "xz": lzma.compress(LOG.encode()),
    "json": "\n".join(json.dumps({"log": f"{line}\n"}) for line in LOG.splitlines()),
    "utf-16": LOG.replace("\n", "\r\n").encode("utf-16"),
    "gzip": gzip.compress(LOG.encode()),
    "long lines": "1 " * 1_000_000 + "\n" + "x" * 1_000_000 + " NCCL \n" + LOG,
    "debug lines within rows": LOG.replace("  -1", f"  -1{DEBUG}{DEBUG}").replace("       0\n", f"       0{DEBUG}\n"),
    "debug lines behind srun": prefixed("12: ", LOG.replace("  -1", f"  -1{DEBUG}{DEBUG}")),
    "timed warnings": LOG.replace("  -1", "  -1\n[2026-01-01 00:00:00] h:1:2 [0] net.cc:9 NCCL WARN 5 6\n"),
    "timestamps": LOG.replace("#wrong\n", "#wrong timestamp\n").replace("    0\n", "    0  2026-01-01 00:00:00\n"),
    "cpu time": LOG.replace(" time ", " cputime "),
    "per iteration": re.sub(r"(\.\d\d       0)", r"\1  1.0  2.0  2.0  3.5", LOG.replace("#wrong", "#wrong a b c d")),
    "no header": re.sub("#  size.*\n", "", LOG),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_results_are_the_same(judge, form):
    assert FORMS[form] != LOG and judge(FORMS[form]).json == judge(LOG).json


def test_an_old_logs_rounding_error_is_no_wrong_value(judge):
    old = LOG.replace("root", "").replace("#wrong", "error").replace("      -1", "").replace("       0", "  1e+00")
    [result] = judge(old).json["results"]
    assert (result["wrong"], result["rows_avg_busbw"], result["validated"]) == (0, 100, True)


def test_several_benchmarks_in_one_log(judge):
    results = judge(LOG + table("alltoall_perf", 4, 30)).json["results"]
    expected = [("all_reduce_perf", 2, 100), ("alltoall_perf", 4, 30)]
    assert [(each["benchmark"], each["ranks"], each["avg_busbw"]) for each in results] == expected


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        (table("x", 2, 100, wrong=2_500_000), ["wrong-values"]),
        (LOG.replace("0 OK", "2 FAILED"), ["wrong-values"]),
        (LOG[: LOG.index("# Out")], ["incomplete"]),
        (LOG[: LOG.index("# Out")] + LOG, ["incomplete"]),
        (LOG[: LOG.index("#  size")] + LOG, ["incomplete"]),
        (LOG.replace(": 100 ", ": 100 FAILED"), ["low-busbw"]),
        ("h: Test NCCL failure common.cu:1 'unhandled system error'\n", ["run-failed"]),
        (LOG + "mpirun noticed that process rank 1 exited on signal 11\n", ["run-failed"]),
        (gzip.compress(LOG.encode())[:-4], ["damaged-gzip"]),
    ],
)
def test_a_bad_run_fails(judge, text, codes):
    result = judge(text)
    assert (result.returncode, result.codes()) == (1, codes)


def test_processes_that_are_each_a_job_of_one_fail_in_any_order(judge):
    first, second = (table("all_reduce_perf", 1, 2, pid=pid) for pid in (7, 8))
    mixed = "".join(map(str.__add__, first.splitlines(True), second.splitlines(True)))
    for text in (first + second, mixed):
        result = judge(text)
        assert (result.returncode, result.codes(), result.codes("warnings")) == (1, ["ranks-apart"], [])
    assert (judge(first).returncode, judge(first).codes("warnings")) == (0, ["one-rank"])
    assert judge(LOG + table("alltoall_perf", 2, 30, pid=7)).returncode == 0


@given(turns=st.lists(st.integers(0, 1), min_size=40, max_size=40))
def test_jobs_of_one_are_told_apart_when_their_lines_run_together(judge, turns):
    """A line and its line break may be two writes, with the other process's output between them."""
    writes = [re.findall(r".+|\n", table("all_reduce_perf", 1, 2, pid=pid)) for pid in (7, 8)]
    mixed = [writes[process].pop(0) for process in turns if writes[process]]
    assert judge("".join(mixed + writes[0] + writes[1])).codes() == ["ranks-apart"]


def test_jobs_of_one_still_report_the_wrong_values_that_they_counted(judge):
    log = table("all_reduce_perf", 1, 2, pid=7) + table("all_reduce_perf", 1, 2, wrong=3, pid=8)
    assert judge(log).codes() == ["wrong-values", "ranks-apart"]


def test_processes_with_several_gpus_each_are_apart_within_one_run(judge):
    tables = [table("all_reduce_perf", 4, 300, pid=pid) for pid in (10, 20)]
    step = "nccl-test run 1/2: all_reduce_perf\n"
    assert judge(step + "".join(tables)).codes() == ["ranks-apart"]
    assert judge(step + step.join(tables)).codes() == []


def as_json(wrong=0.0, okay="unchecked"):
    """LOG, as -J writes it: on one line, with truth values as text."""
    rows = []
    for size, rate in ((1024, 99), (2048, 101)):
        half = {"time": round(size / rate, 2), "alg_bw": rate / 2, "bus_bw": rate, "nwrong": wrong}
        row = {"size": size, "count": size // 4, "type": "float", "redop": "sum", "root": "    -1"}
        rows.append({**row, "out_of_place": half, "in_place": half, "actual_iterations": 20})
    document = {"version": 3, "start_time": "2026-01-01 00:00:00", "args": ["./build/all_reduce_perf", "-J", "x"]}
    document |= {"env": ["TOKEN=secret"], "nccl_version": 22807, "config": {"devices": [{"rank": 0}, {"rank": 1}]}}
    document |= {"results": rows, "out_of_bounds": {"count": 0, "okay": "true"}}
    return json.dumps({**document, "average_bus_bandwidth": {"bandwidth": 100.0, "okay": okay}, "errors": [""]})


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(as_json(), id="as written"),
        pytest.param(json.dumps(json.loads(as_json()), indent=2), id="laid out"),
        pytest.param(as_json().replace("bandwidth", "bandwidith").replace('"version": 3, ', ""), id="early"),
        pytest.param(json.dumps(json.loads(as_json()), sort_keys=True), id="sorted keys"),
        pytest.param(f"[{as_json()}]", id="in a list"),
        pytest.param(json.dumps([json.loads(as_json())], indent=2, sort_keys=True), id="in a list, laid out"),
        pytest.param(f"$ cat out.json\n{as_json()} \n$ ", id="between prompts"),
        pytest.param(as_json().replace('"time"', '"cpu_time"'), id="cpu time"),
        pytest.param(gzip.compress(as_json().encode(), mtime=0), id="gzip"),
    ],
)
def test_the_benchmarks_own_json_reads_like_its_text(judge, text):
    assert judge(text).json == judge(LOG).json


@pytest.mark.parametrize(
    ("gpus", "threads", "listed", "ranks"),
    [(8, 1, [0, 8], 16), (2, 4, [0, 8], 16), (8, 1, [0], 8), (2, 1, [0, 1, 2, 3], 4)],
)
def test_the_json_lists_one_device_for_each_process(judge, gpus, threads, listed, ranks):
    config = {"ngpus": gpus, "nthreads": threads, "devices": [{"rank": rank} for rank in listed]}
    result = judge(json.dumps({**json.loads(as_json()), "config": config}))
    assert (result.json["results"][0]["ranks"], result.json["warnings"]) == (ranks, [])


def test_every_run_in_a_json_list_is_judged(judge):
    assert judge(f"[{as_json()}, {as_json(wrong=3.0)}]").codes() == ["wrong-values"]
    assert judge(f"{as_json()} {as_json(wrong=3.0)}").codes() == ["wrong-values"]


def test_the_benchmarks_own_json_fails_like_its_text(judge):
    assert judge(as_json(wrong=3.0)).codes() == ["wrong-values"]
    assert judge(as_json(okay="false")).codes() == judge(as_json(), "--min-busbw", 101).codes() == ["low-busbw"]
    assert judge(as_json() + as_json()[:-200]).codes() == ["incomplete"]
    assert judge(as_json(wrong=None)).codes("warnings") == ["not-validated"]
    assert_one_clear_line(judge(as_json().replace("100.0", '"nan"')), 2, "no-results")


def test_the_manuals_example_of_a_slow_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "all-reduce.log").write_text(LOG)
    [example] = examples("operators/hardware.md", "console")
    typed, *shown = example.splitlines()
    printed = command(*typed.split()[2:]).stdout.splitlines()
    assert [line.rstrip() for line in printed[-len(shown) :]] == shown


def test_the_pass_mark(judge):
    assert judge(LOG, "--min-busbw", 100).returncode == 0
    assert judge(LOG, "--min-busbw", 100.1).codes() == ["low-busbw"]


def test_lost_rows_and_unchecked_values_are_pointed_out(judge):
    assert judge(re.sub(r" +1024 +256.*\n", "", LOG)).codes("warnings") == ["rows-missing"]
    assert judge(LOG.replace("       0", "     N/A")).codes("warnings") == ["not-validated"]


@pytest.mark.parametrize("width", range(55, 114))
def test_a_folded_log_warns_and_gives_no_wrong_row(judge, width):
    folded = re.sub(f"(.{{{width}}})(?=.)", "\\1\n", LOG)
    result = judge(folded)
    assert "folded-lines" in result.codes("warnings")
    right_rows = judge(LOG).json["results"][0]["rows"]
    assert all(row in right_rows for row in result.json["results"][0]["rows"])


def test_what_holds_no_results_is_refused(judge, monkeypatch):
    assert_one_clear_line(judge(""), 2, "empty-file")
    assert_one_clear_line(judge("hello\n"), 2, "no-results")
    monkeypatch.setattr(parser, "MOST_ROWS", 2)
    assert_one_clear_line(judge(LOG), 2, "too-many-rows")


@settings(max_examples=300)
@given(damaged(FORMS["debug lines within rows"].encode()))
def test_a_damaged_log_never_passes_quietly_with_other_figures(judge, data):
    result = judge(data)
    if result.returncode == 0 and not result.json["warnings"]:
        assert all(
            each["rows_avg_busbw"] == pytest.approx(each["avg_busbw"], abs=0.02) for each in result.json["results"]
        )
    assert result.returncode in (0, 1) or "Remedy" in result.stderr


@given(
    st.dictionaries(
        st.from_regex(r"[A-Z_]{1,5}", fullmatch=True), st.from_regex(r"=?[a-z:^]{1,4}(,[a-z]{1,3}:1)*", fullmatch=True)
    ),
    st.sampled_from([" ", ",", ", ", "\n"]),
)
def test_extra_variables_come_back_whole(variables, separator):
    assert extra_variables(separator.join(f"{name}={value}" for name, value in variables.items())) == variables


def assert_blames_the_columns(result):
    [warning] = result.json["warnings"]
    assert "lack their last columns" in warning["message"] and "NCCL_DEBUG_FILE" not in str(warning)
    assert (result.returncode, result.json["results"][0]["rows"]) == (0, [])


def test_a_real_paste_without_its_last_columns(judge, shared_data):
    text = (shared_data / "field/nccl-tests-trimmed-columns.log").read_text()
    assert_blames_the_columns(judge(text))
    assert judge(text, "--min-busbw", 600).codes() == ["low-busbw"]


@pytest.mark.parametrize("columns", [6, 9, 12])
@pytest.mark.parametrize("has_header", [True, False])
def test_rows_that_are_cut_at_any_column(judge, columns, has_header):
    lines = [" ".join(line.split()[:columns]) if "float" in line else line for line in LOG.splitlines()]
    assert_blames_the_columns(judge("\n".join(line for line in lines if has_header or "algbw" not in line)))
