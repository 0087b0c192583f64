"""Measures what a process loses on this host when its memory or its GPU is on another NUMA node."""

import contextlib
import functools
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from nemo_numa._commands.bench.placed_memory import PlacedBuffer, run_placed
from nemo_numa._commands.bench.rates import copy_bandwidth, measure_gpu
from nemo_numa._extras import import_extra
from nemo_numa._files.inputs import MIB
from nemo_numa._notices import notices_json
from nemo_numa._rank import options
from nemo_numa._rank.discovery import discover
from nemo_numa._rank.errors import InputError, Notice, NumaError
from nemo_numa._rank.host.health import read_usage
from nemo_numa._rank.host.tree import Tree
from nemo_numa._rank.idsets import format_list
from nemo_numa._rank.machine import Limits, Machine
from nemo_numa._rank.plan.memory import host_nodes, place_memory
from nemo_numa._rank.plan.planner import Planner

_LEAST_PLACED_SHARE = 0.99  # A figure counts only if this much of its buffer was on the intended node.
_MOST_COPIED_TO_GPU = 256 * MIB


@dataclass(frozen=True)
class Copy:
    cpu_node: int
    memory_node: int
    local: bool
    cpus: str  # The affinity that the kernel reported for the measuring thread.
    threads: int
    gb_per_s: float
    placed_share: float | None


@dataclass(frozen=True)
class Transfer:
    gpu: int
    gpu_pci: str | None
    gpu_node: int
    cpu_node: int
    memory_node: int
    local: bool
    gb_per_s: float
    launches_per_s: float
    placed_share: float | None


@dataclass
class Bench:
    size: int
    one_node: bool
    copies: list[Copy] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)
    findings: list[Notice] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)

    @property
    def remote_over_local(self) -> dict[str, float | None]:
        return {
            "copy": _remote_over_local([(each.local, each.gb_per_s) for each in self.copies]),
            "host_to_device": _remote_over_local([(each.local, each.gb_per_s) for each in self.transfers]),
            "launches": _remote_over_local([(each.local, each.launches_per_s) for each in self.transfers]),
        }

    def as_json(self) -> dict[str, Any]:
        return {
            "one_node": self.one_node,
            "buffer_bytes": self.size,
            "copies": list(map(asdict, self.copies)),
            "gpus": list(map(asdict, self.transfers)),
            "remote_over_local": self.remote_over_local,
            "findings": notices_json(self.findings),
            "warnings": notices_json(self.warnings),
        }


class Bencher:
    """Measures on the nodes that have CPUs, as far as the cpuset allows. GPU memory is never filled."""

    def __init__(self, size: int, rounds: int, environ: Mapping[str, str], on_start: Callable[[str], None]) -> None:
        self._rounds = rounds
        self._on_start = on_start
        self._settings = _settings(environ)
        self._machine = machine = discover(self._settings, environ, Tree())
        self._cpus = _allowed_cpus_by_node(machine)
        self._memory_nodes = sorted(host_nodes(machine).intersection(machine.cpu_nodes))
        self._result = Bench(size, one_node=len(machine.cpu_nodes) == 1)

    def run(self, threads: int | None, with_cuda: bool) -> Bench:
        result = self._result
        _check_room(self._machine, self._memory_nodes, result.size)
        if len(self._cpus) < len(self._machine.cpu_nodes):
            cause = f"the cpuset has CPUs only on {_nodes_in_words(self._cpus)}, so the other nodes are not measured"
            result.warnings.append(Notice("nodes-left-out", cause, "run bench where all CPUs are allowed"))
        for node in self._memory_nodes:
            with self._buffer(node, result.size) as buffer:
                result.copies += [self._copy(cpu_node, buffer, threads) for cpu_node in self._cpus]
        result.copies.sort(key=lambda copy: (copy.cpu_node, copy.memory_node))
        if with_cuda:
            self._measure_gpus()
        if not result.one_node:
            self._check_placement()
        return result

    def _check_placement(self) -> None:
        rows: list[Copy | Transfer] = [*self._result.copies, *self._result.transfers]
        misplaced = {row.memory_node for row in rows if (row.placed_share or 0) < _LEAST_PLACED_SHARE}
        if misplaced:
            cause = (
                f"the kernel does not confirm that the test buffers were on {_nodes_in_words(misplaced)}, "
                "so the figures for that memory can't be trusted"
            )
            self._result.findings.append(Notice("misplaced", cause, "add the SYS_NICE capability, or lower --size"))

    def _buffer(self, node: int, size: int) -> contextlib.closing[PlacedBuffer]:
        any_cpus = next(iter(self._cpus.values()))
        return contextlib.closing(PlacedBuffer(size, node, self._cpus.get(node, any_cpus)))

    def _copy(self, cpu_node: int, buffer: PlacedBuffer, most_threads: int | None) -> Copy:
        self._on_start(f"CPU node {cpu_node}, memory node {buffer.node}")

        def measure() -> Copy:
            cpus = os.sched_getaffinity(0)
            worthwhile = max(buffer.size // (2 * MIB), 1)  # Each thread copies at least 1 MiB.
            threads = min(most_threads or len(cpus), len(cpus), worthwhile)
            rate = copy_bandwidth(buffer, threads, self._rounds)
            local = buffer.node == cpu_node
            return Copy(cpu_node, buffer.node, local, format_list(cpus), threads, rate, buffer.share_on_node())

        return run_placed(self._cpus[cpu_node], buffer.node, measure)

    def _measure_gpus(self) -> None:
        try:
            planner = Planner(self._machine, self._settings)
            if not planner.gpus:
                cause = "the NVIDIA driver gave no answer" if self._machine.no_driver else "no GPU is visible"
                raise NumaError("no-gpu", cause, "run bench where nvidia-smi lists the GPUs, or pass --no-cuda")
            torch = import_extra("torch", "torch")
            if not torch.cuda.is_available():
                raise NumaError("no-cuda", "this torch cannot use CUDA", "install a CUDA build of torch")
        except NumaError as error:
            self._result.warnings.append(Notice(error.code, f"no GPU is measured: {error.cause}", error.remedy))
            return
        for index, gpu in enumerate(planner.gpus):
            try:
                if not self._machine.order_known:
                    planner.place(index, index)  # This raises if the GPU's node depends on the unknown order.
                self._measure_gpu(torch, index, gpu.location.address, planner.locality.node_of(gpu.location))
            except NumaError as error:
                self._result.findings.append(Notice(error.code, f"GPU {index}: {error.cause}", error.remedy))
            except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
                first_line = str(error).partition("\n")[0]
                cause = f"GPU {index} failed: {first_line}"
                remedy = "free the GPU, or lower --size"
                if not isinstance(error, RuntimeError):  # torch's own checks failed as it started CUDA.
                    remedy = "check the driver, and that CUDA_VISIBLE_DEVICES names GPUs that exist"
                self._result.findings.append(Notice("cuda-failed", cause, remedy))

    def _measure_gpu(self, torch: Any, index: int, address: str | None, home: int) -> None:
        # The GPU's own node goes first, so that the CUDA context starts there, as a bound rank's does.
        for node in sorted(self._cpus, key=lambda node: node != home):
            self._on_start(f"GPU {index} from node {node}")
            _, nearest = place_memory(self._machine, "preferred", (node,), [])
            with self._buffer(min(nearest), min(self._result.size, _MOST_COPIED_TO_GPU)) as buffer:
                measure = functools.partial(measure_gpu, torch, index, buffer, self._rounds)
                rates = run_placed(self._cpus[node], buffer.node, measure)
                transfer = Transfer(
                    index, address, home, node, buffer.node, node == home, *rates, buffer.share_on_node()
                )
            self._result.transfers.append(transfer)


def _settings(environ: Mapping[str, str]) -> options.Settings:
    stated = options.resolve(options.from_environment(environ), {})
    # numa_nodes is kept only where it gives each GPU's node. A list with a node for each rank would hide the GPUs.
    by_address = stated.numa_nodes if isinstance(stated.numa_nodes, dict) else None
    return options.Settings(numa_nodes=by_address, nic="none", driver_timeout=stated.driver_timeout)


def _allowed_cpus_by_node(machine: Machine) -> dict[int, frozenset[int]]:
    cpuset = (machine.limits or Limits()).cpuset or frozenset()
    allowed = {}
    for node in machine.cpu_nodes:
        cpus = cpuset & (machine.nodes[node].cpus or cpuset)
        if cpus:
            allowed[node] = cpus
    return allowed


def _nodes_in_words(nodes: Collection[int]) -> str:
    return f"{'node' if len(nodes) == 1 else 'nodes'} {format_list(nodes)}"


def _check_room(machine: Machine, nodes: list[int], size: int) -> None:
    """A bound allocation that doesn't fit wakes the OOM killer, which may pick someone's job."""
    limit = (machine.limits or Limits()).memory
    for node in nodes:
        usage = read_usage(Tree(), node)
        room = usage.available if usage.total else None
        if limit and (room is None or limit < room):
            room = limit
        if room is not None and size > room // 2:
            cause = f"the buffer of {size // MIB} MiB is more than half of the {room // MIB} MiB left on node {node}"
            raise InputError("too-little-memory", cause, f"use --size {max(room // 4 // MIB, 2)}")


def _remote_over_local(figures: list[tuple[bool, float]]) -> float | None:
    local = [figure for is_local, figure in figures if is_local]
    remote = [figure for is_local, figure in figures if not is_local]
    return fmean(remote) / fmean(local) if local and remote else None
