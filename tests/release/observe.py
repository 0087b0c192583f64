"""What a user can see of a package. freeze.py records it for a release, and the tests look again at today's."""

import gzip
import json
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from tests.cluster.support import dra
from tests.cluster.support.installation import CHART_FLAGS
from tests.cluster.support.objects import listing, node, nrt
from tests.commands.nccl_test.standin_perf import table
from tests.launchers.host import GPUS, sandbox
from tests.release.package import V1_0, V1_1, stdout_of
from tests.release.ranks import TwoNodes
from tests.support.cli import OWN_PID_NAMESPACE
from tests.support.logs import job_lines, rank_line, write
from tests.support.standins import log_fields, torchrun_env

# Each runs in a folder that `write_inputs` has filled.
_ON_FILES_SINCE_1_0 = [
    "plan --topology capture.json --json",
    "plan --topology capture.json --nic-export ucx,nccl --allowed-cpus 0,32 --json",
    "plan --topology capture.json --allowed-cpus 0-1 --json",
    "plan --topology absent.json",
    "plan --no-such-flag",
    "report job.log --json",
    "report troubled.log --json",
    "compare --metric 'took (\\d)' --on on.log --off off.log --json",
    "compare --metric 'took (\\d)' --pairs 3 --log-dir logs --json -- {run} echo took 1",
    "compare --log-dir interrupted --json -- sh -c 'kill -INT $PPID; exec sleep 9'",
    "nccl-test --json --from-log nccl.log",
    "nccl-test --json --min-busbw 999 --from-log nccl.log",
    "nccl-test --json --list-stacks",
    "nccl-test --json --dry-run --platform hgx --fabric ib --np 2",
    "cluster render rendered --json",
    "cluster fit --gpus 1 --cpu 4 --memory 1Gi --from nodes.json --json",
    "cluster fit --gpus 5 --from nodes.json --json",
    "run --numa-nodes 0 -- sh -c 'exit 7'",
    "run --numa-nodes 999 -- true",
    "run -- no-such-program",
    "run -- ./job.log",
    "run --no-such-flag -- true",
]
_ON_FILES_SINCE_1_1 = [
    "plan --topology capture.json --gpus-per-rank 2 --json",
    "plan --topology capture.json.gz --json",
    "report followed.log --json",
    "report workers.log --json",
    "report job-folder --json",
    "compare --baseline A=1 --candidate A=2 --metric '(7)$' --pairs 2 --log-dir two --json -- {run} echo 7",
    "cluster claim --gpus 4 --from devices.json --json",
    "cluster claim --gpus 64 --from devices.json",
    "cluster fit claim.json --from devices.json --json",
    "cluster fit claim.json --claim absent --from devices.json",
    "run --follow off -- torchrun train.py",
    "run --follow on -- sh -c 'exit 7'",
]
# Each line, and the first release that had it.
ON_FILES = {**dict.fromkeys(_ON_FILES_SINCE_1_0, V1_0), **dict.fromkeys(_ON_FILES_SINCE_1_1, V1_1)}
# Which of their lists are empty, and which values null, depends on the machine. So they run on a made-up one.
ON_A_HOST = [
    "check --numa-nodes 0 --json",
    "check --numa-nodes 999 --json",
    "capture --json",
    "audit {rank} --json",
    "bench --size 8 --rounds 1 --no-cuda --json",
]
# In this order, on an empty cluster.
ON_A_CLUSTER = [
    "cluster doctor --json",
    "cluster install {charts} --yes --json",
    "cluster verify --yes --timeout 5 --out evidence --json",
    "cluster verify --cleanup --yes --json",
    "cluster uninstall --yes --json",
]

_RUN = [sys.executable, "-m", "nemo_numa.run", "--numa-nodes=0", "--"]
# A rank whose worker audits it.
_AUDITED_RANK = """
import os, subprocess, sys
subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
sys.exit(subprocess.call([sys.executable, "-m", "nemo_numa", "audit", str(os.getpid()), "--json"]))
"""
# Only a strict bind gives a rank a `room`. It was the default until release 2.
_STRICT_BIND = {"NEMO_NUMA_MEMORY": "bind"}


def write_inputs(folder):
    for name in ("capture.json", "job.log"):
        shutil.copy(V1_0.frozen / name, folder)
    for name in ("followed.log", "workers.log"):
        shutil.copy(V1_1.frozen / name, folder)
    (folder / "capture.json.gz").write_bytes(gzip.compress((folder / "capture.json").read_bytes()))
    (folder / "job-folder").mkdir(exist_ok=True)
    shutil.copy(folder / "job.log", folder / "job-folder")
    troubled = [
        *job_lines(24)[:12],
        rank_line(12, 24, memory="first-touch", status="partial"),
        rank_line(13, 24, status="unbound"),
        *(rank_line(rank, 24, cpus="0-3") for rank in range(16, 20)),
        "[nemo_numa] error: host=n5 rank=20 local_rank=0 code=no-gpu no GPU is visible. Remedy: check.",
        "[nemo_numa] warning: host=n0 rank=0 local_rank=0 code=few-cpus it has one CPU. Remedy: ask for more.",
    ]
    write(folder / "troubled.log", troubled)
    write(folder / "on.log", [rank_line(0, 1), "took 1"])
    write(folder / "off.log", ["took 2"])
    (folder / "nccl.log").write_text(table("all_reduce_perf", 2, 100))
    (folder / "nodes.json").write_text(json.dumps(listing(node(), nrt())))
    (folder / "devices.json").write_text(json.dumps(listing(node(), *dra.CLASSES, *dra.slices())))
    (folder / "claim.json").write_text(json.dumps(dra.pair()))


def outcome(package, line, folder, env=None):
    """A command's exit code, and the shape of the JSON that it prints."""
    if line.startswith("run "):
        env = {"NEMO_NUMA_NODES": "0"}
    if line.startswith(("plan ", "check ")):
        env = {**(env or {}), **_STRICT_BIND}
    if line == "audit {rank} --json":
        rank = [*_RUN[1:], "env", sys.executable, "-c", _AUDITED_RANK]
        result = package.python(*rank, cwd=folder, env={**env, **torchrun_env(0, 1)})
    else:
        line = line.replace("{run}", shlex.join(_RUN))
        line = line.replace("{charts}", shlex.join(map(str, CHART_FLAGS["numa-scheduler"])))
        result = package.command(*shlex.split(line), cwd=folder, env=env)
    assert "Traceback" not in result.stderr, result.stderr
    shapes = {}
    if "--json" in line and result.stdout:
        shapes = json_shapes(json.loads(result.stdout))
    return {"exit_code": result.returncode, "json": shapes}


def outcome_on_a_host(package, line, folder, standins):
    """The host has one node, four GPUs and a PID namespace of its own."""
    folder.mkdir(exist_ok=True)
    package = replace(package, enter=(*sandbox(folder, nodes=1), *OWN_PID_NAMESPACE))
    return outcome(package, line, folder, standins.driver(GPUS))


def helm_and_cluster(plane, tools, folder, path):
    """The variables under which a command finds the test cluster, and a Helm with a home of its own."""
    homes = {f"HELM_{part}_HOME": str(folder / "helm") for part in ("CACHE", "CONFIG", "DATA")}
    caches = {"KUBECACHEDIR": str(folder / "kube-cache")}
    return {"KUBECONFIG": str(plane.kubeconfig), "PATH": f"{tools}:{path}", **homes, **caches}


def json_shapes(value, path="$"):
    """The type at each path, such as `$.ranks[].numa: number`. Keys that are numbers are data, and become `*`."""
    kinds = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
    shapes = {path: kinds.get(type(value), "null")}
    children = []
    if isinstance(value, dict):
        children = [(f"{path}.{'*' if key.isdigit() else key}", child) for key, child in value.items()]
    elif isinstance(value, list):
        children = [(f"{path}[]", child) for child in value]
    for child_path, child in children:
        for found, kind in json_shapes(child, child_path).items():
            if shapes.get(found, "null") == "null":
                shapes[found] = kind
    return shapes


def described(package, part, folder):
    return json.loads(stdout_of(package.python(Path(__file__).with_name("describe.py"), part, cwd=folder)))


def log_keys(package, folder, standins, since):
    """The keys of each kind of line that the release `since` could write. For an error, the keys that begin it."""

    def log_of(*arguments, env):
        return package.command("run", *arguments, cwd=folder, env={"NODE_NAME": "n1", **_STRICT_BIND, **env}).stderr

    rank = torchrun_env(0, 1)
    before_code, code, _ = log_of("--numa-nodes", "999", "--", "true", env=rank).partition(" code=")
    keys = {
        "rank": list(log_fields(log_of("--numa-nodes", "0", "--", "true", env=rank))),
        "error": [word.partition("=")[0] for word in (before_code + code).split()],
    }
    if since.is_at_least(V1_1):
        host = TwoNodes(folder / "keys", standins, installed=package)
        run = ["python", "-m", "nemo_numa.run"]
        keys["several GPUs"] = list(log_fields(host.run([*run, "--gpus-per-rank", "2", "--", "true"], rank).stderr))
        keys["no launcher"] = list(log_fields(log_of("--numa-nodes", "0", "--", "true", env={})))
        keys["following"] = list(log_fields(host.run([*run, "--", "python", "-c", "pass"]).stderr))
    return keys
