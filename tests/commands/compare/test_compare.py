import functools
import gzip
import json
import os
import pty
import random
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from nemo_numa._commands.compare.compare import compare_logs
from nemo_numa._commands.compare.metrics import choose_metric
from nemo_numa._commands.compare.sides import Sides
from tests.support.cli import assert_one_clear_line, is_running, nemo_numa, nemo_numa_in_shell
from tests.support.in_process import command
from tests.support.logs import job_lines, megatron_lines, rank_line, write
from tests.support.standins import SMALL_TORCH

# It counts its runs in the file $0, and is a tenth faster when bound.
JOB = f"""
echo $NEMO_KUBEFLOW_NUMA_BINDING >> "$0"; run=$(wc -l < "$0")
if [ $NEMO_KUBEFLOW_NUMA_BINDING = 1 ]; then echo '{rank_line(0)}' >&2; echo took 90.$run; else echo took 100.$run; fi
"""
TOOK = ("--metric", r"took ([\d.]+)")


def job(then=""):
    return ["--", "sh", "-c", JOB + then, "runs"]


def write_runs(off, on):
    """Each entry is one run's step times."""
    for name, runs, binding in (("off", off, []), ("on", on, job_lines())):
        for number, times in enumerate(runs):
            write(Path(f"{name}-{number}.log"), binding + megatron_lines(times))
    return ("--metric", "megatron", "--off", "off-*.log", "--on", "on-*.log")


def test_runs_alternate_and_the_gain_is_reported():
    result = command("compare", "--json", "--pairs", 3, "--warm-up-runs", 1, *TOOK, *job())
    assert Path("runs").read_text().split() == list("1100110")
    assert (result.returncode, result.json["verdict"], len(result.json["runs"])) == (0, "better", 6)
    assert result.json["ratio"] == pytest.approx(0.9, abs=0.002)
    assert os.listdir() == ["runs"]


def test_wall_time_of_a_really_bound_command_can_be_compared_again_from_its_logs():
    bound = [sys.executable, "-m", "nemo_numa.run", "--numa-nodes", "0", "--", "sleep", "0.1"]
    first = command("compare", "--json", "--pairs", 2, "--log-dir", "my logs", "--", *bound).json
    again = command("compare", "--json", "--off", "my logs/off-*", "--on", "my logs/on-*").json
    assert all(run["value"] >= 0.1 for run in first["runs"])
    assert again["ratio"] == pytest.approx(first["ratio"])
    assert_one_clear_line(command("compare", "--log-dir", "my logs", "--", "true"), 2, "logs-exist")


def test_any_two_settings_run_in_pairs_and_can_be_compared_again_from_their_logs():
    script = (
        'echo $NEMO_NUMA_MEMORY$ALGO >> runs; "$0" -m nemo_numa.run --numa-nodes 0 -- true; echo took 9${ALGO:-9}.5'
    )
    sides = ("--baseline", "memory=bind", "--candidate", "memory=none", "--candidate", "ALGO=0", *TOOK)
    first = command(
        "compare", "--json", "--pairs", 2, "--log-dir", "logs", *sides, "sh", "-c", script, sys.executable
    ).json
    assert Path("runs").read_text().split() == ["none0", "bind", "bind", "none0"]
    assert (first["verdict"], first["paired"], first["warnings"]) == ("better", True, [])
    assert (first["baseline"], first["candidate"]) == ("memory=bind", "memory=none ALGO=0")
    assert [(run["side"], run["binding"]) for run in first["runs"][:2]] == [("candidate", "on"), ("baseline", "on")]
    again = command("compare", *sides, "--off", "logs/baseline-*", "--on", "logs/candidate-*")
    assert "better with memory=none ALGO=0 by 9.0%: candidate/baseline is 0.9095" in again.stdout


def test_an_option_that_the_job_overrides_is_pointed_out():
    bound = [sys.executable, "-m", "nemo_numa.run", "--numa-nodes", "0", "--memory", "bind", "--", "true"]
    result = command("compare", "--json", "--pairs", 2, "--baseline", "on", "--candidate", "memory=none", "--", *bound)
    assert (result.returncode, result.codes("warnings")) == (0, ["same-placement"])


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("true", "on-run-unbound"),
        (f"echo '{rank_line(0)}'; echo '{rank_line(1, status='unbound')}'", "on-run-unbound"),
        (f"echo '{rank_line(0)}'", "off-run-bound"),
    ],
)
def test_a_run_that_contradicts_the_flag_is_an_error(script, code):
    result = command("compare", "--", "sh", "-c", script)
    assert (result.returncode, result.stdout) == (2, "")
    assert f"(code={code})" in result.stderr.splitlines()[-1]


def test_a_failed_run_keeps_the_finished_pairs_and_its_output():
    result = command("compare", "--json", *TOOK, *job("[ $run != 6 ] || exit 9"))
    assert (result.returncode, len(result.json["runs"]), result.codes()) == (1, 4, ["run-failed"])
    [log] = Path().glob("*/off-3.log.unfinished")
    assert str(log) in result.stderr and "exited with 9" in result.stderr and "took" in log.read_text()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_keeps_the_finished_pairs_and_ends_the_job(stop):
    hang = "if [ $run = 6 ]; then sleep 300 & echo $! > pid.new; mv pid.new pid; wait; fi"
    argv = [sys.executable, "-m", "nemo_numa", "compare", "--json", *TOOK, *job(hang)]
    without_nohup = functools.partial(signal.signal, stop, signal.SIG_DFL)
    with subprocess.Popen(argv, stdout=subprocess.PIPE, preexec_fn=without_nohup) as process:
        while not os.path.exists("pid") and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(stop)
        result = json.loads(process.communicate()[0])
    assert (process.returncode, result["interrupted"], len(result["runs"])) == (130, True, 4)
    assert all(os.path.exists(run["log"]) for run in result["runs"])
    assert not is_running(int(Path("pid").read_text()))


def test_what_a_run_leaves_behind_does_not_reach_the_next(monkeypatch):
    monkeypatch.setattr("nemo_numa._processes.children._LINGER_SECONDS", 0.05)
    leave = "[ $run = 1 ] || cat /proc/$(cat pid)/cmdline >> seen; sleep 97 & echo $! > pid"
    assert command("compare", "--pairs", 2, *TOOK, *job(leave)).returncode == 0
    assert Path("seen").read_text() == "" and not is_running(int(Path("pid").read_text()))


@pytest.mark.parametrize("redirection", ["> /dev/full", ">&-"])
def test_the_runs_are_kept_if_their_result_cannot_be_written(redirection):
    result = nemo_numa_in_shell(f"compare --pairs 2 {shlex.join([*TOOK, *job()])} {redirection}")
    [folder] = Path().glob("nemo-numa-compare-*")
    assert result.returncode == 2 and str(folder) in result.stderr.splitlines()[-1]
    again = command("compare", "--json", *TOOK, "--off", folder / "off-*", "--on", folder / "on-*")
    assert (len(again.json["runs"]), again.json["verdict"]) == (4, "better")


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    argv = [sys.executable, "-m", "nemo_numa", "compare", "--pairs", "2", *TOOK, *job()]
    result = subprocess.run(argv, stdout=subprocess.PIPE, stderr=theirs, env={**os.environ, "TERM": "xterm"})
    shown = os.read(ours, 65536).decode(errors="replace")
    os.close(ours), os.close(theirs)
    assert "pair 2 of 2" in shown and "50%" in shown and "s left" in shown
    assert b"Result: better with binding" in result.stdout and b"\x1b" not in result.stdout


def test_megatron_warm_up_is_skipped():
    flags = write_runs(
        [[9000] * 5 + [100 + run] * 3 for run in range(3)],
        [[7] * 5 + [90 + run, 90 + run, 96 + run] for run in range(3)],
    )
    assert [run["value"] for run in command("compare", "--json", *flags).json["runs"]] == [100, 101, 102, 90, 91, 92]
    assert command("compare", "--json", "--average", "mean", *flags).json["runs"][3]["value"] == 92
    assert command("compare", "--json", "--skip", 0, *flags).json["runs"][0]["value"] == 9000
    assert_one_clear_line(command("compare", "--skip", 8, *flags), 2, "no-metric", "warm-up")


def test_many_steps_do_not_pass_for_many_runs():
    """Each run has its own luck of 2%, which a test over its steady steps would call a difference every time."""
    noise, claims = random.Random(0), 0
    for _ in range(200):
        runs = [[luck * noise.gauss(1, 0.001) for _ in range(15)] for luck in (noise.gauss(1000, 20) for _ in range(6))]
        write_runs(runs[:3], runs[3:])
        result = compare_logs(["off-*"], ["on-*"], choose_metric("megatron"), Sides(["off"], ["on"]), None)
        claims += result.ranking[0].ratio.verdict != "no-measurable-difference"
    assert claims <= 12


def test_what_is_said_of_equal_and_of_single_runs():
    assert "too few runs" in command("compare", *write_runs([[100] * 9], [[50] * 9])).stdout
    flags = write_runs([[100] * 9, [102] * 9], [[101] * 9, [100] * 9])
    assert "Result: no measurable difference" in command("compare", *flags).stdout


def test_no_difference_comes_with_what_could_have_been_missed():
    flags = write_runs([[100.1] * 9, [102.1] * 9], [[101.1] * 9, [100.1] * 9])
    result = command("compare", "--json", *flags).json
    assert result["missed_gain"] == pytest.approx(1 - result["interval"][0])
    # The sides' standard deviations are 1.4% and 0.7%, so a pair's is 1.57%: (2.8 * 1.57 / 2.02) ** 2 + 1.9 is 6.6.
    assert result["pairs_for_2_percent"] == 7
    said = command("compare", *flags).stdout
    assert (
        f"missed a gain of up to {result['missed_gain']:.1%}" in said
        and "about 7 pairs would find a gain of 2%" in said
    )

    flags = write_runs([[100] * 9] * 2, [[50] * 9] * 2)
    assert command("compare", "--json", *flags).json["missed_gain"] is None
    assert "missed" not in command("compare", *flags).stdout


def test_the_picture_has_every_run_and_the_interval():
    flags = write_runs([[100] * 9, [102] * 9, [101] * 9], [[90] * 9, [91] * 9, [93] * 9])
    hostile = ("--candidate", "A=</text><script>&")
    result = command("compare", "--json", "--svg", "gain.svg", *hostile, *flags).json
    picture = ElementTree.parse("gain.svg")
    dots = {dot.findtext("{*}title"): float(dot.get("cx")) for dot in picture.iterfind(".//{*}circle")}
    runs = ["on-0.log: 90", "on-1.log: 91", "on-2.log: 93", "off-0.log: 100", "off-2.log: 101", "off-1.log: 102"]
    assert sorted(runs, key=dots.pop) == runs
    [ratio_x] = dots.values()
    [interval] = picture.iterfind(".//{*}line[@stroke-width='3']")
    low_x, high_x = float(interval.get("x1")), float(interval.get("x2"))
    low, high = result["interval"]
    assert (ratio_x - low_x) / (high_x - low_x) == pytest.approx((result["ratio"] - low) / (high - low), abs=1e-3)
    assert "A=</text><script>&" in [text.text for text in picture.iterfind(".//{*}text")]
    assert command("compare", "--svg", "-", *hostile, *flags).stdout == Path("gain.svg").read_text()


@pytest.mark.parametrize(("off", "on"), [([1], [1]), ([1e-90, 1e90], [1e90, 1e-90]), ([5, 5], [5, 5])])
def test_a_picture_of_single_wild_or_equal_runs_has_all_its_dots_inside(off, on):
    for number, (before, after) in enumerate(zip(off, on, strict=True)):
        write(Path(f"off-{number}"), [f"took {before}"])
        write(Path(f"on-{number}"), [rank_line(0), f"took {after}"])
    picture = ElementTree.fromstring(command("compare", *TOOK, "--svg", "-", "--off", "off-*", "--on", "on-*").stdout)
    inside = [0 < float(dot.get("cx")) < float(picture.get("width")) for dot in picture.iterfind(".//{*}circle")]
    assert inside == [True] * (2 * len(off) + 1)


def test_the_runs_are_kept_if_their_picture_cannot_be_written():
    result = command("compare", "--pairs", 2, "--svg", "/dev/full", *TOOK, *job())
    [folder] = Path().glob("nemo-numa-compare-*")
    assert result.returncode == 2 and "Result: better" in result.stdout and str(folder) in result.stderr


def test_wall_time_comes_with_a_hint_if_the_log_has_step_times():
    steps = "echo 'completed step: 0, seconds: 5.6'"
    result = command("compare", "--pairs", 2, *job(steps))
    assert "wall time (s)" in result.stdout and "--metric maxtext" in result.stdout
    assert command("compare", "--json", "--pairs", 2, *job()).json["suggested_preset"] is None


@pytest.mark.slow
def test_the_off_side_is_unbound_where_the_cluster_binds_every_job(standins):
    program = "import torch; torch.cuda.set_device(0); print('took 5', open('/proc/self/numa_maps').read().split()[1])"
    cluster = {
        **standins.driver(["0000:18:00.0"]),
        "PYTHONPATH": str(SMALL_TORCH),
        "NEMO_NUMA_SITE": "1",
        "NEMO_NUMA_NODES": "0000:18:00.0=0",
        "NEMO_NUMA_MEMORY": "bind",
    }
    result = nemo_numa("compare", "--pairs", 2, "--log-dir", "logs", *TOOK, sys.executable, "-c", program, env=cluster)
    assert result.returncode == 0, result.stderr
    assert "took 5 bind:0" in Path("logs/on-1.log").read_text()
    assert Path("logs/off-1.log").read_text().startswith("took 5 default")


def test_compare_refuses_to_pass_its_own_binding_on_to_the_off_side():
    result = nemo_numa("run", "--numa-nodes", "0", "--", sys.executable, "-m", "nemo_numa", "compare", *job())
    assert result.returncode == 2 and "(code=off-run-bound)" in result.stderr and not os.path.exists("runs")


def test_a_rate_in_the_jobs_own_json():
    for number in range(2):
        write(Path(f"off-{number}"), [json.dumps({"msg": "step", "rate": 100 + number})])
        write(Path(f"on-{number}"), [rank_line(0), json.dumps({"log": json.dumps({"rate": 200 + number})})])
    flags = ("--metric", r'"rate": (\d+)', "--higher-is-better", "--off", "off-*", "--on", "on-*")
    assert command("compare", "--json", *flags).json["verdict"] == "better"


def test_no_break_spaces_lose_no_step():
    flags = write_runs([[100] * 9], [[90] * 9])
    Path("on-0.log").write_text(Path("on-0.log").read_text().replace(" ", "\xa0"), encoding="utf-8")
    assert [run["samples"] for run in command("compare", "--json", *flags).json["runs"]] == [4, 4]


def test_a_cut_gzip_is_not_taken_for_a_short_run():
    flags = write_runs([[100] * 900] * 2, [[90] * 900] * 2)
    Path("on-1.log").write_bytes(gzip.compress(Path("on-1.log").read_bytes())[:-200])
    assert_one_clear_line(command("compare", *flags), 2, "damaged-gzip")


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        ("", "either a command"),
        ("--off off-0.log off-1.log --on on-0.log", "quotes"),
        ("--off off-0.log", "both --off and --on"),
        ("--off off-0.log --on on-0.log", "no-metric"),
        ("--off absent-* --on on-0.log", "unreadable-file"),
        ("--off off-* --off ./off-0.log --on on-*", "repeated-log"),
        ("--metric megatron --off on-* --on off-*", "off-run-bound"),
        ("--metric (loss) --off off-* --on on-*", "no positive number"),
        ("--metric ( true", "no regular expression"),
        ("--metric megatorn true", "megatron"),
        ("--higher-is-better true", "knows which direction"),
        ("--candidate cpu=node true", "is no setting"),
        ("--candidate cpus=fast true", "exclusive"),
        ("--baseline cpus=node --baseline cpus=socket true", "twice"),
        ("--candidate A=1 --candidate A=2 --off off-* --on on-*", "one quoted pattern for each candidate"),
        (" ".join(f"--candidate {name}={value}" for name in "AB" for value in range(5)) + " true", "25 candidates"),
        ("--baseline off --baseline memory=host true", "binding off"),
        ("--skip 1 true", "warm-up-runs"),
        ("--steps 5 true", "--metric auto"),
        ("--seconds 5 true", "--metric auto"),
        ("--metric auto --seconds nan true", "positive"),
        ("--metric auto --step-timeout 0 true", "positive"),
        ("--metric auto --seconds 5 --off off-* --on on-*", "runs are over"),
        ("--metric auto --higher-is-better true", "knows which direction"),
        ("--metric nemo --off off-* --on on-*", "no value of step time"),
        ("--off off-* --on on-*", "use --metric megatron"),
        ("--svg absent/gain.svg true", "unwritable-file"),
        ("--svg . true", "unwritable-file"),
        ("--svg - --json true", "standard output"),
        ("--metric megatron --svg on-0.log --off off-* --on on-*", "would be overwritten"),
        ("--average mode true", "median"),
        ("--log-dir off-0.log/x true", "unwritable-file"),
    ],
)
def test_bad_usage_gets_one_line(flags, word):
    write_runs([[100] * 9] * 2, [[90] * 9] * 2)
    assert_one_clear_line(command("compare", *flags.split()), 2, word)


def test_a_missing_program_leaves_nothing_behind():
    result = command("compare", "--", "no-such-program")
    assert (result.returncode, os.listdir()) == (2, []) and "cannot-start" in result.stderr
