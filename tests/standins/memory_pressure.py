"""A program for the guest that presses on node 0. It prints how many pages of its block are on each node.

`outgrow MIB rank|loader` fills more than the node has. `locked|huge MIB FILE` fills the node with that file's cache,
and then takes a block: of small locked pages, like a GPU's pinned memory, or of transparent huge pages.
"""

import ctypes
import mmap
import os
import sys

MIB = 1 << 20
# The guest's kernel gives a shared mapping small pages, and a private one huge pages. 0x2000 is MAP_LOCKED.
LOCKED = mmap.MAP_SHARED | mmap.MAP_POPULATE | 0x2000
ORDINARY = mmap.MAP_PRIVATE | mmap.MAP_POPULATE


def block_of(mib, flags):
    block = mmap.mmap(-1, mib * MIB, flags=flags)
    block.madvise(mmap.MADV_DONTDUMP)  # Keeps the block apart from its neighbours in numa_maps.
    address = ctypes.addressof(ctypes.c_char.from_buffer(block))
    with open("/proc/self/numa_maps") as maps:
        [line] = [line for line in maps if line.startswith(f"{address:x} ")]
    return dict(map(int, word[1:].split("=")) for word in line.split() if word.startswith("N"))


def free_mib_on_node_0():
    with open("/sys/devices/system/node/node0/meminfo") as meminfo:
        return int(meminfo.read().partition("MemFree:")[2].split()[0]) // 1024


def fill_node_0_with_file_cache(path):
    """The file is a large sparse one of the host's, and the guest caches what it reads of it.

    An earlier run's cache of the file goes first, since part of it may be on another node.
    """
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    os.system(f"/usr/bin/numactl --preferred=0 /usr/bin/head -c {free_mib_on_node_0() + 40}M {path} >/dev/null")


if sys.argv[1] in ("locked", "huge"):
    fill_node_0_with_file_cache(sys.argv[3])
    print(block_of(int(sys.argv[2]), LOCKED if sys.argv[1] == "locked" else ORDINARY))
elif sys.argv[3] == "rank" or os.fork() == 0:
    print(block_of(int(sys.argv[2]), ORDINARY))
else:
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
