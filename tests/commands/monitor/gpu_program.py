"""A GPU program that does what its arguments say in their order, and then waits.

It prints "NAME PID" for each process that has done so. Words after `fork=NAME` and up to `end` are a child's.
"""

import os
import sys
import threading
import time


def hold(gpus):
    """Have the stand-in driver list this process. "0:500,1:9000" is 500 MiB on GPU 0 and 9000 MiB on GPU 1."""
    os.open(os.path.join(os.path.dirname(os.environ["FAKE_HOLDERS"]), "nvidiactl"), os.O_CREAT)
    with open(os.environ["FAKE_HOLDERS"], "a") as holders:
        holders.write("".join(f"{os.getpid()} {gpu.replace(':', ' ')}\n" for gpu in gpus.split(",")))


def run(name, words):
    start_mask = os.sched_getaffinity(0)
    while words:
        step, _, value = words.pop(0).partition("=")
        if step == "hold":
            hold(value)
        elif step == "thread":  # With a CPU, the thread is pinned to it.
            thread = threading.Thread(target=time.sleep, args=[600], daemon=True)
            thread.start()
            if value:
                os.sched_setaffinity(thread.native_id, {int(value)})
        elif step == "fork":
            end = words.index("end")
            childs_words, words = words[:end], words[end + 1 :]
            if not os.fork():
                run(value, childs_words)
        elif step == "until-moved":
            while os.sched_getaffinity(0) == start_mask:
                time.sleep(0.05)
        elif step == "bind":
            import nemo_numa

            nemo_numa.bind(int(value))
        else:
            raise ValueError(step)
    os.write(1, f"{name} {os.getpid()}\n".encode())
    time.sleep(600)
    os._exit(0)


if __name__ == "__main__":
    run("main", sys.argv[1:])
