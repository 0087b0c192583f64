"""Step times from progress bars. The real tqdm formats every frame here, and the slow tests run real trainers."""

import itertools
import os
from pathlib import Path

import pytest
from tqdm import tqdm
from tqdm.std import EMA

from nemo_numa._commands.compare.compare import compare_logs
from nemo_numa._commands.compare.metrics import choose_metric
from nemo_numa._commands.compare.run_logs import read_run
from nemo_numa._commands.compare.running import RunLimits, Runner
from nemo_numa._commands.compare.sides import Side, Sides
from nemo_numa._rank.errors import InputError, NumaError
from tests.support.paths import TOOLS, require_program

LIGHTNING_FORMAT = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}, {rate_noinv_fmt}{postfix}]"


def bar(step_seconds, total, description="", **options):
    """The frames of a bar that shows each step's own rate."""
    frames = [tqdm.format_meter(0, total, 0, prefix=description, **options)]
    for count, (elapsed, seconds) in enumerate(zip(itertools.accumulate(step_seconds), step_seconds, strict=True), 1):
        frames.append(tqdm.format_meter(count, total, elapsed, prefix=description, rate=1 / seconds, **options))
    return frames


def lightning_bar(step_seconds, total=1000, epoch=0):
    """Lightning draws each step twice, with the average rate since the epoch began."""
    return [
        tqdm.format_meter(count, total, elapsed, prefix=f"Epoch {epoch}", bar_format=LIGHTNING_FORMAT)
        for count, elapsed in enumerate(itertools.accumulate(step_seconds, initial=0))
        for _ in range(2)
    ]


def read(frames, skip=None):
    Path("run.log").write_text("\r".join(frames), encoding="utf-8")
    run = read_run("run.log", False, choose_metric("tqdm", skip))
    return run.value, run.samples


def test_one_runs_slow_start_does_not_shorten_the_other_runs():
    Path("cold.log").write_text("\r".join(bar(list(map(EMA(), [120] + [2] * 39)), 1000, "Training")), encoding="utf-8")
    Path("warm.log").write_text("\r".join(bar([2] * 20, 1000, "Training")), encoding="utf-8")
    sides = Sides(["off"], ["off", "OTHER=1"])
    result = compare_logs(["cold.log"], ["warm.log"], choose_metric("auto"), sides, steps=None)
    cold, warm = (run for _, run in result.runs)
    assert (cold.value, warm.samples) == (pytest.approx(2, abs=0.02), 10)


@pytest.mark.parametrize("slow_start", [[60], [600], [3, 60]])
def test_a_slow_start_that_lingers_in_the_rate_is_warm_up(slow_start):
    frames = bar(list(map(EMA(), slow_start + [1] * 31)), 1000, "Training")
    assert read(frames)[0] == pytest.approx(1, abs=0.011)
    assert read(frames, skip=10)[1] == len(slow_start) + 21


def test_both_units_are_step_times():
    assert read(bar([0.8, 1.25, 0.8, 1.25, 1.25], 100), skip=0) == (1.25, 5)
    assert read(bar([0.8, 1.25, 0.8], 100), skip=0) == (0.8, 3)


@pytest.mark.parametrize(
    "prefix",
    ["", "[default0]:", " 3: ", "node1: ", "(TorchTrainer pid=41) ", "pretrain/0 [default0]:", "2026-01-01T00:00:00Z "],
)
def test_only_the_training_bar_counts(prefix):
    training, evaluation = bar([2] * 30, 30), bar([0.1] * 50, 50)
    frames = [
        *bar([9] * 40, 40, "Loading checkpoint shards"),
        *bar([9] * 40, 40, "Map", unit=" examples"),
        *bar([0.01] * 99, 99),
        *training[:15],
        *evaluation,
        *training[14:],
        *evaluation,
        training[-1],
    ]
    assert read([prefix + frame for frame in frames]) == (2, 20)


@pytest.mark.parametrize("description", ["", "Training", "Steps", "Epoch 1"])
@pytest.mark.parametrize("total", [None, 1000])
def test_a_plain_loops_bar(description, total):
    assert read([*bar([60] + [2] * 29, total, description), *bar([0.1] * 50, 50, "Validation")]) == (2, 20)


LOADING = bar([9] * 40, 40)  # It has no name, and lasts longer than the training.
LOSS = "{'loss': 0.5, 'epoch': 0.1}"
TRAINING = bar([2] * 30, 30)
WITH_LOSS = [*TRAINING[:6], LOSS, *TRAINING[5:]]


@pytest.mark.parametrize(
    "loading", [LOADING, LOADING[:-3], bar([9] * 40, None), bar([9] * 40, 40, "Loading train data")]
)
@pytest.mark.parametrize(
    "training",
    [WITH_LOSS, bar([2] * 30, 30, postfix="loss=0.5"), bar([2] * 30, 30, "Training"), bar([2] * 30, 10**6)],
    ids=["logged loss", "loss in the bar", "named", "weeks to go"],
)
def test_a_loading_bar_is_not_taken_for_training(loading, training):
    assert read([*loading, *training]) == (2, 20)


@pytest.mark.parametrize("after", [TRAINING, TRAINING[:4], [LOSS], ["{'eval_loss': 0.5}", LOADING[-1], *TRAINING]])
def test_a_bar_that_may_be_loading_is_refused(after):
    with pytest.raises(InputError, match="clearly the training bar"):
        read([*LOADING, *after])


def test_a_run_is_not_ended_at_its_loading_bar():
    class GoOnOnceRead(Quiet):
        def steps_counted(self, steps):
            if "40/40" in Path("run.log.unfinished").read_text():  # The second call follows a read of that frame.
                Path("go" if os.path.exists("seen") else "seen").touch()

    def run(script, timeout):
        metric = choose_metric("tqdm")
        runner = Runner(["sh", "-c", script], metric, RunLimits(metric, 5, None, timeout), GoOnOnceRead())
        return runner.run("the run", Side("baseline", ["off"]), metric, Path("run.log"))

    Path("loading").write_text("\r".join([*LOADING, ""]), encoding="utf-8")
    Path("training").write_text("\r".join([*WITH_LOSS, ""]), encoding="utf-8")
    result = run("cat loading; until [ -e go ]; do sleep 0.05; done; cat training; sleep 97", 300)
    assert (result.value, result.samples) == (2, 5)
    with pytest.raises(NumaError, match="may not be training"):
        run("cat loading; sleep 97", 2)


def test_a_bar_that_is_drawn_anew_for_each_epoch():
    assert read(bar([2] * 8, 8) * 3) == (2, 14)


@pytest.mark.parametrize("total", [1000, None])
@pytest.mark.parametrize("seconds", [0.05, 1, 47, 300])
def test_lightnings_average_rate_is_freed_of_its_slow_first_step(seconds, total):
    assert read(lightning_bar([60 * seconds] + [seconds] * 59, total)) == (pytest.approx(seconds, rel=0.01), 50)


def test_lightnings_epochs_add_up():
    frames = [frame for epoch in range(4) for frame in lightning_bar([0.25] * 6, 6, epoch)]
    assert read(frames) == (pytest.approx(0.25), 14)


def test_bars_of_other_work_are_no_metric():
    with pytest.raises(InputError, match="no value of step time"):
        read(bar([1] * 40, 40, "Fetching 40 files"))


TRAINER = """
import time, torch, transformers

class Model(torch.nn.Linear):
    def forward(self, x, labels):
        time.sleep(0.2 if self.training else 0.11)
        return {"loss": (super().forward(x) - labels).pow(2).mean()}

data = [{"x": torch.ones(2), "labels": torch.ones(1)}] * 12
arguments = transformers.TrainingArguments(
    "out", max_steps=10**6, logging_steps=5, eval_on_start=True, per_device_eval_batch_size=1, use_cpu=True
)
transformers.Trainer(Model(2, 1), arguments, train_dataset=data, eval_dataset=data).train()
"""
LIGHTNING = """
import os, time, torch, lightning

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
    def training_step(self, x):
        time.sleep(2 if self.global_step == 0 else 0.2)
        loss = self.layer(x).pow(2).mean()
        self.log_dict({f"a_long_name_for_loss_{number}": loss for number in range(3)}, prog_bar=True)
        return loss
    def validation_step(self, x):
        time.sleep(0.01)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

bars = [lightning.pytorch.callbacks.TQDMProgressBar()] if os.environ["BAR"] == "tqdm" else []
data = torch.utils.data.DataLoader(torch.ones(7, 2))
lightning.Trainer(max_epochs=-1, accelerator="cpu", enable_checkpointing=False, callbacks=bars).fit(Model(), data, data)
"""


class Quiet:
    def run_starts(self, name):
        pass

    def steps_counted(self, steps):
        pass

    def warn(self, warning):
        pytest.fail(str(warning))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "kind"), [(TRAINER, ""), (LIGHTNING, "tqdm"), (LIGHTNING, "rich")], ids=["trainer", "tqdm", "rich"]
)
def test_a_real_endless_training_is_timed_and_ended(program, kind):
    python = require_program("python", TOOLS / "cuda/bin")
    Path("train.py").write_text(program)
    metric = choose_metric("auto", skip=8)
    side = Side("baseline", ["off", f"BAR={kind}", "HF_HUB_OFFLINE=1", f"HF_HOME={os.getcwd()}", "OMP_NUM_THREADS=1"])
    limits = RunLimits(metric, steps=4, seconds=None, step_timeout=300)
    run = Runner([python, "train.py"], metric, limits, Quiet()).run("the run", side, metric, Path("run.log"))
    assert (run.metric.preset, run.samples) == ("tqdm", 4)
    assert run.value > 0.19  # A step sleeps for 0.2 s, and an evaluation step for less.
