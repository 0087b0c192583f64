"""A training program that takes the steps in its arguments, and prints a Python literal at each `where`.

select:N and use:N turn to a GPU through torch; `workers:METHOD:STEP` starts a worker for each GPU, or for GPUs 0 and 3.
"""

import multiprocessing
import os
import sys
import threading
import time

sys.path.append(os.path.join(os.path.dirname(__file__), "..", "..", "standins"))

from where import where

threads = []


def report(label):
    masks = [sorted(os.sched_getaffinity(thread.native_id)) for thread in threads]
    os.write(1, repr((label, {**where(), "threads": masks})).encode() + b"\n")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def pin_and_select(gpu, has_selected):
    import torch

    os.sched_setaffinity(0, [gpu // 2])
    torch.cuda.set_device(gpu)
    has_selected.set()
    time.sleep(999)


def take(*steps):
    for step in steps:
        name, _, value = step.partition(":")
        if name in ("select", "use", "select-in-thread"):
            import torch
        if name == "where":
            report(value)
        elif name == "select":
            torch.cuda.set_device(int(value))
        elif name == "select-in-thread":
            thread = threading.Thread(target=torch.cuda.set_device, args=[int(value)])
            thread.start()
            thread.join()
        elif name == "use":
            torch.nn.Module().to(int(value))
        elif name == "thread":
            threads.append(threading.Thread(target=time.sleep, args=[999], daemon=True))
            threads[-1].start()
        elif name == "pinned-thread":
            has_selected = threading.Event()
            threads.append(threading.Thread(target=pin_and_select, args=[int(value), has_selected], daemon=True))
            threads[-1].start()
            has_selected.wait()
        elif name == "python":
            exec(value, globals())
        elif name == "workers":
            method, _, action = value.partition(":")
            for gpu in (0, 3):
                steps = [action.replace("{}", str(gpu)), f"where:{gpu}"]
                worker = multiprocessing.get_context(method).Process(target=take, args=steps)
                worker.start()
                worker.join()
                assert worker.exitcode == 0
        else:
            assert name == "nothing", step


if __name__ == "__main__":
    take(*sys.argv[1:])
