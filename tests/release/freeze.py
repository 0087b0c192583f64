"""Records a release's interface and stored files, by running that release: python -m tests.release.freeze 1.1.0

To freeze a new release, add it to `RELEASES` in package.py, and add what it brought to observe.py.
"""

import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from tests.cluster.support.control_plane import BIN, control_plane
from tests.release import observe
from tests.release.package import RELEASES, V1_1, stdout_of
from tests.release.ranks import TwoNodes
from tests.support.paths import ROOT
from tests.support.standins import Standins, torchrun_env

# The release's own writer, on a machine with GPUs and NICs.
_WRITE_CAPTURE = """
import sys
from nemo_numa._captures import capture_write, reader
print(capture_write.capture_text(reader.read_topology(sys.argv[1]).machine), end="")
"""
_WRITE_LAB = """
from nemo_numa._cluster.lab.record import Lab
place = {"name": "old", "mark": "0123abcd", "project": "my-project", "zone": "us-central1-a"}
machine = {"machine_type": "n1-standard-32", "gpu_type": "nvidia-tesla-t4", "gpus": 4, "usd_per_hour": 3}
Lab(**place, **machine, hours=2, scheduler="volcano", policy="restricted").save()
"""
_WRITE_EXPERIMENT = """
import nemo_run as run
from nemo_numa import NumaPlugin, Options, __version__, wrap_task

since_1_1 = {} if __version__ == "1.0.0" else {"follow": "on", "gpus_per_rank": 1}
options = Options(numa_nodes=[0], memory="preferred", **since_1_1)
tasks = {
    "path": run.Script("train.py", entrypoint="python", args=["--lr", "1"]),
    "inline": run.Script(inline="python train.py --lr 1"),
}
with run.Experiment("old", id="old_1") as experiment:
    for name, task in tasks.items():
        task = wrap_task(task, enabled=True, options=options, delivery="installed")
        experiment.add(task, executor=run.LocalExecutor(), name=name)
    task = wrap_task(tasks["path"], enabled=True, options=options, delivery="installed")
    experiment.add(task, executor=run.LocalExecutor(launcher="torchrun"), name="torchrun")
    task = wrap_task(run.Partial(run.Script, path="a"), enabled=True, options=options)
    experiment.add(task, executor=run.LocalExecutor(), name="partial")
    experiment.add(tasks["path"], executor=run.LocalExecutor(), name="plugin", plugins=[NumaPlugin(options=options)])
    experiment.dryrun(log=False, delete_exp_dir=False)
"""
# The first script's rank 0 turns out to use GPU 3. The second script starts two workers that no launcher numbers.
_FOLLOWED_JOBS = {
    "followed": "for rank in 0 1 2 3; do as_rank $rank python select_gpu.py $((rank ? rank : 3)); done",
    "workers": "for gpu in 0 3; do python select_gpu.py $gpu; done",
}
# `write_interface` searches the source for codes, and these are the ones that its pattern misses.
_CODES_SPELT_OTHERWISE = """
aligned-job bad-file cannot-run gpu-order-unknown gpu-use host-never-bound memory-limit memory-room never-bound
no-python probe scheduler-log spanning-job unsafe-link
"""


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1) + "\n")


def write_capture(release, package, folder):
    machine = ROOT / "tests/captures/fixtures/capture-schema-1.json"
    (release.frozen / "capture.json").write_text(stdout_of(package.python("-c", _WRITE_CAPTURE, machine, cwd=folder)))
    plan = package.command("plan", "--topology", "capture.json", "--json", cwd=release.frozen)
    write_json(release.frozen / "plan.json", json.loads(stdout_of(plan)))


def write_logs(release, package, folder, standins):
    """Each log goes with the report that the release made of it."""
    logs = {"job": ""}
    for rank, nodes in enumerate(["0,0,0", "0,0,0", "0,0,999"]):
        ended = package.command("run", "--numa-nodes", nodes, "true", cwd=folder, env=torchrun_env(rank, 3))
        logs["job"] += ended.stderr
    if release.is_at_least(V1_1):
        host = TwoNodes(folder / "host", standins, installed=package).with_torch()
        for name, script in _FOLLOWED_JOBS.items():
            logs[name] = host.run(["python", "-m", "nemo_numa.run", "--", *host.script(script)]).stderr

    for name, log in logs.items():
        (release.frozen / f"{name}.log").write_text(re.sub(r"host=\S+", "host=n0", log))
        report = package.command("report", f"{name}.log", "--json", cwd=release.frozen)
        write_json(release.frozen / f"{name}.report.json", json.loads(report.stdout))


def write_lab(release, package, folder):
    stdout_of(package.python("-c", _WRITE_LAB, cwd=folder, env={"XDG_STATE_HOME": str(folder)}))
    (release.frozen / "lab.json").write_text((folder / "nemo-numa/labs/old/lab.json").read_text())


def write_experiment(release, package, folder):
    """The files from which NeMo-Run opens an experiment again."""
    stdout_of(package.python("-c", _WRITE_EXPERIMENT, cwd=folder, env={"NEMORUN_HOME": str(folder)}))
    (release.frozen / "experiment").mkdir(exist_ok=True)
    for name in ("_CONFIG", "_TASKS", "_VERSION"):
        shutil.copy(folder / "experiments/old/old_1" / name, release.frozen / "experiment")


def outcomes(release, package, folder):
    observe.write_inputs(folder)
    found = {}
    for line, since in observe.ON_FILES.items():
        if release.is_at_least(since):
            found[line] = observe.outcome(package, line, folder)
    with control_plane(folder) as plane:
        env = observe.helm_and_cluster(plane, BIN, folder, os.environ["PATH"])
        for line in observe.ON_A_CLUSTER:
            found[line] = observe.outcome(package, line, folder, env)
    return found


def write_interface(release, package, folder, standins):
    source = package.source()
    codes = re.findall(r'(?:Error|Notice|cls|Finding|_about|_managed)\(\s*"([a-z-]+)",', source)
    codes += [code for code in _CODES_SPELT_OTHERWISE.split() if re.search(rf'(?:"|code=){code}["\s]', source)]
    interface = {
        "names": observe.described(package, "names", folder),
        "commands": observe.described(package, "commands", folder),
        "variables": sorted(set(re.findall(r"\bNEMO_[A-Z_]*[A-Z]\b", source))),
        "codes": sorted(set(codes)),
        "log_keys": observe.log_keys(package, folder, standins, since=release),
        "outcomes": outcomes(release, package, folder),
    }
    write_json(release.frozen / "interface.json", interface)


def write_outcomes_on_a_host(release, package, folder, standins):
    found = {}
    for number, line in enumerate(observe.ON_A_HOST):
        found[line] = observe.outcome_on_a_host(package, line, folder / f"host-{number}", standins)
    write_json(release.frozen / "on_a_host.json", found)


def main(version):
    [release] = [release for release in RELEASES if release.version == version]
    release.frozen.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as work:
        package, folder = release.unpack(Path(home)), Path(work)
        standins = Standins(folder / "standins")
        write_capture(release, package, folder)
        write_logs(release, package, folder, standins)
        if release.is_at_least(V1_1):
            write_lab(release, package, folder)
        write_experiment(release, package, folder)
        write_interface(release, package, folder, standins)
        write_outcomes_on_a_host(release, package, folder, standins)


if __name__ == "__main__":
    main(sys.argv[1])
