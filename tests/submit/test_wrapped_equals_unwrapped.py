"""Each form of task, on each executor, run with and without the wrapper."""

import json
import subprocess

import pytest

import nemo_numa
from nemo_numa import wrap_task
from tests.submit.jobs import DEFAULT_POLICY, Jobs, assert_same_but_bound
from tests.support.standins import WITHOUT_TORCH

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("nemo-run")]

# Each executor mangles some of these in its own way. The wrapper must mangle them alike.
ARGUMENTS = ["two words", "'single'", '"double"', "$HOME", "$(id)", "k=[1,2]", "héllo✓", "", "${local_rank}", "a\nb"]
# Docker wraps the quoted command in double quotes, which quote characters would end.
DOCKER_ARGUMENTS = ["two words", "$HOME", "k=[1,2]", "héllo✓", ""]
BASH = 'export SCRIPT=$0 OPTIONS=$- ARGUMENTS=$#\nexec python -m witness /nemo_run/data "$@"\n'
FILES, INLINE = ["python path", "module", "bash path"], ["python inline", "bash inline"]
MOST_UNLIKE = ["python path", "bash inline"]
# An executor that differs from another only in its paths meets only the forms that those paths matter to.
FORMS_ON = {
    "local": [*FILES, *INLINE, "python3 path", "python3 module"],
    "kubeflow": FILES,  # Unwrapped inline tasks fail with the default PVC path; test_kubeflow.py has the wrapped ones.
    "kubeflow-moved-pvc": ["python path", *INLINE],
    "slurm": [*FILES, *INLINE],
    "slurm-no-container": MOST_UNLIKE,
    "docker": [*FILES, *INLINE],
}


def make_task(run, jobs, form, arguments=()):
    details = {"args": list(arguments), "env": {"FROM_TASK": "1"}}
    if "inline" in form:
        text = BASH if "bash" in form else "import witness; witness.testify(name=__name__, data='/nemo_run/data')"
        return run.Script(inline=text, entrypoint=form.split()[0], **details)
    if "module" in form:
        return run.Script("witness", m=True, entrypoint="python3" if "3" in form else "python", **details)
    path = jobs.programs / form.replace(" ", "-")
    path.write_text(
        f"#!/bin/bash\n{BASH}" if "bash" in form else "#!/usr/bin/env python\nimport witness; witness.testify()"
    )
    path.chmod(0o755)
    return run.Script(str(path), entrypoint=form.split()[0], **details)


def cases():
    for kind, forms in FORMS_ON.items():
        yield from ((kind, None, form) for form in forms)
        # torchrun starts each form in the same way on every executor.
        yield from ((kind, "torchrun", form) for form in forms if kind == "local" or form in MOST_UNLIKE)
    yield from (("local", "ft", "python path"), ("kubeflow-moved-pvc", "ft", "bash inline"))
    yield from (("slurm", "ft", "bash inline"), ("docker", "ft", "python path"))
    yield from (("slurm-template", None, form) for form in FILES)


@pytest.mark.parametrize(("kind", "launcher", "form"), list(cases()))
def test_script(run, jobs, kind, launcher, form):
    arguments = DOCKER_ARGUMENTS if kind in ("docker", "slurm-template") else ARGUMENTS
    task = make_task(run, jobs, form, arguments)
    executor = jobs.executor(kind, launcher, env_vars={"EXIT_CODE": "0" if launcher else "3"})
    plain = jobs.run(task, executor)
    tries_installed = form in MOST_UNLIKE or kind == "local"
    for delivery in ("carried", "installed") if tries_installed else ("carried",):
        assert_same_but_bound(plain, jobs.run(wrap_task(task, executor, enabled=True, delivery=delivery), executor))


@pytest.mark.parametrize(
    ("kind", "launcher", "form", "profiling"),
    [
        ("local", "Launcher", "python path", {}),
        ("local", "Torchrun", "bash inline", {}),
        ("docker", "Launcher", "bash path", {}),
        ("kubeflow", "Torchrun", "python path", {}),
        ("slurm", "Launcher", "module", {"nsys_gpu_metrics": True}),
    ],
)
def test_under_nsys(run, jobs, kind, launcher, form, profiling):
    launcher = getattr(run.core.execution.launcher, launcher)(nsys_profile=True, **profiling)
    task, executor = make_task(run, jobs, form, ["first"]), jobs.executor(kind, launcher)
    plain = jobs.run(task, executor)
    for delivery in ("carried", "installed"):
        wrapped = jobs.run(wrap_task(task, executor, enabled=True, delivery=delivery), executor)
        assert "nsys profiles" in wrapped.log
        assert_same_but_bound(plain, wrapped)


@pytest.mark.parametrize("launcher", [None, "torchrun"])
@pytest.mark.parametrize("form", ["python path", "bash path"])
def test_installed_needs_no_pvc(run, jobs, launcher, form):
    task, executor = make_task(run, jobs, form, ARGUMENTS), jobs.executor("kubeflow-no-pvc", launcher)
    options = nemo_numa.Options(nic_filter="^mlx5_bond")  # This route leaks the quotes that `^` would get.
    wrapped = wrap_task(task, executor, enabled=True, delivery="installed", options=options)
    assert_same_but_bound(jobs.run(task, executor), jobs.run(wrapped, executor))


@pytest.mark.parametrize("delivery", ["carried", "installed"])
@pytest.mark.parametrize(("kind", "launcher"), [("kubeflow", "torchrun"), ("slurm", None)])
def test_plugin_and_a_later_plugin_that_adds_arguments(run, jobs, kind, launcher, delivery):
    from tests.submit.later_plugin import AddArguments

    task, executor = make_task(run, jobs, "python path", ["first"]), jobs.executor(kind, launcher)
    plain = jobs.run(task, executor, plugins=[AddArguments()])
    wrapped = jobs.run(task, executor, plugins=[nemo_numa.NumaPlugin(delivery=delivery), AddArguments()])
    assert plain.report["argv"][1:] == ["first", "--added", "k=[1,2]"]
    assert_same_but_bound(plain, wrapped)


@pytest.mark.parametrize("with_plugin", [False, True])
def test_list_of_scripts(run, jobs, with_plugin):
    tasks = [run.Script(inline='echo "first: $NEMO_NUMA_BOUND"'), make_task(run, jobs, "python inline")]
    executor = jobs.executor("slurm", monitor_group_job=False, wait_time_for_group_job=0)
    plain = jobs.run(tasks, executor, name="group")
    if with_plugin:
        wrapped = jobs.run(tasks, executor, name="group", plugins=[nemo_numa.NumaPlugin()])
    else:
        wrapped = jobs.run(wrap_task(tasks, executor, enabled=True), executor, name="group")
    assert_same_but_bound(plain, wrapped)
    assert "first: host=" in wrapped.log


def test_inline_task_under_a_slurm_template_runs_once(run, jobs):
    executor = jobs.executor("slurm-template")
    wrapped = jobs.run(wrap_task(make_task(run, jobs, "bash inline"), executor, enabled=True), executor)
    assert (wrapped.code, wrapped.log.count("status=bound")) == (0, 1), wrapped.log
    assert wrapped.report["policy"] == DEFAULT_POLICY


@pytest.mark.parametrize("form", ["python path", "bash inline"])
def test_direct_run(run, jobs, form):
    def started(task):
        command = " ".join(task.to_command(with_entrypoint=True))  # What `direct=True` gives to a shell.
        subprocess.run(command, shell=True, env={**jobs.env, **jobs.env_vars}, input=b"", check=True)
        return jobs.report.read_text()

    task = make_task(run, jobs, form, ["$HOME"])
    plain, wrapped = (json.loads(started(each)) for each in (task, wrap_task(task, enabled=True)))
    assert wrapped["argv"] == plain["argv"]
    assert wrapped["policy"] == DEFAULT_POLICY


@pytest.mark.parametrize(("delivery", "is_summary"), [("carried", True), ("installed", False)])
def test_printed_command_says_when_the_job_runs_another(run, delivery, is_summary):
    task = wrap_task(run.Script("train.py", entrypoint="python"), enabled=True, delivery=delivery)
    assert ("--summary=a-submitted-job-runs-a-preamble" in " ".join(task.to_command())) == is_summary


@pytest.mark.parametrize(
    ("kind", "launcher", "delivery"), [("slurm-no-container", "torchrun", "carried"), ("docker", None, "installed")]
)
def test_partial(run, jobs, monkeypatch, kind, launcher, delivery):
    monkeypatch.syspath_prepend(jobs.programs)
    import witness

    jobs.env_vars["PYTHONPATH"] += f":{WITHOUT_TORCH}"  # test_kubeflow.py has a Partial with torch.
    task, executor = run.Partial(witness.testify, note="two words"), jobs.executor(kind, launcher)
    plain = jobs.run(task, executor)
    assert plain.report["note"] == "two words", plain.log
    assert_same_but_bound(plain, jobs.run(wrap_task(task, executor, enabled=True, delivery=delivery), executor))


def test_torchrun_on_slurm_without_cpus_per_task_is_told_of_its_one_core(run, slurm, tmp_path):
    jobs = Jobs(tmp_path, get_slurm=lambda: slurm)  # The warm torchrun would not have srun's mask.
    executor = jobs.executor("slurm-no-container", "torchrun")
    log = jobs.run(wrap_task(make_task(run, jobs, "python path"), executor, enabled=True), executor).log
    [warning] = [line for line in log.splitlines() if "code=few-cpus" in line]
    assert "only 1 of the 2 CPUs" in warning and "cpus_per_task" in warning
