"""The metrics of one look. Processes that share a GPU and an owner share their series, which carry no PID."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields

from prometheus_client.core import GaugeMetricFamily

from nemo_numa._commands.audit.owners import Owner
from nemo_numa._commands.monitor.agent.binder import RoundReport
from nemo_numa._commands.monitor.agent.decision import DECISIONS
from nemo_numa._commands.monitor.look import STATES, GpuProcess, Look
from nemo_numa._rank.host.containers import sees_host_pids
from nemo_numa._rank.host.tree import Tree

# The GPU's labels are dcgm-exporter's, so that the series of the two exporters can be joined.
_GPU_LABELS = ("gpu", "UUID", "pci_bus_id")
_OWNER_LABELS = tuple(field.name for field in fields(Owner))
_LABELS = (*_GPU_LABELS, *_OWNER_LABELS, "holds_gpu")


def metrics_of(look: Look, agents_round: RoundReport | None) -> Iterator[GaugeMetricFamily]:
    errors = [*look.errors, *(agents_round.errors if agents_round else ())]
    yield _gauge("collection_success", "Whether the last look saw all GPU processes.", value=int(not errors))
    yield _gauge("collection_timestamp_seconds", "When the last look was taken.", value=look.time)
    yield _by_code("collection_error", "Why the last look failed.", [error.code for error in errors])
    yield _gauge("sees_host_pids", "0 if the monitor sees only its own container.", value=int(sees_host_pids(Tree())))
    yield _by_code("host_finding", "What slows a process on this host, however it is placed.", look.finding_codes)
    yield from _process_metrics(look.processes)
    if agents_round:
        yield _decisions(agents_round)


def _decisions(report: RoundReport) -> GaugeMetricFamily:
    gauge = _gauge("agent_processes", "GPU processes, by what the agent decided.", (*_OWNER_LABELS, "decision"))
    for owner in dict.fromkeys(owner for owner, _ in report.counts):
        for decision in DECISIONS:
            gauge.add_metric((*_label_values(owner), decision), report.counts.get((owner, decision), 0))
    return gauge


def _label_values(owner: Owner) -> list[str]:
    """An unknown value is an empty label. With no label, Prometheus would fill in the monitor's own pod."""
    return [name or "" for name in vars(owner).values()]


def _gauge(
    name: str, meaning: str, labels: Sequence[str] | None = None, value: float | None = None
) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"nemo_numa_{name}", meaning, value, labels)


def _by_code(name: str, meaning: str, codes: Sequence[str]) -> GaugeMetricFamily:
    gauge = _gauge(name, meaning, ["code"])
    for code in sorted(set(codes)):
        gauge.add_metric([code], 1)
    return gauge


def _process_metrics(processes: Sequence[GpuProcess]) -> list[GaugeMetricFamily]:
    counts = _gauge("gpu_processes", "Processes on a GPU, by where they are held.", (*_LABELS, "state"))
    remote_cpu = _gauge("remote_cpu_ratio", "The share of their running threads that are far from the GPU.", _LABELS)
    remote_memory = _gauge("remote_memory_bytes", "Their own host memory that is far from the GPU.", _LABELS)
    all_memory = _gauge("memory_bytes", "All of their own host memory.", _LABELS)
    memory_time = _gauge("memory_timestamp_seconds", "When their memory was read, at the earliest.", _LABELS)

    for labels, group in _grouped(processes).items():
        for state in STATES:
            counts.add_metric((*labels, state), sum(process.state == state for process in group))
        if threads := [process.running_threads for process in group if process.running_threads]:
            remote_cpu.add_metric(labels, sum(each.remote for each in threads) / sum(each.total for each in threads))
        # A process with 8 GB and four GPUs shows 2 GB under each GPU, so that a sum over GPUs is true.
        if shares := [(process.memory, len(process.gpus) or 1) for process in group if process.memory]:
            remote_memory.add_metric(labels, sum(memory.remote // gpus for memory, gpus in shares))
            all_memory.add_metric(labels, sum(memory.total // gpus for memory, gpus in shares))
            memory_time.add_metric(labels, min(process.memory_time for process in group if process.memory))
    return [counts, remote_cpu, remote_memory, all_memory, memory_time]


def _grouped(processes: Sequence[GpuProcess]) -> dict[tuple[str, ...], list[GpuProcess]]:
    """The processes by the values of their labels."""
    groups = defaultdict(list)
    for process in processes:
        owner = _label_values(process.owner)
        gpus = [(str(gpu.index), gpu.uuid, gpu.bus_id) for gpu in process.gpus]
        for gpu in gpus or [("", "", "")]:
            groups[(*gpu, *owner, "true" if process.holds_gpu else "false")].append(process)
    return groups
