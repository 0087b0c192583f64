"""Ray starts its workers outside any task. Such a job is refused, with a remedy that binds them."""

import re
import tempfile

import pytest

from nemo_numa import NumaPlugin, wrap_task
from tests.launchers.conftest import host  # noqa: F401
from tests.launchers.test_frameworks import CROSSED
from tests.rank.plan.models import refusal
from tests.submit.jobs import Jobs

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("nemo-run")]
REMEDY = "add NEMO_NUMA_SITE=1 to the executor's env_vars"


@pytest.fixture
def jobs(tmp_path, run):
    return Jobs(tmp_path)


def test_each_way_to_start_ray_is_refused(run, jobs):
    from nemo_run.core.execution.launcher import SlurmRay, SlurmTemplate
    from nemo_run.run.ray.cluster import RayCluster
    from nemo_run.run.ray.job import RayJob

    task, slurm = run.Script("driver.py", entrypoint="python"), jobs.executor("slurm")
    errors = [
        refusal(wrap_task, run.Script("driver.py", metadata={"use_with_ray_cluster": True}), slurm, enabled=True),
        refusal(wrap_task, RayJob(name="job", executor=slurm), enabled=True),
        refusal(wrap_task, RayCluster(name="cluster", executor=slurm), enabled=True),
    ]
    for launcher in (SlurmRay(), "slurm_ray", SlurmTemplate(template_inline="ray start --head\n{{ command }}")):
        executor = jobs.executor("slurm", launcher)
        errors.append(refusal(wrap_task, task, executor, enabled=True))
        errors.append(refusal(jobs.package, wrap_task(task, enabled=True), executor))
        errors.append(refusal(jobs.package, task, executor, plugins=[NumaPlugin()]))
    assert {(error.code, REMEDY in error.remedy) for error in errors} == {("launcher-wrapped", True)}
    assert REMEDY in refusal(wrap_task, "python driver.py", slurm, enabled=True).remedy


def test_remedy_binds_real_workers(run, jobs, host, empty_queue, capsys):  # noqa: F811
    from nemo_run.core.execution.launcher import SlurmRay
    from nemo_run.run.ray.job import RayJob

    site = {"NEMO_NUMA_SITE": "1"}
    job = jobs.package(run.Script("driver.py"), jobs.executor("slurm", SlurmRay(), env_vars=site))
    RayJob(name="job", executor=jobs.executor("slurm", env_vars=site)).start("python driver.py", None, dryrun=True)
    for batch_script in (job._dryrun_info.request.materialize(), capsys.readouterr().out):
        [export] = re.findall("^export NEMO_NUMA_SITE=.*", batch_script, re.MULTILINE)
        assert batch_script.index(export) < batch_script.index("\nsrun ")

    host.program("ray_driver")  # test_frameworks.py has Ray's other ways, on the small stand-in for torch.
    host.install()
    small = "--include-dashboard=false --disable-usage-stats --num-cpus=0 --object-store-memory=100000000"
    lines = f"ray get-auth-token --generate\n{export}\nray start --head {small}\npython train.py actor 'ray.init()'"
    with tempfile.TemporaryDirectory() as short:  # For Ray's sockets.
        ray = {"RAY_TMPDIR": short, "RAY_ADDRESS": "auto", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        result = host.run(lines, **ray, **CROSSED)
    assert result.cpus == {"actor 1": [0], "actor 2": [1]}, result.log
