"""How a program tells the tests where it ran. The facts come from the kernel and the stand-in, and none from nemo_numa.

$TEST_GPUS maps the name of each GPU in CUDA_VISIBLE_DEVICES to the CPUs beside that GPU. The programs use the first
GPU and the last, which are on different nodes wherever the host has several.
"""

import contextlib
import ctypes
import json
import os
import signal
import sys

CPUS_BESIDE = json.loads(os.environ["TEST_GPUS"])
EVERY_GPU = list(range(len(CPUS_BESIDE)))
FIRST, LAST = EVERY_GPU[0], EVERY_GPU[-1]
CPUS_AT_START = sorted(os.sched_getaffinity(0))


def report(name, uses, beside=None, helpers=(), notes=dict):
    """Write this process's masks, and those of the PIDs in `helpers`, to the file `name` in $REPORTS.

    `uses` is the GPUs that the program has given work, by CUDA's numbers. The process belongs beside those GPUs,
    unless `beside` names others. With no GPU it belongs where it started. `notes` returns more facts for the report.
    """
    beside = uses if beside is None else beside
    wanted = sorted({cpu for gpu in _names_of(beside) for cpu in CPUS_BESIDE[gpu]}) or _where_left_alone()
    pids = [os.getpid(), *helpers]
    facts = {"wanted": wanted, "masks": _masks_of(pids), "uses": sorted(_names_of(uses)), "worked": _gpus_with_work()}
    with open(os.path.join(os.environ["REPORTS"], name), "x") as file:
        json.dump({**facts, "traces": _traces(), **notes()}, file)


def say(*words):
    """Print a line in one write, so that the lines of several processes don't mix."""
    os.write(1, " ".join(map(str, words)).encode() + b"\n")


def run_side_by_side(*cases):
    """Run each function in a forked process of its own, so that all of them share one slow import."""
    import multiprocessing

    processes = [multiprocessing.get_context("fork").Process(target=_run, args=[case]) for case in cases]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if failed := [case.__name__ for case, process in zip(cases, processes, strict=True) if process.exitcode]:
        sys.exit(f"These failed: {failed}")


def _run(case):
    """Each case has its own file for stderr, so that a test knows which case a warning came from."""
    import multiprocessing

    # A case stands for a program of its own. As a worker of multiprocessing, it would never count as a lone process.
    multiprocessing.current_process().name = "MainProcess"
    with open(os.path.join(os.environ["LOGS"], case.__name__), "w") as log:
        os.dup2(log.fileno(), 2)
    case()


def _names_of(ordinals):
    visible = os.environ["CUDA_VISIBLE_DEVICES"].split(",") if "CUDA_VISIBLE_DEVICES" in os.environ else [*CPUS_BESIDE]
    return {visible[ordinal] for ordinal in ordinals}


def _where_left_alone():
    """All the job's CPUs. But on a real node whose GPUs are all on one NUMA node, those GPUs' CPUs are right too."""
    choices = {tuple(cpus) for cpus in CPUS_BESIDE.values()}
    if len(choices) == 1 and (now := tuple(sorted(os.sched_getaffinity(0)))) in choices:
        return list(now)
    return json.loads(os.environ["TEST_CPUS"])


def _masks_of(pids):
    """The different masks among all the threads of these processes."""
    masks = set()
    for pid in pids:
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(ProcessLookupError):
                masks.add(tuple(sorted(os.sched_getaffinity(int(thread)))))
    return sorted(map(list, masks))


def _traces():
    """What a hidden thread or a signal handler would show in.

    Threads that libraries start in C are not counted, since their pools are smaller in a process with fewer CPUs.
    """
    with open("/proc/self/status") as status:
        signals = [line for line in status if line.startswith(("SigCgt", "SigIgn", "SigBlk"))]
    handlers = {int(number): getattr(signal.getsignal(number), "__name__", "") for number in signal.valid_signals()}
    return {"python_threads": len(sys._current_frames()), "signals": signals, "handlers": handlers}


def _gpus_with_work():
    """None on a real driver, which keeps no such count."""
    count_work = getattr(ctypes.CDLL(None), "standin_work", None)
    return count_work and sorted(name for name in CPUS_BESIDE if count_work(int(name)))
