"""The preamble and the zip: what a job's folder holds, and what its ranks import."""

import hashlib
import json
from pathlib import Path

import pytest

from nemo_numa import Options, wrap_task
from nemo_numa._submit import archive

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("nemo-run")]
FINDS_THE_ZIP = """
import hashlib, sys, witness
path = sys.modules["_nemo_numa.start"].__loader__.archive
witness.testify(zip=path, sha256=hashlib.sha256(open(path, "rb").read()).hexdigest())
"""


@pytest.mark.parametrize("launcher", [None, "torchrun"])
@pytest.mark.parametrize("kind", ["local", "docker", "slurm", "slurm-no-container", "kubeflow", "kubeflow-moved-pvc"])
def test_rank_imports_from_the_zip_in_its_jobs_folder(run, jobs, kind, launcher):
    task, executor = run.Script(inline=FINDS_THE_ZIP, entrypoint="python"), jobs.executor(kind, launcher)
    result = jobs.run(wrap_task(task, executor, enabled=True), executor)
    assert result.report, result.log
    assert result.report["zip"].endswith(f"/scripts/{archive.zip_name()}")
    assert result.report["sha256"] == archive.zip_sha256()


def test_saved_configuration_holds_no_copy_of_the_zip(run, jobs):
    from nemo_run.core.serialization.zlib_json import ZlibJSONSerializer

    task = wrap_task(run.Script("train.py", entrypoint="python"), enabled=True, options=Options(cpus="exclusive"))
    executor = jobs.package(task, jobs.executor("local"), name="train").executor
    files = {path.name: path for path in Path(executor.experiment_dir).rglob("*") if path.is_file()}
    assert hashlib.sha256(files.pop(archive.zip_name()).read_bytes()).hexdigest() == archive.zip_sha256()
    assert {"train_config.yaml", "_TASKS", "train.numa.sh"} <= files.keys()
    assert max(path.stat().st_size for path in files.values()) < 8 * 1024

    [(_, stored)] = json.loads(files["_TASKS"].read_text())
    assert ZlibJSONSerializer().deserialize(stored).arguments == {"cpus": "exclusive"}
    preamble = files["train.numa.sh"].read_text()
    assert all(word in preamble for word in ("train.py", "--cpus=exclusive", archive.zip_sha256()))
