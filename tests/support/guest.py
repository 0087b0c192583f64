"""A real Linux kernel with four NUMA nodes, under QEMU's software emulation.

node  CPUs  memory  GPUs
0     0-3   yes     GPUS[0], GPUS[1]
1     4-7   yes     GPUS[2], GPUS[3]
2     8-11  no      GPU_ON_MEMORYLESS_NODE; node 1 is its nearest
3     none  yes     like Grace's GPU memory
-1                  GPU_WITHOUT_NODE

Each core has two threads with neighbouring numbers. The guest sees the host's files read-only, at their own paths,
and may cache them: put what a test makes or changes in `guest.folder`, which both can write.
"""

import compileall
import itertools
import os
import select
import shlex
import subprocess
import sys
import time

from tests.support.paths import LESS_PYTHON_GC, ROOT, TOOLS, require_program, unavailable

GPUS = ["0000:21:00.0", "0000:22:00.0", "0000:41:00.0", "0000:42:00.0"]
GPU_ON_MEMORYLESS_NODE = "0000:61:00.0"
GPU_WITHOUT_NODE = "0000:00:08.0"
NODE_CPUS = {0: [0, 1, 2, 3], 1: [4, 5, 6, 7], 2: [8, 9, 10, 11]}

_DISTANCES = {(0, 1): 21, (0, 2): 32, (0, 3): 80, (1, 2): 12, (1, 3): 80, (2, 3): 11}
# Twelve emulator threads on a host with few cores mostly spin while they wait for each other, so one thread runs all
# the CPUs in turn. An old CPU model keeps programs from choosing vector instructions, which are slow to emulate.
_MACHINE = """
    -accel tcg,thread=single -cpu Nehalem -machine q35 -nic none -nographic -monitor none -no-reboot
    -smp 12,sockets=3,cores=2,threads=2
    -object memory-backend-ram,id=m0,size={0}M -numa node,nodeid=0,cpus=0-3,memdev=m0
    -object memory-backend-ram,id=m1,size={1}M -numa node,nodeid=1,cpus=4-7,memdev=m1
    -numa node,nodeid=2,cpus=8-11
    -object memory-backend-ram,id=m3,size={2}M -numa node,nodeid=3,memdev=m3
    -device edu,bus=pcie.0,addr=8
    -device virtio-9p-pci,bus=pcie.0,fsdev=host,mount_tag=host
    -device virtio-9p-pci,bus=pcie.0,fsdev=exchange,mount_tag=exchange
    -fsdev local,id=host,path=/,security_model=none,readonly=on,multidevs=remap
"""
_KERNEL_OPTIONS = (
    "console=ttyS0 loglevel=0 panic=-1 numa_balancing=disable",
    # The rest save time. These leave out checks that no test needs.
    "mitigations=off init_on_alloc=0 cryptomgr.notests nowatchdog pcie_ports=compat",
    "norandmaps",  # Each process has its libraries at the same addresses, so QEMU reuses the code that it translated.
    "clearcpuid=112",  # Without the CPU flag rep_good, the kernel clears pages in a way that is quicker to emulate.
)


def _qemu_command(folder, memory):
    images = TOOLS / "guest"
    if not (images / "initramfs").exists():
        unavailable("the guest's kernel")
    command = [require_program("qemu-system-x86_64"), *_MACHINE.format(*memory).split(), "-m", f"{sum(memory)}M"]
    for (source, target), distance in _DISTANCES.items():
        command += ["-numa", f"dist,src={source},dst={target},val={distance}"]
    for node, gpus in enumerate((2, 2, 1)):
        command += ["-device", f"pxb-pcie,id=host{node},bus=pcie.0,bus_nr={32 * (node + 1)},numa_node={node}"]
        for gpu in range(gpus):
            port = f"port{node}{gpu}"
            command += ["-device", f"pcie-root-port,id={port},bus=host{node},chassis={node + 1},slot={gpu}"]
            command += ["-device", f"edu,bus={port}"]
    command += ["-fsdev", f"local,id=exchange,path={str(folder).replace(',', ',,')},security_model=none"]
    command += ["-kernel", images / "vmlinuz", "-initrd", images / "initramfs"]
    return [*command, "-append", " ".join(_KERNEL_OPTIONS)]


def started(jobs):
    """Lines of bash that start each job, wait for its "ready", and end it when the shell exits.

    They wait on a pipe, because polling would take turns away from the jobs.
    """
    starts = [f"exec {{out}}< <(exec setsid env {job}); pids+=(-$!); read -u $out" for job in jobs]
    return ["""trap 'kill -- "${pids[@]}"' EXIT""", *starts]


class Guest:
    def __init__(self, folder, standins, memory=(768, 768, 256), devices=()):
        """`memory` is the MiB of nodes 0, 1 and 3; `devices` are more arguments for QEMU."""
        self.folder = folder
        self.standins = standins
        self._jobs = itertools.count()
        self._console = b""
        compileall.compile_dir(ROOT / "nemo_numa", quiet=1)  # The guest can't write bytecode.
        (folder / "path").write_text(str(folder))
        command = [*_qemu_command(folder, memory), *devices]
        self._qemu = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, bufsize=0
        )
        try:
            self._await("@ready", 400)
            (folder / "vendor").write_text("0x10de\n")
            (folder / "class").write_text("0x030200\n")
            # Process 1's mounts are the ones that every job starts from.
            mounts = [
                f"nsenter -t 1 -m mount --bind {shlex.quote(str(folder / name))} /sys/bus/pci/devices/{gpu}/{name}"
                for gpu in GPUS
                for name in ("vendor", "class")
            ]
            self.run(["/bin/true"], setup="\n".join(mounts)).check_returncode()
        except BaseException:
            self.close()
            raise

    def run(self, argv, env=None, setup="", cpuset=None, mems=None, timeout=300):
        """Run a command, and return its CompletedProcess with text output.

        Its environment has the stand-in driver with GPUS, a PATH with this Python, and `env`, in which None unsets.
        `setup` is bash that runs first, with mounts of its own. `cpuset` and `mems` make a cgroup, `$cgroup`.
        """
        job = f"job{next(self._jobs)}"
        path = f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"
        variables = {"PATH": path, **self.standins.driver(GPUS), **LESS_PYTHON_GC, **(env or {})}
        assignments = [f"{name}={value}" for name, value in variables.items() if value is not None]
        lines = ["set -e", "PATH=/usr/bin:/bin:/usr/sbin:/sbin", f"cd {shlex.quote(str(self.folder))}"]
        if cpuset or mems:
            lines += [f"cgroup=/sys/fs/cgroup/{job}", "mkdir $cgroup", f"echo {cpuset or ''} >$cgroup/cpuset.cpus"]
            lines += [f"echo {mems or ''} >$cgroup/cpuset.mems", "echo $$ >$cgroup/cgroup.procs"]
        lines += [
            setup,
            shlex.join(["exec", "timeout", "-sKILL", str(timeout), "env", "-i", *assignments, *map(str, argv)]),
        ]
        (self.folder / f"{job}.sh").write_text("\n".join(lines) + "\n")
        self._qemu.stdin.write(f"{job}\n".encode())
        status = int(self._await(f"@done {job} ", timeout + 60))
        stdout, stderr = ((self.folder / f"{job}.{kind}").read_text() for kind in ("out", "err"))
        return subprocess.CompletedProcess(argv, status, stdout, stderr)

    def close(self):
        self._qemu.kill()
        self._qemu.communicate()

    def _await(self, mark, timeout):
        """The rest of the console line that holds `mark`."""
        deadline = time.monotonic() + timeout
        while b"\n" not in self._console.partition(mark.encode())[2]:
            ready = select.select([self._qemu.stdout], [], [], max(deadline - time.monotonic(), 0))[0]
            chunk = ready and self._qemu.stdout.read(4096)
            assert chunk, f"the guest never printed {mark}:\n{self._console.decode(errors='replace')}"
            self._console += chunk
        rest, _, self._console = self._console.partition(mark.encode())[2].partition(b"\n")
        return rest.decode().strip()
