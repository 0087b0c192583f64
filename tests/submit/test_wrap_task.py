"""What wrap_task and NumaPlugin decide, and refuse, at submission."""

import copy
import os
import subprocess
import sys

import pytest

import nemo_numa
from nemo_numa import Options, wrap_task
from tests.rank.plan.models import refusal
from tests.submit.jobs import DEFAULT_POLICY, Jobs
from tests.support.paths import ROOT
from tests.support.standins import WITHOUT_TORCH

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("nemo-run")]
FLAG = "NEMO_KUBEFLOW_NUMA_BINDING"


@pytest.fixture
def jobs(tmp_path, run):
    return Jobs(tmp_path)


@pytest.fixture
def task(run):
    return run.Script("train.py", entrypoint="python", args=["--lr", "1"])


@pytest.mark.parametrize(
    ("enabled", "of_task", "of_executor", "of_shell", "wraps"),
    [
        (None, "", "", "", False),
        (None, "", "", " Yes ", True),
        (None, "", "OFF", "1", False),
        (None, "on", "", "", True),
        (None, "on", "0", "", False),
        (None, "", "1", "0", False),
        (None, "no", "1", "1", False),
        (True, "", "", "", True),
        (True, "0", "", "", False),
        (True, "", "0", "", False),
        (True, "1", "1", "0", False),
        (False, "1", "1", "1", False),
    ],
)
def test_flag_must_be_on_somewhere_and_off_nowhere(
    run, task, monkeypatch, enabled, of_task, of_executor, of_shell, wraps
):
    task.env[FLAG] = of_task
    monkeypatch.setenv(FLAG, of_shell)
    executor = run.LocalExecutor(env_vars={FLAG: of_executor})
    assert (wrap_task(task, executor, enabled=enabled) is not task) == wraps
    tasks = [task]
    assert (wrap_task(tasks, [executor], enabled=enabled) is not tasks) == wraps


@pytest.mark.parametrize(("value", "enabled", "wraps"), [("1", None, True), ("0", True, False)])
def test_flag_and_options_count_in_kubeflows_env_list(jobs, task, value, enabled, wraps):
    secret = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "KEY"}}}
    env_list = [{"name": FLAG, "value": value}, {"name": "NEMO_NUMA_CPUS", "value": "socket"}, secret]
    result = wrap_task(task, jobs.executor("kubeflow", env_list=env_list), enabled=enabled)
    assert result.submitted == {"cpus": "socket"} if wraps else result is task


@pytest.mark.parametrize(("first", "second"), [("carried", "installed"), ("installed", "carried")])
def test_wrapping_again_changes_the_delivery_only_if_asked(task, first, second):
    wrapped = wrap_task(task, enabled=True, delivery=first)
    assert wrap_task(wrapped, enabled=True, delivery=second) == wrap_task(task, enabled=True, delivery=second)
    assert wrap_task(wrapped, enabled=True) is wrapped
    assert wrapped.delivery == first
    assert refusal(wrap_task, wrapped, enabled=True, delivery="posted").code == "bad-option"


@pytest.mark.parametrize("delivery", ["carried", "installed"])
def test_saved_settings_of_a_partial_are_the_same_as_unwrapped(run, jobs, delivery):
    def saved(task):
        jobs.package(task, jobs.executor("local"), name="train")
        return next(jobs.folder.glob("home/**/train_config.yaml")).read_text()

    partial = run.Partial(copy.copy, x={"lr": 0.3})
    assert "lr: 0.3" in saved(partial)
    assert saved(wrap_task(partial, enabled=True, delivery=delivery)) == saved(partial)


def test_options_of_the_task_outrank_the_executors_and_those_the_shells(run, task, monkeypatch):
    task.env["NEMO_NUMA_CPUS"] = "socket"
    executor = run.LocalExecutor(env_vars={"NEMO_NUMA_CPUS": "exclusive", "NEMO_NUMA_MEMORY": "host"})
    for variable, value in {"CPUS": "none", "MEMORY": "none", "NIC": "spread"}.items():
        monkeypatch.setenv(f"NEMO_NUMA_{variable}", value)
    assert wrap_task(task, executor, enabled=True).submitted == {"cpus": "socket", "memory": "host", "nic": "spread"}


@pytest.mark.parametrize(("option", "entry"), [("cpus", "0-3"), ("numa_nodes", 0), ("nic", "mlx5_0")])
def test_list_needs_an_entry_for_the_last_rank(run, task, option, entry):
    executor = run.LocalExecutor(launcher="torchrun", ntasks_per_node=4)
    assert wrap_task(task, executor, enabled=True, options=Options(**{option: [entry] * 4})) is not task
    error = refusal(wrap_task, task, executor, enabled=True, options=Options(**{option: [entry] * 3}))
    assert (error.code, "none for local rank 3" in error.cause) == ("list-too-short", True)


@pytest.mark.parametrize("delivery", ["carried", "installed"])
def test_arguments_added_to_a_wrapped_partial_are_refused(run, jobs, delivery):
    wrapped = wrap_task(run.Partial(copy.copy, x=1), enabled=True, delivery=delivery)
    wrapped.args.append("x=2")
    error = refusal(jobs.package, wrapped, jobs.executor("local"))
    assert (error.code, "args" in error.cause) == ("task-edited", True)


@pytest.mark.parametrize("delivery", ["carried", "installed"])
def test_changes_nothing_keeps_the_name_and_is_idempotent(jobs, task, delivery):
    executor = jobs.executor("kubeflow", "torchrun")
    before = copy.deepcopy(task), executor.to_config()
    wrapped = wrap_task(task, executor, enabled=True, delivery=delivery)
    assert wrap_task(wrapped, executor, enabled=True, delivery=delivery) is wrapped
    assert jobs.package(wrapped, executor).id == "train.py"
    wrapped.args.append("more")
    wrapped.env["MORE"] = "1"
    assert (task, executor.to_config()) == before


def test_wrapping_again_with_options_applies_them_once(run, jobs):
    first = wrap_task(run.Script("witness", m=True, entrypoint="python"), enabled=True)
    result = jobs.run(wrap_task(first, enabled=True, options=Options(memory="preferred")), jobs.executor("local"))
    assert result.report["policy"].startswith("prefer:")
    assert result.log.count("status=bound") == 1


def test_path_that_is_not_executable_runs_with_its_entrypoint_under_torchrun(run, tmp_path, warm_launchers):
    jobs = Jobs(tmp_path, warm_launchers)
    task = wrap_task(run.Script(str(jobs.programs / "witness.py"), entrypoint="python3"), enabled=True)
    assert jobs.run(task, jobs.executor("local", "torchrun")).report["policy"] == DEFAULT_POLICY


def test_kubeflow_without_a_pvc_names_both_ways_out_with_or_without_the_executor(jobs, task):
    executor = jobs.executor("kubeflow-no-pvc", "torchrun")
    early = refusal(wrap_task, task, executor, enabled=True)
    late = refusal(jobs.package, wrap_task(task, enabled=True), executor)
    assert early.args == late.args
    assert "workdir_pvc" in early.remedy and "installed" in early.remedy


@pytest.mark.parametrize(
    ("details", "env_vars", "code"),
    [
        ({"options": Options(cpus="all")}, {}, "bad-option"),
        ({"options": Options(cpus=[0, 1, 2, 3, 4, 5, 6, 7])}, {}, "bad-option"),
        ({"options": {"cpus": "node"}}, {}, "bad-option"),
        ({"delivery": "posted"}, {}, "bad-option"),
        ({}, {"NEMO_NUMA_MEMORY": "local"}, "bad-option"),
        ({}, {FLAG: "maybe"}, "bad-option"),
        ({"options": Options(numa_nodes=[0, 1])}, {}, "list-too-short"),
    ],
)
def test_what_would_fail_in_the_pod_fails_now(jobs, task, details, env_vars, code):
    executor = jobs.executor("kubeflow", "torchrun", gpus_per_node=8, env_vars=env_vars)
    assert refusal(wrap_task, task, executor, enabled=True, **details).code == code
    assert refusal(lambda: jobs.package(wrap_task(task, enabled=True, **details), executor)).code == code


@pytest.mark.parametrize(
    ("delivery", "field", "value"),
    [("carried", "path", "other.py"), ("carried", "inline", "true"), ("installed", "args", ["--replaced"])],
)
def test_edit_that_would_be_lost_is_refused(jobs, task, delivery, field, value):
    wrapped = wrap_task(task, enabled=True, delivery=delivery)
    setattr(wrapped, field, value)
    assert field in refusal(jobs.package, wrapped, jobs.executor("local")).cause


def test_inline_task_that_no_file_can_hold_must_fit_in_one_argument(run, jobs):
    task = wrap_task(run.Script(inline="true #" + "x" * 128 * 1024), enabled=True, delivery="installed")
    assert refusal(jobs.package, task, jobs.executor("kubeflow-no-pvc", "torchrun")).code == "task-too-large"


def test_variables_in_place_of_the_executor_are_not_ignored(task):
    assert refusal(wrap_task, task, {FLAG: "1"}).code == "bad-task"


def test_plugin_wraps_a_partial_with_the_edits_of_later_plugins_unless_off(run, jobs):
    from tests.submit.later_plugin import ReplaceProgram

    partial = run.Partial(copy.copy, x=1)
    plugins = [nemo_numa.NumaPlugin(options=Options(cpus="socket")), ReplaceProgram()]
    expected = wrap_task(run.Partial(copy.copy, x=100), enabled=True, options=Options(cpus="socket"))
    assert jobs.package(partial, jobs.executor("local"), plugins=plugins).task == expected
    assert jobs.package([partial] * 2, jobs.executor("local"), plugins=plugins, name="group").tasks == [expected] * 2
    assert "wrap_task" in refusal(plugins[0].setup, partial, jobs.executor("local")).remedy
    job = jobs.package(partial, jobs.executor("local", env_vars={FLAG: "0"}), plugins=[nemo_numa.NumaPlugin()])
    assert job.task == partial


def test_stored_experiment_opens_again(run, jobs, task, monkeypatch):
    monkeypatch.setattr(run.config, "_NEMORUN_HOME", str(jobs.folder / "home"))
    jobs.package(task, jobs.executor("local"), plugins=[nemo_numa.NumaPlugin(options=Options(cpus="socket"))])
    [stored] = run.Experiment.from_id("trial_1").jobs
    assert stored.plugins[0].options == Options(cpus="socket")
    from nemo_run.core.serialization.zlib_json import ZlibJSONSerializer

    assert ZlibJSONSerializer().deserialize(stored.task).arguments == {"cpus": "socket"}


def test_function_of_the_submit_script_runs_locally_and_is_refused_for_kubeflow(run, jobs):
    script = jobs.folder / "submit.py"
    script.write_text("""
import os, nemo_run as run, nemo_numa

def train(path):
    open(path, "w").write(os.environ["NEMO_NUMA_BOUND"])

if __name__ == "__main__":
    task = run.Partial(train, os.path.abspath("marker"))
    try:
        nemo_numa.wrap_task(task, run.KubeflowExecutor(workdir_pvc="work"), enabled=True)
    except nemo_numa.NumaError as error:
        print(error.code, error)
    with run.Experiment("main", base_dir=".") as experiment:
        experiment.add(nemo_numa.wrap_task(task, enabled=True), executor=run.LocalExecutor())
        experiment.run()
""")
    env = {**os.environ, **jobs.env, "PYTHONPATH": f"{ROOT}:{WITHOUT_TORCH}"}
    result = subprocess.run([sys.executable, script], cwd=jobs.folder, env=env, capture_output=True, text=True)
    assert "partial-unsupported the Partial uses a function or class of the submit script" in result.stdout, (
        result.stderr
    )
    assert "status=bound" in (jobs.folder / "marker").read_text()


def test_new_options_leave_the_first_wrapped_task_as_it_was(task):
    first = wrap_task(task, enabled=True)
    second = wrap_task(first, enabled=True, options=Options(memory="preferred"))
    assert (first.arguments, second.arguments) == ({}, {"memory": "preferred"})


def test_bad_option_is_refused_even_without_an_executor(task):
    assert refusal(wrap_task, task, enabled=True, options=Options(cpus="all")).code == "bad-option"


def test_edits_of_a_wrapped_task_leave_the_original_as_it_was(task):
    wrapped = wrap_task(task, enabled=True)
    wrapped.args.append("--more")
    wrapped.env["MORE"] = "1"
    assert (task.args, task.env) == (["--lr", "1"], {})
