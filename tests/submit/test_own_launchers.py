"""Tasks that start their own ranks: what submission accepts, refuses and warns of."""

import warnings

import pytest

from nemo_numa import NumaPlugin, Options, wrap_task
from tests.rank.plan.models import refusal
from tests.submit.jobs import Jobs

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("nemo-run")]
OFF = {"NEMO_NUMA_FOLLOW": "off"}


@pytest.fixture
def jobs(tmp_path, run):
    return Jobs(tmp_path)


def warnings_of(task, executor, **details):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        wrap_task(task, executor, enabled=True, **details)
    return [str(each.message) for each in caught if str(each.message).startswith("nemo_numa")]


@pytest.mark.parametrize("follow", ["on", "off"])
@pytest.mark.parametrize(
    ("details", "refused_when"),
    [
        ({"inline": "cd /code && X=1 torchrun \\\n --nproc-per-node 8 train.py"}, "off"),
        ({"inline": "exec python -m torch.distributed.run train.py"}, "off"),
        ({"inline": "python -W ignore -m torch.distributed.run train.py"}, "off"),
        ({"inline": "python3.12 -uX dev -Wignore -mtorch.distributed.launch train.py"}, "off"),
        ({"path": "torch.distributed.run", "m": True, "entrypoint": "python -W ignore"}, "off"),
        ({"inline": "time torchrun train.py"}, "off"),
        ({"inline": "accelerate launch train.py"}, "off"),
        ({"inline": "deepspeed train.py"}, "off"),
        ({"inline": "ray start --head; python driver.py"}, "off"),
        ({"path": "train.py", "entrypoint": "torchrun"}, "off"),
        ({"path": "torch.distributed.run", "m": True, "entrypoint": "python"}, "off"),
        ({"inline": "torchrun prepare.py\nsrun python train.py"}, "on off"),
        ({"inline": "env -u DISPLAY A='b c' mpirun -np 8 ./solver"}, "on off"),
        ({"inline": "time srun python train.py"}, "on off"),
        ({"inline": "/usr/bin/time -v srun python train.py"}, "on off"),
        ({"inline": "if true; then srun python train.py; fi"}, "on off"),
        ({"inline": "if ! srun python train.py; then exit 1; fi"}, "on off"),
        ({"inline": "for seed in 1 2; do time -p srun python train.py; done"}, "on off"),
        ({"inline": "while true\ndo { nohup timeout 2h mpirun ./solver; }\ndone"}, "on off"),
        ({"inline": "case $MODE in\n  many) srun python train.py;;\nesac"}, "on off"),
        ({"inline": "(cd /code; stdbuf -oL nice -n 5 srun python train.py) | tee log"}, "on off"),
        ({"inline": "command -v srun && echo then srun"}, ""),
        ({"inline": "python -W ignore train.py -m torch.distributed.run"}, ""),
        ({"inline": "python -c pass torch.distributed.run"}, ""),
        ({"path": "driver.py", "metadata": {"use_with_ray_cluster": True}}, "on off"),
        ({"inline": "# torchrun starts this\necho 'from; torchrun'\npython train.py --launcher torchrun"}, ""),
        ({"inline": "cat <<END\ntorchrun is the launcher\nEND\npython train.py"}, ""),
    ],
)
def test_task_that_starts_a_launcher_itself(run, details, refused_when, follow):
    task, options = run.Script(**details), Options(follow=follow)
    if follow in refused_when.split():
        assert refusal(wrap_task, task, enabled=True, options=options).code == "launcher-wrapped"
    else:
        assert wrap_task(task, enabled=True, options=options) is not task


def test_follow_off_counts_wherever_it_is_set(run, jobs, monkeypatch):
    task, local = run.Script(inline="torchrun train.py"), jobs.executor("local")
    wrapped = wrap_task(task, enabled=True)
    in_manifest = jobs.executor("kubeflow", env_list=[{"name": "NEMO_NUMA_FOLLOW", "value": "off"}])
    errors = [
        refusal(wrap_task, run.Script(inline=task.inline, env=OFF), enabled=True),
        refusal(wrap_task, run.Script(inline=f'export NEMO_NUMA_FOLLOW="off"\n{task.inline}'), enabled=True),
        refusal(wrap_task, task, jobs.executor("local", env_vars=OFF), enabled=True),
        refusal(wrap_task, task, in_manifest, enabled=True),
        refusal(wrap_task, wrapped, enabled=True, options=Options(follow="off")),
        refusal(jobs.package, wrapped, jobs.executor("local", env_vars=OFF)),
        refusal(jobs.package, task, local, plugins=[NumaPlugin(options=Options(follow="off"))]),
    ]
    assert jobs.package(task, local, plugins=[NumaPlugin()]).task.original["inline"] == task.inline
    monkeypatch.setenv("NEMO_NUMA_FOLLOW", "OFF")
    errors.append(refusal(wrap_task, task, enabled=True))
    assert {error.code for error in errors} == {"launcher-wrapped"}
    assert wrap_task(task, enabled=True, options=Options(follow="on")) is not task


@pytest.mark.parametrize(
    ("launcher", "details", "options", "words"),
    [
        (None, {}, {"follow": "off"}, "refuse this job: each pod has 8 GPUs and no launcher"),
        (None, {}, {}, None),
        (None, {}, {"follow": "off", "gpus_per_rank": 8}, None),
        ("torchrun", {"nprocs_per_node": 16}, {}, "refuse this job: each pod has 16 ranks"),
        ("torchrun", {"nprocs_per_node": 16}, {"follow": "off"}, "refuse this job: each pod has 16 ranks"),
        ("torchrun", {"nprocs_per_node": 16}, {"on_error": "warn"}, "unbound: each pod has 16 ranks"),
        ("torchrun", {"nprocs_per_node": 16, "env_vars": {"NEMO_KUBEFLOW_NUMA_BINDING": "0"}}, {}, None),
        ("torchrun", {"nprocs_per_node": 16}, {"ranks_per_gpu": 2}, None),
        ("torchrun", {"nprocs_per_node": 16}, {"numa_nodes": [0, 1] * 8}, None),
        ("torchrun", {"nprocs_per_node": 8}, {"numa_nodes": [0], "on_error": "warn"}, None),
        ("torchrun", {"nprocs_per_node": 17}, {"ranks_per_gpu": 2}, "17 ranks for 8 GPUs"),
        ("torchrun", {}, {"gpus_per_rank": 2}, "8 ranks of 2 GPUs each for 8 GPUs"),
        ("torchrun", {"nprocs_per_node": 4}, {"gpus_per_rank": 2}, None),
    ],
)
def test_pod_that_will_probably_be_refused_gets_a_warning(run, jobs, launcher, details, options, words):
    executor = jobs.executor("kubeflow", launcher, gpus_per_node=8, **details)
    said = warnings_of(run.Script("train.py", entrypoint="python"), executor, options=Options(**options))
    assert [words in text for text in said] == ([True] if words else [])


@pytest.mark.parametrize(
    ("text", "carried", "installed"),
    [
        ("export PYTHONPATH=/code\ntorchrun train.py", "PYTHONPATH=/code", None),
        ('PYTHONPATH="$PWD" python train.py', "PYTHONPATH=$PWD", None),
        ("PYTHONPATH=/a; export PYTHONPATH=/b:$PYTHONPATH; bash train.sh", "PYTHONPATH=/b:$PYTHONPATH", None),
        ("unset A PYTHONPATH && accelerate launch train.py", "unset PYTHONPATH", None),
        ("env -u PYTHONPATH deepspeed train.py", "unset PYTHONPATH", None),
        ("exec /usr/bin/env -i PATH=$PATH torchrun train.py", "env -i", "env -i"),
        ("python -I train.py", "python -I", None),
        ("A=1 python3 -uE train.py", "python -E", None),
        ("python -W ignore -I train.py", "python -I", None),
        ("python -Wignore::ImportWarning -X dev train.py", None, None),
        ("python -I -W ignore -m pip install .; python -I -W ignore -c pass; python train.py", None, None),
        ("python -I train.py -c config.yaml", "python -I", None),
        ("python -S train.py", "python -S", "python -S"),
        ('export PYTHONPATH="/code:${PYTHONPATH:-}"\ntorchrun train.py', None, None),
        ("OLD=$PYTHONPATH; PYTHONPATH=/tools; make; PYTHONPATH=$OLD; python train.py", None, None),
        ("PYTHONPATH=/tools python prepare.py\ntorchrun train.py\nunset PYTHONPATH", None, None),
        ("python -I -m pip install .; python -S -c 'print(1)'; env -i ls; python train.py -E", None, None),
        ("python -I -m torch.distributed.run train.py", None, None),
        ("PYTHONPATH=/code torchrun -m nemo_numa.run -- train.py", None, None),
        ("echo 'PYTHONPATH=/code python -I x.py'; python train.py", None, None),
    ],
)
def test_text_that_would_lose_the_hook_is_told(run, jobs, text, carried, installed):
    for delivery, way in (("carried", carried), ("installed", installed)):
        said = warnings_of(run.Script(inline=text), jobs.executor("local"), delivery=delivery)
        assert [each.split("`")[1] for each in said] == ([way] if way else [])


def test_pod_that_asks_for_no_gpu_gets_no_warning_about_gpus(run, jobs):
    executor = jobs.executor("kubeflow", "torchrun", gpus_per_node=None, nprocs_per_node=2)
    assert warnings_of(run.Script("train.py", entrypoint="python"), executor) == []


def test_task_that_is_a_rank_needs_no_hook(run, jobs):
    task = run.Script(inline="PYTHONPATH=/code python train.py")
    assert warnings_of(task, jobs.executor("kubeflow", "torchrun", gpus_per_node=8)) == []
    assert warnings_of(task, jobs.executor("kubeflow", gpus_per_node=1)) == []
    assert warnings_of(task, jobs.executor("slurm", ntasks_per_node=2)) == []
    assert warnings_of(task, jobs.executor("local"), options=Options(numa_nodes=[0])) == []
    assert warnings_of(task, jobs.executor("local", env_vars=OFF)) == []
    starts_ranks = run.Script(inline="PYTHONPATH=/code torchrun train.py")
    assert len(warnings_of(starts_ranks, jobs.executor("slurm", ntasks_per_node=2))) == 1
    with pytest.warns(UserWarning, match="hook-lost"):  # Without the executor, as NeMo-Run packages the job.
        jobs.package(wrap_task(task, enabled=True), jobs.executor("slurm", gpus_per_node=8))
