"""`monitor --bind` on real processes. The host has CPU 0 beside GPU 0, and CPU 1 beside GPU 1."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from tests.commands.audit.small_host import CPUS, NEMO_NUMA, until
from tests.commands.monitor.conftest import (
    MONITOR,
    binding,
    decisions,
    errors,
    fetch,
    listening,
    masks_of,
    scrape_when,
    succeeded,
    values,
)
from tests.support.standins import torchrun_env

pytestmark = [pytest.mark.slow, pytest.mark.skipif(CPUS != [0, 1], reason="this needs CPUs 0 and 1")]

PROGRAM = [sys.executable, "-S", str(Path(__file__).with_name("gpu_program.py"))]
BOTH = "0-1"


def start(host, words, env=None, cpus=BOTH, before=()):
    """The PIDs of gpu_program.py's processes, by their names."""
    _, out, _ = host.start([*before, "taskset", "-c", cpus, *PROGRAM, *words.split()], env)
    until(lambda: out.read_text().count("\n") == 1 + words.count("fork="))
    return {name: int(pid) for name, pid in map(str.split, out.read_text().splitlines())}


def await_masks(host, pid, *masks):
    until(lambda: masks_of(host, pid) == list(masks))


def await_a_round(host):
    """The agent has seen all that came before, once it has bound one more process."""
    marker = start(host, "hold=0", {"SLURM_JOB_ID": "marker"})["main"]
    await_masks(host, marker, "0")
    host.stop(marker)


def test_without_bind_nothing_changes(host):
    pid = start(host, "hold=1")["main"]
    _, url, _ = listening(host)
    assert (masks_of(host, pid), values(fetch(url), "agent_processes")) == ([BOTH], {})


def test_it_binds_threads_and_children_but_no_pinned_thread_and_undoes_that(host):
    pids = start(host, "thread thread=0 thread=1 fork=loader thread end hold=1")
    bystander = start(host, "")["main"]
    environment = host.shell(f"md5sum </proc/{pids['main']}/environ")
    agent, url, log = binding(host)
    await_masks(host, pids["main"], "1", "1", "0", "1")
    await_masks(host, pids["loader"], "1", "1")
    assert decisions(scrape_when(url, decisions)) == {("bound",): 1}

    # As NCCL does when it restores the mask that it saved.
    host.shell(f"taskset -p -c {BOTH} {pids['main']} >/dev/null; echo")
    await_masks(host, pids["main"], "1", "1", "0", "1")
    assert masks_of(host, bystander) == [BOTH] and host.shell(f"md5sum </proc/{pids['main']}/environ") == environment

    assert host.stop(agent) == 143
    assert (masks_of(host, pids["main"]), masks_of(host, pids["loader"])) == ([BOTH, BOTH, "0", "1"], [BOTH, BOTH])
    changes = re.findall(rf"agent: pid={pids['main']} (decision=\S+ cpus=\S+?):? ", log.read_text())
    assert changes == ["decision=bound cpus=1", "decision=none cpus=original"]


def test_whom_it_leaves_alone(host):
    def job(name, words, env=(), **details):
        return start(host, words, {"SLURM_JOB_ID": name, **dict(env)}, **details)["main"]

    wrapper = [*NEMO_NUMA, "run", "--memory=none", "--"]
    pids = {
        job("off", "hold=1", {"NEMO_KUBEFLOW_NUMA_BINDING": "0"}): BOTH,
        job("far", "hold=1", cpus="0"): "0",
        job("near", "hold=1", cpus="1"): "1",
        job("wrapped", "hold=1", torchrun_env(1, 2), before=wrapper): BOTH,
        job("two-nodes", "hold=0:9000,1:9000"): BOTH,
    }
    _, url, log = binding(host)
    text = scrape_when(url, lambda text: len(decisions(text, "hpc_job")) == len(pids))
    assert dict(decisions(text, "hpc_job").keys()) == {
        "off": "opted_out",
        "far": "self_placed",
        "near": "self_placed",
        "wrapped": "self_placed",
        "two-nodes": "bound",
    }
    assert {pid: masks_of(host, pid)[0] for pid in pids} == pids
    assert log.read_text().count("nemo_numa has bound it from inside") == 1


def test_a_process_that_binds_itself_later_keeps_its_own_binding(host):
    agent, url, _ = binding(host)
    pid, *_ = host.start([PROGRAM[0], PROGRAM[-1], "hold=1", "until-moved", "bind=1"], {"NEMO_NUMA_MEMORY": "none"})
    scrape_when(url, lambda text: decisions(text) == {("self_placed",): 1})
    host.stop(agent)
    assert masks_of(host, pid)[0] == "1"


def test_it_takes_the_gpus_that_audit_takes(host):
    stray_context = start(host, "hold=0:300,1:9000")["main"]
    one_for_each_gpu = start(host, "hold=0:9000,1:9000", torchrun_env(1, 2))["main"]
    binding(host)
    for pid in (stray_context, one_for_each_gpu):
        await_masks(host, pid, "1")
    assert [rank["numa_nodes"] for rank in host.audit()["ranks"]] == [[1], [1]]


def test_a_child_with_its_own_gpu_is_planned_from_its_parents_original_mask(host):
    agent, *_ = binding(host)
    pids = start(host, "hold=0 until-moved fork=rank1 hold=1 end fork=loader end")
    await_masks(host, pids["rank1"], "1")
    assert (masks_of(host, pids["main"]), masks_of(host, pids["loader"])) == (["0"], ["0"])
    host.stop(pids["main"])
    await_masks(host, pids["loader"], BOTH)
    assert masks_of(host, pids["rank1"]) == ["1"]
    host.stop(agent)
    assert masks_of(host, pids["rank1"]) == [BOTH]


def test_a_process_is_followed_to_its_next_gpu_and_let_go_without_one(host):
    pid = start(host, "hold=0")["main"]
    binding(host)
    for holders, mask in ((f"{pid} 0\n", "0"), (f"{pid} 0 300\n{pid} 1 9000\n", "1"), ("", BOTH)):
        host.holders.write_text(holders)
        await_masks(host, pid, mask)


def test_a_jobs_environment_gains_it_nothing_and_breaks_nothing(host):
    claims = {
        "SLURM_JOB_ID": "1",
        "SLURM_LOCALID": "0",
        "SLURM_CPU_BIND_TYPE": "mask_cpu:",
        "SLURM_CPU_BIND_LIST": "0x1,0x2",
        "SLURM_JOB_CPUS_PER_NODE": "2",
        "NEMO_NUMA_CPUS": "0-1",
    }
    (host.folder / "slurmstepd").symlink_to("/bin/bash")
    # A look-alike of Slurm's daemon, as a container's root could start it.
    daemon = ["bwrap", "--dev-bind", "/", "/", "--unshare-pid", "bash", "-c"]
    daemon += ["exec -a 'slurmstepd: [1.0]' ./slurmstepd -c 'taskset -c 0 sleep 4711 3>dev/nvidiactl; :'"]
    host.start(daemon, claims)
    greedy = until(lambda: host.shell("echo $(grep -lxz '471[1]' /proc/[0-9]*/cmdline | cut -d/ -f3 | tail -1)"))
    until(lambda: host.shell(f"cat /proc/{greedy}/comm") == "sleep")
    host.holders.write_text(f"{greedy} 1\n")
    garbage = dict.fromkeys(("LOCAL_RANK", "NEMO_NUMA_BOUND", "NEMO_NUMA_NODES", "CUDA_VISIBLE_DEVICES"), "9" * 5000)
    garbled = start(host, "hold=1", {**garbage, "SLURM_JOB_ID": "x\nnemo-numa: agent: forged \x1b[2J"})["main"]
    host.shell(f"printf ') R 1 (' >/proc/{garbled}/comm; echo")

    _, url, log = binding(host)
    await_masks(host, garbled, "1")
    text = scrape_when(url, lambda text: len(decisions(text, "hpc_job")) == 2)
    assert decisions(text, "hpc_job")["1", "self_placed"] == 1 and masks_of(host, greedy) == ["0"]
    assert succeeded(text) and "\nnemo-numa: agent: forged" not in log.read_text() and "\x1b" not in log.read_text()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can mount over a file in /proc")
def test_a_process_whose_files_block_holds_up_no_other(host):
    """A pipe with no writer stands in for the environment of a process that is stuck in the kernel."""
    stuck = start(host, "hold=1")["main"]
    os.mkfifo(host.folder / "pipe")
    assert host.shell(f"mount --bind pipe /proc/{stuck}/environ; echo $?") == "0"
    agent, *_ = binding(host, "--timeout=1")
    await_a_round(host)
    assert masks_of(host, stuck) == [BOTH] and host.stop(agent) == 143


@pytest.mark.skipif(os.getuid() != 0, reason="only root can choose the next PID")
def test_a_reused_pid_is_never_touched(host):
    pid = start(host, "hold=1")["main"]
    agent, *_ = binding(host)
    await_masks(host, pid, "1")
    host.shell(f"kill -KILL {agent}; echo")
    host.wait(agent)
    host.stop(pid)
    # The driver still lists the PID, the state file still has it, and the new process has the agent's very mask.
    reuse = f"echo {pid - 1} >/proc/sys/kernel/ns_last_pid; taskset -c 1 sleep 600 & echo $!"
    assert host.shell(reuse) == str(pid)
    agent, *_ = binding(host)
    await_a_round(host)
    assert masks_of(host, pid) == ["1"]
    host.shell(f"taskset -p -c {BOTH} {pid} >/dev/null; echo")
    await_a_round(host)
    host.stop(agent)
    assert masks_of(host, pid) == [BOTH]


def test_a_hung_driver_and_a_crash_leave_every_job_where_it_was(host):
    pids = start(host, "thread=1 fork=loader end hold=1")
    healthy = host.holders.read_text()

    def masks():
        return [masks_of(host, pids[name]) for name in ("main", "loader")]

    agent, url, _ = binding(host, "--timeout=1")
    bound = [["1", "1"], ["1"]]
    until(lambda: masks() == bound)
    for trouble, code in (("crash", "look-failed"), ("hang", "driver-timeout")):
        host.holders.write_text(f"{trouble}\n")
        text = scrape_when(url, lambda text, code=code: code in errors(text) and decisions(text))
        assert (masks(), decisions(text)) == (bound, {("bound",): 1})

    host.shell(f"kill -KILL {agent}; echo")
    host.wait(agent)
    agent, url, _ = binding(host, "--timeout=1")
    scrape_when(url, lambda text: "driver-timeout" in errors(text))
    assert masks() == bound
    host.holders.write_text(healthy)
    assert decisions(scrape_when(url, decisions)) == {("bound",): 1} and masks() == bound
    host.stop(agent)
    assert (masks_of(host, pids["main"]), masks_of(host, pids["loader"])) == ([BOTH, "1"], [BOTH])


def test_it_binds_nothing_that_it_could_not_undo(host):
    (host.folder / "state/masks.draft").mkdir(parents=True)
    pid = start(host, "hold=1")["main"]
    _, url, _ = binding(host)
    text = scrape_when(url, lambda text: errors(text) == ["unwritable-file"])
    assert (masks_of(host, pid), decisions(text)) == ([BOTH], {})
    (host.folder / "state/masks.draft").rmdir()
    await_masks(host, pid, "1")
    [saved] = json.loads((host.folder / "state/masks.json").read_text())["processes"]
    assert (saved["pid"], saved["original"]) == (pid, BOTH)


def test_a_second_agent_and_a_damaged_state_file_are_refused(host):
    command = [*MONITOR, "--bind", "--listen=:0", "--state-folder=state"]
    agent, *_ = binding(host)
    second = host.run(command)
    host.stop(agent)
    (host.folder / "state/masks.json").write_text("[]")
    for result, code in ((second, "agent-running"), (host.run(command), "bad-state-file")):
        assert result.returncode == 2 and f"(code={code})" in result.stderr and "Traceback" not in result.stderr


def test_a_job_cannot_name_itself_into_the_scope(host):
    claims = {"SLURM_JOB_ID": "1", "SLURM_JOB_PARTITION": "trial", "POD_NAMESPACE": "trial"}
    pid = start(host, "hold=1", {**claims, "KUBERNETES_SERVICE_HOST": "in-a-pod"})["main"]
    _, url, _ = binding(host, "--partition=trial", "--namespace=trial")
    assert decisions(scrape_when(url, decisions)) == {("out_of_scope",): 1} and masks_of(host, pid) == [BOTH]
