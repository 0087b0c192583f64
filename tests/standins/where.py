"""A training program that reports where the kernel really put it, as one Python literal.

`fork`, `spawn` and `forkserver` add a worker's report; `bind` calls nemo_numa.bind(), in the workers too.
"""

import mmap
import os
import sys

PAGES = 64


def where():
    report = {}
    if "bind" in sys.argv:
        import nemo_numa

        report["placement"] = vars(nemo_numa.bind())
    block = mmap.mmap(-1, PAGES * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    block.madvise(mmap.MADV_DONTDUMP)  # Keeps the block apart from its neighbours in numa_maps.
    block.write(b"x" * len(block))
    with open("/proc/thread-self/numa_maps") as maps:
        words = [line.replace(" (many)", "-many").split() for line in maps if f" anon={PAGES} " in line][-1]
    report["cpus"] = sorted(os.sched_getaffinity(0))
    report["policy"] = words[1]
    report["pages_on"] = [int(word[1:].partition("=")[0]) for word in words if word.startswith("N")]
    report["exports"] = {name: text for name, text in os.environ.items() if name[:4] in ("UCX_", "NCCL", "NVSH")}
    return report


if __name__ == "__main__":
    report = where()
    for method in {"fork", "spawn", "forkserver"} & set(sys.argv):
        import multiprocessing

        with multiprocessing.get_context(method).Pool(1) as pool:
            report[method] = pool.apply(where)
    os.write(1, repr(report).encode() + b"\n")
