"""A rank that goes wrong in the ways that its arguments name, says "ready", and waits to be ended."""

import ctypes
import mmap
import os
import sys
import threading
import time

EVERYWHERE = range(os.cpu_count())


def set_policy(mode, node_bits):
    libnuma = ctypes.CDLL("libnuma.so.1")
    assert libnuma.set_mempolicy(mode, ctypes.byref(ctypes.c_ulong(node_bits)), ctypes.c_ulong(64)) == 0


def share_left_on_node_1():
    with open("/sys/devices/system/node/node1/meminfo") as meminfo:
        kib = {line.split()[2]: int(line.split()[3]) for line in meminfo}
    return (kib["MemFree:"] + kib["Active(file):"] + kib["Inactive(file):"] + kib["SReclaimable:"]) / kib["MemTotal:"]


def fill_node_1(blocks):
    while share_left_on_node_1() > 0.08:
        blocks.append(mmap.mmap(-1, 8 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE))


def hold(gpus):
    """Have the stand-in driver list this process. "0:500,1:9000" is 500 MiB on GPU 0 and 9000 MiB on GPU 1."""
    with open(os.environ["FAKE_HOLDERS"], "a") as holders:
        holders.write("".join(f"{os.getpid()} {gpu.replace(':', ' ')}\n" for gpu in gpus.split(",")))
    return os.open(os.path.join(os.path.dirname(os.environ["FAKE_HOLDERS"]), "nvidiactl"), os.O_CREAT)


for word in sys.argv:
    name, _, value = word.partition("=")
    if name == "hold":
        hold(value)
    elif name == "select":
        import torch

        torch.cuda.set_device(int(value))
    elif name == "start":  # A shell command for a child, which says "ready" itself.
        os.posix_spawn("/bin/sh", ["sh", "-c", f"exec env {value}"], os.environ)
if "bind-to-gpu-0" in sys.argv:
    import nemo_numa

    nemo_numa.bind(0)
if "worker" in sys.argv:
    if not (worker := os.fork()):
        time.sleep(600)
        os._exit(0)
    os.sched_setaffinity(worker, EVERYWHERE)
if "thread" in sys.argv:
    thread = threading.Thread(target=time.sleep, args=[600], daemon=True)
    thread.start()
    os.sched_setaffinity(thread.native_id, EVERYWHERE)
if "pages" in sys.argv:  # For a rank on node 1.
    set_policy(2, 0b01)
    block = mmap.mmap(-1, 32 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
    set_policy(2, 0b10)
if "large" in sys.argv:
    block = mmap.mmap(-1, 40 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
if "pinned" in sys.argv or "shared" in sys.argv:  # Mapped as CUDA maps the memory that it pins.
    set_policy(2, 0b01)
    block = mmap.mmap(-1, 32 << 20, flags=mmap.MAP_SHARED | mmap.MAP_POPULATE)
    set_policy(2, 0b10)
if "shared" in sys.argv:
    if not os.fork():
        block[:: mmap.PAGESIZE]
        os.write(1, b"ready\n")
    time.sleep(600)
blocks = []
if "fill" in sys.argv:
    fill_node_1(blocks)
if "policy" in sys.argv:
    set_policy(3, 0b11)
if "no-policy" in sys.argv:
    set_policy(0, 0)
if "churn" in sys.argv:
    os.write(1, b"ready\n")
    while True:
        threading.Thread(target=int).start()
        os.spawnlp(os.P_WAIT, "true", "true")
os.write(1, b"ready\n")
while "fill" in sys.argv:  # The kernel or an earlier test's process may free memory later, so keep the node full.
    time.sleep(0.2)
    fill_node_1(blocks)
while "spin" in sys.argv:
    pass
time.sleep(600)
