"""`skypilot_tasks.py TEXT FILE` packages a wrapped inline task in eight ways, and writes SkyPilot's tasks to FILE.

It is a program of its own because SkyPilot has its own dependencies, and must be kept from any network.
"""

import json
import sys
from pathlib import Path

import nemo_run as run

from nemo_numa import wrap_task

text, file = sys.argv[1:]
with run.Experiment("sky", clean_mode=True) as experiment:
    for kind in (run.SkypilotExecutor, run.SkypilotJobsExecutor):
        for launcher in (None, "torchrun", "ft", run.Torchrun(nsys_profile=True)):
            executor = kind(launcher=launcher)
            task = wrap_task(run.Script(inline=text), executor, enabled=True)
            experiment.add(task, executor=executor, name=f"{kind.__name__}-{len(experiment.jobs)}")
    experiment.dryrun(log=False, delete_exp_dir=False)

tasks = {}
for job in experiment.jobs:
    job.executor.package(job.executor.packager, job_name=job.executor.job_name)
    tasks[job.id] = job._dryrun_info.request.task.to_yaml_config()
Path(file).write_text(json.dumps(tasks))
