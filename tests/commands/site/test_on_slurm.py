"""Unedited jobs on a real Slurm, with the agent beside them."""

import contextlib
import sys
import tempfile
from pathlib import Path

import pytest

from tests.commands.audit.small_host import until
from tests.commands.monitor.conftest import MONITOR, counts, decisions, errors, masks_of
from tests.commands.monitor.test_agent import PROGRAM, await_masks
from tests.commands.site.slurm_host import SlurmHost
from tests.commands.site.support import documented

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("slurm")]

# Slurm gives task 1 the CPU of node 1, although its GPU 1 is on node 0.
TASK_FOR_EACH_GPU = "sbatch --exclusive --ntasks-per-node=2 --gres=gpu:4 {} --wrap 'srun ./gpu_program task'"


@pytest.fixture(scope="module")
def _slurm(standins):
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(SlurmHost(Path(folder), standins)) as host:
        yield host


@pytest.fixture
def host(_slurm):
    yield _slurm
    _slurm.end_jobs()


@contextlib.contextmanager
def agent(host, *flags, env=None):
    pid, *_ = host.start([*MONITOR, "--bind", "--bind-interval=0.1", *flags], env)
    try:
        yield
    finally:
        host.stop(pid)


def await_decisions(host, *labels, count=1):
    return until(lambda: sum((found := decisions(host.metrics(), *labels)).values()) == count and found)


def test_a_task_moves_off_slurms_mask_to_its_gpu_and_back(host):
    tasks = host.submit(TASK_FOR_EACH_GPU.format(""), 2)
    assert [masks_of(host, task) for task in tasks] == [["0"], ["1"]]
    with agent(host):
        await_masks(host, tasks[1], "0")
        job = host.output("squeue --noheader --format=%A").strip()
        assert await_decisions(host, "hpc_job", "partition", count=2) == {(job, "all", "bound"): 2}
    assert [masks_of(host, task) for task in tasks] == [["0"], ["1"]]


def test_a_python_job_is_bound_and_sees_the_environment_that_it_would_have_seen(host):
    (host.folder / "code").mkdir()
    (host.folder / "code/model.py").write_text("")
    (host.folder / "job.sh").write_text(f"""#!/bin/bash
        export PYTHONPATH=${{PYTHONPATH:-code}}
        {sys.executable} -c 'import model' && env | grep -c NEMO_ >variables
        {sys.executable} -I {PROGRAM[-1]} hold=3
    """)
    with agent(host):
        [pid] = host.submit("sbatch --cpus-per-task=2 --gres=gpu:4 job.sh", 1)
        await_masks(host, pid, "1")
    assert (host.folder / "variables").read_text() == "0\n"


def test_a_job_gets_no_cpu_of_another_job_whatever_it_claims(host):
    [neighbour] = host.submit("srun --gres=gpu:1 ./gpu_program 0", 1)
    neighbours_job = host.output("squeue --noheader --format=%A").strip()
    claims = f"SLURM_JOB_ID={neighbours_job} SLURM_CPU_BIND_LIST=0x2,0x1 SLURM_JOB_CPUS_PER_NODE=2"
    [greedy] = host.submit(f"srun --gres=gpu:1 env {claims} ./gpu_program 1", 1)
    with agent(host):
        found = await_decisions(host, "hpc_job", count=2)
        assert found == {(neighbours_job, "bound"): 1, (str(int(neighbours_job) + 1), "no_local_cpus"): 1}
        assert (masks_of(host, neighbour), masks_of(host, greedy)) == (["0"], ["1"])


def test_a_mask_that_the_user_chose_stays(host):
    [pid] = host.submit("srun --exclusive --cpus-per-task=2 --gres=gpu:4 taskset -c 1 ./gpu_program 0", 1)
    with agent(host):
        assert (await_decisions(host), masks_of(host, pid)) == ({("self_placed",): 1}, ["1"])


def test_without_slurms_word_no_task_leaves_its_mask(host):
    tasks = host.submit(TASK_FOR_EACH_GPU.format(""), 2)
    with agent(host, env={"PATH": "/usr/bin"}):
        assert await_decisions(host, count=2) == {("bound",): 1, ("no_local_cpus",): 1}
        assert (errors(host.metrics()), masks_of(host, tasks[1])) == (["slurm-unreachable"], ["1"])


def test_a_job_that_a_trial_job_submits_elsewhere_is_out_of_scope(host):
    (host.folder / "outer.sh").write_text(f"#!/bin/bash\n{TASK_FOR_EACH_GPU.format('--partition=all')}\n")
    tasks = host.submit("sbatch --partition=trial outer.sh", 2)
    with agent(host, "--partition=trial"):
        assert await_decisions(host, "partition", count=2) == {("all", "out_of_scope"): 2}
        assert masks_of(host, tasks[1]) == ["1"]


def test_the_pages_way_from_watching_to_everywhere_and_back(host):
    watch, trial, everywhere, back = (f"ADDRESS=127.0.0.1\n{block}" for block in documented("systemctl"))
    _, task = host.submit(TASK_FOR_EACH_GPU.format("--partition=trial --account=physics"), 2)
    host.output(watch)
    text = until(host.metrics)
    assert counts(text, "partition", "account", "gpu") == {
        ("trial", "physics", "0", "local"): 1,
        ("trial", "physics", "1", "misplaced"): 1,
    }
    assert (decisions(text), masks_of(host, task)) == ({}, ["1"])
    host.output(trial)
    await_masks(host, task, "0")

    host.end_jobs()
    _, task = host.submit(TASK_FOR_EACH_GPU.format("--partition=all"), 2)
    until(lambda: decisions(host.metrics()) == {("out_of_scope",): 2})
    host.output(everywhere)
    await_masks(host, task, "0")
    host.output(back)
    assert (masks_of(host, task), host.metrics()) == (["1"], "")
