"""The generated launch.sh, executed with the volume at its mount path under the real torchrun."""

import re

import pytest

from nemo_numa import Options, wrap_task
from tests.submit.jobs import DEFAULT_POLICY, Jobs, assert_same_but_bound
from tests.support.docs import examples

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("nemo-run")]
INLINE = 'echo "inline text of rank $RANK, with $1"; exec python -m witness'


@pytest.mark.parametrize("delivery", ["carried", "installed"])
def test_inline_task_works_with_the_default_pvc_path(run, jobs, delivery):
    task, executor = run.Script(inline=INLINE, args=["two words"]), jobs.executor("kubeflow", "torchrun")
    assert jobs.run(task, executor).report is None  # The stock executor can't find the file.
    wrapped = jobs.run(wrap_task(task, enabled=True, delivery=delivery), executor)
    assert wrapped.code == 0, wrapped.log
    assert "inline text of rank 0, with two words" in wrapped.log
    assert wrapped.report["policy"] == DEFAULT_POLICY


def test_installed_inline_task_travels_without_a_pvc(run, jobs):
    executor = jobs.executor("kubeflow-no-pvc", "torchrun")
    wrapped = jobs.run(wrap_task(run.Script(inline=INLINE, args=["x"]), enabled=True, delivery="installed"), executor)
    assert "inline text of rank 0, with x" in wrapped.log
    assert wrapped.report["policy"] == DEFAULT_POLICY


def test_path_under_workdir_local_path_becomes_a_pod_path(run, jobs):
    executor = jobs.executor("kubeflow", "torchrun", workdir_local_path=str(jobs.programs))
    task = run.Script(str(jobs.programs / "witness.py"), entrypoint="python", args=[f"{jobs.programs}/data"])
    plain = jobs.run(task, executor)
    assert plain.report["argv"][0].startswith("/nemo_run/"), plain.log
    for delivery in ("carried", "installed"):
        assert_same_but_bound(plain, jobs.run(wrap_task(task, executor, enabled=True, delivery=delivery), executor))


def test_readme_example(run, jobs, monkeypatch):
    """As written, but for the cluster: the job that it would submit is executed here."""
    [program] = examples("../README.md", "python")
    monkeypatch.chdir(jobs.programs)
    (jobs.programs / "train.py").write_text("print('trains with', open('/proc/self/numa_maps').readline())")
    monkeypatch.setattr(run.Experiment, "run", lambda self, tail_logs: self.dryrun(log=False, delete_exp_dir=False))
    scope = {}
    exec(program, scope)
    result = jobs.execute(scope["experiment"].jobs[0], NEMO_NUMA_NODES="0,0,0,0,0,0,0,0")
    assert (result.code, len(re.findall(r"trains with \w+ prefer \(many\):0", result.log))) == (0, 8), result.log


def test_partial_runs_although_the_stock_one_cannot(run, jobs, monkeypatch):
    monkeypatch.syspath_prepend(jobs.programs)
    import witness

    executor = jobs.executor("kubeflow", "torchrun")
    wrapped = jobs.run(wrap_task(run.Partial(witness.testify, note="hello"), executor, enabled=True), executor)
    assert wrapped.report and wrapped.report["note"] == "hello", wrapped.log


def test_options_in_script_env_reach_the_pod_and_the_flag_disarms_it(run, jobs):
    env = {"NEMO_KUBEFLOW_NUMA_BINDING": "1", "NEMO_NUMA_MEMORY": "preferred"}
    task = wrap_task(run.Script("witness", m=True, entrypoint="python", env=env))

    def policy(**env_vars):
        return jobs.run(task, jobs.executor("kubeflow", "torchrun", env_vars=env_vars)).report["policy"]

    assert policy() == "prefer:0"
    assert policy(NEMO_NUMA_MEMORY="bind") == "bind:0"
    assert policy(NEMO_KUBEFLOW_NUMA_BINDING="off") == "default"


def test_failure_summary_of_the_torchrun_program_shows_a_refused_ranks_cause(run, tmp_path):
    jobs = Jobs(tmp_path)
    executor = jobs.executor("kubeflow", "torchrun", nprocs_per_node=3)
    task = run.Script(inline="exec sleep 200")
    result = jobs.run(wrap_task(task, executor, enabled=True, options=Options(numa_nodes="0,999,0")), executor)
    summary = result.log.partition("Root Cause (first observed failure)")[2]
    assert result.code != 0
    assert "exitcode  : 78" in summary, result.log
    assert "rank=1 local_rank=1 code=bad-node numa_nodes names node 999" in summary
