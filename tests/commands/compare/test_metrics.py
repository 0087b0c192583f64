"""The values that each preset, and the user's own pattern, read from a log."""

import json
from pathlib import Path

import pytest

from nemo_numa._commands.compare.metrics import choose_metric
from nemo_numa._commands.compare.run_logs import read_run
from nemo_numa._rank.errors import InputError
from tests.support.cli import assert_one_clear_line
from tests.support.in_process import command
from tests.support.logs import rank_line, write

STEP_LINES = {
    "megatron": " iteration {step:6}/ 900 | elapsed time per iteration (ms): {value:.1f} | lm loss: 2 |",
    "nemo": "Training epoch 0, iteration {step}/999 | global_step: {step} | train_step_timing in s: {value} | x: 1",
    "torchtitan": "[titan] - INFO - \x1b[31mstep: {step:2}  \x1b[32mloss:  3.4  grad_norm: 1  \x1b[34mtps: {value:,}  ",
    "automodel": "step {step} | epoch 0 | loss 1.5 | lr 1e-05 | mem 11.66 GiB | tps {value:.2f}(8.00/gpu) | x 1",
    "maxtext": "completed step: {step}, seconds: {value:.3f}, TFLOP/s/device: 135.158, loss: 11.689",
    "tqdm": "  1%|          | {step}/900 [00:10<00:20, {value:5.2f}s/it]",
}


def read(lines, metric, skip=None):
    return read_run(str(write(Path("run.log"), lines)), False, choose_metric(metric, skip))


def compare_lines(off, on, *flags):
    for number in range(3):
        write(Path(f"off-{number}"), off)
        write(Path(f"on-{number}"), [rank_line(0), *on])
    return command("compare", *flags, "--off", "off-*", "--on", "on-*")


@pytest.mark.parametrize("is_auto", [False, True])
@pytest.mark.parametrize(
    ("preset", "skip", "value", "samples"),
    [
        ("megatron", 0, 87.0, 3),
        ("nemo", 0, 46.86, 5),
        ("torchtitan", 0, 6785, 1),
        ("maxtext", None, 5.668, 8),
        ("megatron-bridge", None, 2.23, 15),
        ("automodel", None, 9148.28, 3),
    ],
)
def test_real_logs(shared_data, is_auto, preset, skip, value, samples):
    metric = choose_metric("auto" if is_auto else preset, skip)
    run = read_run(str(shared_data / f"training-logs/{preset}.log"), False, metric)
    assert (run.metric.preset, run.value, run.samples) == (preset, value, samples)


@pytest.mark.parametrize("pattern", [r"tps: ([\d,]+)", r"tps: ([\d.]+)", r"tps: (\d+)", r"(\d+)  mfu", r"tps: (\S+)"])
def test_any_pattern_reads_torchtitans_whole_rate(shared_data, pattern):
    assert read_run(str(shared_data / "training-logs/torchtitan.log"), False, choose_metric(pattern)).value == 6785


@pytest.mark.parametrize("preset", STEP_LINES)
def test_auto_picks_the_preset_with_its_direction_and_warm_up(preset):
    warm_up = choose_metric(preset).skip

    def lines(value):
        values = [7] * warm_up + [value] * 3
        return [STEP_LINES[preset].format(step=step, value=value) for step, value in enumerate(values, 1)]

    result = compare_lines(lines(1000), lines(1100), "--json", "--metric", "auto").json
    assert (result["preset"], result["ratio"]) == (preset, pytest.approx(1.1))
    assert result["verdict"] == ("better" if preset in ("torchtitan", "automodel") else "worse")
    assert {run["samples"] for run in result["runs"]} == {3}
    assert f"--metric auto picked {preset}" in compare_lines(lines(1000), lines(1100), "--metric", "auto").stdout


@pytest.mark.parametrize("preset", STEP_LINES)
@pytest.mark.parametrize("layout", ["interleaved", "rank after rank", "run together", "in JSON"])
def test_a_step_that_every_rank_logs_counts_once(preset, layout):
    steps = [[f"{rank}: " + STEP_LINES[preset].format(step=n, value=n) for rank in range(4)] for n in range(1, 6)]
    lines = {
        "interleaved": [line for step in steps for line in step],
        "rank after rank": [step[rank] for rank in range(4) for step in steps],
        "run together": [" ".join(step) for step in steps],
        "in JSON": [json.dumps({"log": line + "\n"}) for step in steps for line in step],
    }[layout]
    run = read(lines, preset, skip=2)
    assert (run.value, run.samples) == (4, 3)


@pytest.mark.parametrize("in_a_collector", [False, True])
def test_nemos_dllogger_lines(in_a_collector):
    lines = []
    for step, seconds in enumerate([90, 9, 2.5, 2.115550994873047, 2.0]):
        data = {"global_step": float(step), "train_backward_timing in s": 4.8e-05, "train_step_timing in s": seconds}
        lines += ["DLLL " + json.dumps({"type": "LOG", "step": step, "data": {**data, "epoch": 0}})] * 2
    run = read([json.dumps({"log": line}) for line in lines] if in_a_collector else lines, "auto")
    assert (run.metric.preset, run.value, run.samples) == ("nemo", 2.115550994873047, 3)


def test_megatron_bridge_logs_each_step_twice_and_the_finer_line_counts():
    coarse = "Step Time : 0.09s GPU utilization: 20.9MODEL_TFLOP/s/GPU"
    run = read([line for n in range(8) for line in (coarse, STEP_LINES["megatron"].format(step=n, value=87))], "auto")
    assert (run.value, run.samples) == (87, 3)


def test_nemo_1_has_its_timing_in_a_bar_that_starts_again_each_epoch():
    frame = "Epoch {}: :  47%|####  | {}/3 [06:19<07:13, global_step=2e+3, train_step_timing in s={}, val_loss=0.2]"
    lines = [frame.format(epoch, step, 10 * epoch + step) for epoch in (0, 1) for step in (1, 1, 2, 2, 3)]
    run = read(lines, "auto")
    assert (run.metric.preset, run.value, run.samples) == ("nemo", 11.5, 4)


def test_torchtitans_validation_and_a_rate_of_zero_in_the_warm_up_are_left_out():
    lines = [STEP_LINES["torchtitan"].format(step=step, value=value) for step, value in enumerate([0, 9, 1234567])]
    run = read([*lines, "validate step: 10  loss:  3.1  memory: 1GiB(2%)  tps: 99"], "torchtitan")
    assert (run.value, run.samples) == (1234567, 1)


def test_auto_prefers_a_frameworks_timing_to_a_bar_and_holds_to_its_pick():
    bars = [STEP_LINES["tqdm"].format(step=step, value=9) for step in range(1, 30)]
    steps = [STEP_LINES["maxtext"].format(step=step, value=2) for step in range(5)]
    assert read(bars + steps, "auto").value == 2
    assert_one_clear_line(compare_lines(steps, bars, "--metric", "auto"), 2, "on-0 has no value of step time")
    assert_one_clear_line(compare_lines(["hello"], bars, "--metric", "auto"), 2, "no-metric", "regular expression")


@pytest.mark.parametrize(
    ("line", "pattern", "value"),
    [
        ("tps: 1,234,567.5 x", r"tps: ([\d.]+)", 1234567.5),
        ("tps: 6,785, loss: 3", r"tps: ([\d.]+),", 6785),
        ("tps: 6785, loss: 3", r"tps: ([\d,]+)", 6785),
        ("6,785 tokens", r"([\d.]+) tokens", 6785),
        ("rate 6,785 tokens", r".*(\d+) tokens", 6785),
        ("tps: 6_785", r"tps: (\d+)", 6785),
        ("tps: 6'785", r"tps: (\d+)", 6785),
        ("tps: 6\u202f785", r"tps: (\d+)", 6785),
        ("tps: 6 785", r"tps: ([\d ]+)", 6785),
        ("tps: 6.8k", r"tps: ([\d.]+)", 6800),
        ("tps: 6.8k", r"tps: (\S+)", 6800),
        ("tps: 6.8k", r"tps: ([\d.]+)k", 6.8),
        ("took 12.75", r"took (\d+)", 12.75),
        ("took 12.75", r"took (\d)", 12.75),
        ("took 12.75", r"(\d+)", 12.75),
        ("took 12.75 s", r"(\d+) s", 12.75),
        ("took .75 s", r"(\d+) s", 0.75),
        ("It took 12.75.", r"took ([\d.]+)", 12.75),
        ("took 9.5e-03", r"took ([\d.]+)", 0.0095),
        ("took 1.086E+01 s", r"([\d.]+) s", 10.86),
        ("took 1e-3 s", r"(\d+) s", 0.001),
        ("took...5", r"took\.+(\d+)", 5),
        ("time-12.5", r"([\d.]+)", 12.5),
        ("times: 12.5,3.2", r"times: ([\d.]+)", 12.5),
        ("100,250.5", r"^\d+,([\d.]+)", 250.5),
        ("250,100", r"^([\d.]+),\d+", 250),
        ("step 12 345 ms", r"step \d+ (\d+) ms", 345),
        ("12:00:01 took 5", r"took (\d+)", 5),
        ('{"t": 12.5,"n": 3}', r'"t": ([\d.]+)', 12.5),
    ],
)
def test_a_number_is_read_whole(line, pattern, value):
    run = read([line], pattern)
    assert (run.value, run.samples) == (value, 1)


@pytest.mark.parametrize(
    ("lines", "pattern", "words"),
    [
        (["took 12,5 s"], r"took ([\d.]+)", "decimal comma"),
        (["took 0,785 s"], r"took ([\d,]+)", "decimal comma"),
        (["took 1.234,5 s"], r"took ([\d.]+)", "decimal comma"),
        (["tps 1.234.567"], r"tps (\d+)", "no positive number"),
        (["tps 1.234.567"], r"(\d+)$", "no positive number"),
        (["took -1.5 s"], r"([\d.]+) s", "no positive number"),
        (["took 1e999"], r"took (\S+)", "no positive number"),
        (["took nan"], r"took (\S+)", "no positive number"),
        (["took"], r"took(\d)?", "no positive number"),
        (["took 1:05"], r"took (\d+)", "only a part"),
        (["took 1:05.5 s"], r"([\d.]+) s", "only a part"),
        (["took 1m30s"], r"took (\d+)", "only a part"),
        (["tps: 6\xa0785"], r"tps: (\d+)", "only a part"),
        (["took 950ms", "took 1.1s"], r"took ([\d.]+)", "earlier values are in ms"),
    ],
)
def test_a_number_that_could_mean_something_else_is_refused(lines, pattern, words):
    with pytest.raises(InputError, match=words) as refusal:
        read(lines, pattern)
    assert refusal.value.code == "bad-metric"


@pytest.mark.parametrize(
    "ours",
    [
        "nemo-numa compare: wall time (s): 100.000000",
        "[default0]:[nemo_numa] warning: host=n0 rank=0 code=few-cpus time to act: 100",
        json.dumps({"log": "[nemo_numa] warning: host=n0 rank=0 code=few-cpus time to act: 100\n"}),
    ],
)
def test_a_loose_pattern_takes_no_number_from_our_own_lines(ours):
    run = read(["step time: 5", f"step time: 7{ours}" if ours[0] == "[" else "step time: 7", ours], r"time.*: (\d+)")
    assert (run.value, run.samples) == (6, 2)


def test_a_thousands_comma_makes_no_gain_of_its_own():
    flags = ("--json", "--metric", r"tps: ([\d.]+)", "--higher-is-better")
    assert compare_lines(["tps: 6,999"], ["tps: 7,006"], *flags).json["ratio"] == pytest.approx(1.001, abs=1e-5)


def test_the_interval_allows_for_the_last_digit_of_a_short_form():
    flags = ("--json", "--metric", r"tps: ([\d.]+)", "--higher-is-better")
    assert compare_lines(["tps: 6.8k"], ["tps: 6.9k"], *flags).json["ratio"] == pytest.approx(69 / 68)
    low, high = compare_lines(["tps: 6.8k"], ["tps: 6.8k"], *flags).json["interval"]
    assert low < 0.995 and high > 1.005


def test_runs_in_different_units_are_not_compared():
    result = compare_lines(["at 1.01s/it"], ["at 1.02it/s"], "--metric", r"at ([\d.]+)")
    assert_one_clear_line(result, 2, "s/it", "it/s")


def test_steps_counts_only_the_first_values_of_a_log():
    lines = [f"took {value}" for value in (9, 1, 2, 3, 9, 9, 9)]
    result = compare_lines(lines, lines, "--json", "--metric", r"took (\d)", "--skip", 1, "--steps", 3).json
    assert {(run["value"], run["samples"]) for run in result["runs"]} == {(2, 3)}
