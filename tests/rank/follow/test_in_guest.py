"""Following, judged inside the started program on a four-node kernel. GPUs 0 and 1 are on node 0, 2 and 3 on node 1."""

import ast
import itertools
import sys
from pathlib import Path

import pytest

from tests.guest.test_bound import assert_on
from tests.support.guest import NODE_CPUS
from tests.support.paths import ROOT
from tests.support.standins import (
    SMALL_TORCH,
    rank_lines,
    torchrun_env,
    warning_codes,
    write_preamble,
)

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guest")]

PROGRAM = str(Path(__file__).with_name("program.py"))
IN_A_POD = {"KUBERNETES_SERVICE_HOST": "in-a-pod"}
EVERYWHERE = list(range(12))
_numbers = itertools.count()


@pytest.fixture
def job(guest, standins):
    """Run program.py's steps, or a shell script, in a bare image. Returns each report by its label, and the log."""

    def job(*steps, env=None, route="run", script=None, options=None, before=(), **details):
        python, options = sys.executable if route == "site" else standins.bare_python, options or {}
        words = ["bash", "-c", script] if script else [PROGRAM, *steps]
        path = f"{SMALL_TORCH}" if route == "carried" else f"{SMALL_TORCH}:{ROOT}"
        command = [python, *words]
        if route == "carried":
            command = [
                python,
                write_preamble(guest.folder / f"follow{next(_numbers)}.sh", words, not script, **options),
            ]
        elif route == "run":
            flags = [f"--{name}={value}" for name, value in options.items()]
            command = [python, "-m", "nemo_numa.run", *flags, *([] if script else ["--python"]), "--", *words]
        variables = {"PATH": standins.bare_path, "PYTHONPATH": path, **(env or {})}
        result = guest.run([*before, *command], variables, **details)
        assert result.returncode == 0, result.stderr
        return dict(map(ast.literal_eval, result.stdout.splitlines())), result.stderr

    return job


def assert_untouched(report):
    assert (report["cpus"], report["policy"]) == (EVERYWHERE, "default")


def statuses(log):
    return [(line["status"], line["rank"], line["numa"]) for line in rank_lines(log)]


def test_wrong_guess_moves_with_all_threads_and_helpers_stay_quiet(job):
    steps = ["thread", "where:before", "select:3", "select:2", "where:after", "workers:fork:nothing"]
    seen, log = job(*steps, env=torchrun_env(0, 4))
    assert_on(seen["before"], 0)
    for label in ("after", "0", "3"):
        assert_on(seen[label], 1)
    assert seen["after"]["threads"] == [NODE_CPUS[1]]
    assert statuses(log) == [("bound", "0", "0"), ("bound", "0", "1")]
    assert warning_codes(log) == ["gpu-changed"]


def test_bind_to_several_gpus(job):
    steps = ["python:import nemo_numa; nemo_numa.bind([2, 3])", "where:one"]
    seen, log = job(*steps, "python:import nemo_numa; nemo_numa.bind([1, 2])", "where:both", route="plain")
    assert_on(seen["one"], 1)
    assert (seen["both"]["cpus"], seen["both"]["policy"]) == (list(range(8)), "prefer-many:0-1")
    assert warning_codes(log) == ["gpus-span-nodes"]


REWRITE = """python:
import subprocess
group = "/sys/fs/cgroup" + open("/proc/self/cgroup").read().split(":")[-1].strip()
worker = subprocess.Popen(["/bin/sleep", "999"])
for cpuset, expected in (("0-6,8-11", {4, 5, 6}), ("0-11", {4, 5, 6, 7})):
    with open(group + "/cpuset.cpus", "w") as file:
        file.write(cpuset)
    for task in (0, threads[0].native_id, worker.pid):
        while os.sched_getaffinity(task) != expected:
            time.sleep(0.1)
worker.kill()
"""


def test_rank_in_a_pod_that_has_moved_gets_back_the_mask_that_the_kernel_forgot(job):
    env = {**torchrun_env(0, 4), **IN_A_POD}
    seen, log = job("select:3", "thread", REWRITE, "where:", env=env, route="carried", cpuset="0-11", timeout=120)
    assert_on(seen[""], 1)
    assert warning_codes(log) == ["gpu-changed", "affinity-restored"]


RESTORER = """python:
import glob
def command(pid):
    try:
        return open(f"/proc/{pid}/cmdline").read()
    except OSError:
        return ""
[restorer] = [pid for pid in os.listdir("/proc") if f"restore_masks\\0{os.getpid()}\\0" in command(pid)]
files = {os.readlink(path) for path in glob.glob(f"/proc/{restorer}/fd/*")}
children = open(f"/proc/self/task/{os.getpid()}/children").read()
print(("restorer", (restorer, files - {f"/proc/{os.getpid()}/stat"}, children)))
"""


def test_restorer_is_no_child_holds_no_pipe_and_ends_with_the_rank(job, guest):
    seen, _log = job(RESTORER, env={**torchrun_env(3, 4), **IN_A_POD})
    restorer, files, children = seen["restorer"]
    assert (files, children) == ({"/dev/null"}, "")
    has_ended = guest.run(["sh", "-c", f"while grep -qs . /proc/{restorer}/cmdline; do sleep 0.2; done"], timeout=60)
    assert has_ended.returncode == 0


def test_rank_that_is_not_python_is_restored_too(job):
    script = """
    echo 0-10 >/sys/fs/cgroup$(/usr/bin/cut -d: -f3 /proc/self/cgroup)/cpuset.cpus
    until /usr/bin/grep -q 'list:.4-7' /proc/$$/status; do /usr/bin/sleep 0.2; done"""
    _seen, log = job(script=script, env={**torchrun_env(3, 4), **IN_A_POD}, cpuset="0-11", timeout=120)
    assert statuses(log) == [("bound", "3", "1")]


def test_guess_that_may_be_wrong_leaves_no_thread_with_the_wrong_nodes_memory(job):
    in_thread = "python:go = threading.Event(); other = threading.Thread(target=lambda: go.wait() and report('other'))"
    steps = ["where:guess", f"{in_thread}; other.start()", "use:2", "python:go.set(); other.join()", "where:used"]
    seen, _log = job(*steps, env=torchrun_env(1, 2))
    assert [(seen[label]["policy"], seen[label]["pages_on"]) for label in ("guess", "other")] == [
        ("bind:0-1,3", [0]),
        ("bind:0-1,3", [1]),
    ]
    assert_on(seen["used"], 1)


def test_policy_from_a_scripts_numactl_is_replaced_if_it_leaves_out_the_gpus_node(job):
    seen, log = job(script=f"/usr/bin/numactl --membind=0 python {PROGRAM} use:3 where:", env=torchrun_env(3, 4))
    assert (seen[""]["policy"], warning_codes(log)) == ("prefer-many:1", ["two-binders"])


def test_move_that_fails_leaves_the_rank_running_where_it_was(job):
    seen, log = job("select:3", "where:", env=torchrun_env(0, 4), cpuset="0-3")
    assert_on(seen[""], 0)
    assert warning_codes(log)[-1] == "cpuset-misses-node"


SITE = {"NEMO_NUMA_SITE": 1}


def test_sites_switch_binds_a_rank_late(job):
    seen, _log = job("where:start", "select:3", "where:end", route="site", env={**torchrun_env(3, 4), **SITE})
    assert_untouched(seen["start"])
    assert_on(seen["end"], 1)


def test_sites_switch_stays_within_a_jobs_mask(job):
    seen, _log = job("select:3", "where:", route="site", env=SITE, before=["/usr/bin/taskset", "-c", "0-6"])
    assert seen[""]["cpus"] == [4, 5, 6]
