"""Builds the mpirun command for each run of a benchmark."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from nemo_numa._commands.nccl_test.environment import RankVariables, process_count
from nemo_numa._commands.nccl_test.stacks import Stack
from nemo_numa._rank import options
from nemo_numa._rank.errors import InputError
from nemo_numa._submit.preamble import carried_command

BUILD_DIR = "/opt/nccl_tests/build"
_SIZES = {
    "all_reduce_perf": "-b 512M -e 8G",
    "all_gather_perf": "-b 512M -e 8G",
    "alltoall_perf": "-b 8M -e 64M",
    "reduce_scatter_perf": "-b 512M -e 8G",
}
_COMMON_ARGUMENTS = "-f 2 -g 1 -w 2 -n 20"
_DEVICE = "NCCL_TESTS_DEVICE"  # It names one GPU for every process, whatever the local rank. -1 is as if unset.
# -g or -t, or their long forms, with a number above 1.
_SEVERAL_GPUS = re.compile(r"(?:^| )(?:-[gt] ?|--(?:ngpus|nthreads)[ =])0*(?:[2-9]|[1-9]\d)")


@dataclass(frozen=True)
class BenchmarkRun:
    """One run of one benchmark."""

    benchmark: str
    command: list[str]
    bound: bool
    processes: int | None
    variables: RankVariables


def plan_steps(
    stack: Stack,
    words: Sequence[str],
    processes: str | None,
    build_dir: str,
    *,
    bound_runs: Sequence[bool],
    binding: dict[str, str],
    python: str,
) -> list[BenchmarkRun]:
    """`words` is the benchmark and its arguments; with none, the usual four run.

    `bound_runs` says of each run of one benchmark whether it is bound. Such a run gets the user's `binding` options,
    and needs the workers' `python`.
    """
    count = process_count(stack, processes, os.environ)
    variables = RankVariables(stack, os.environ)
    mpirun = ["mpirun", *(["-np", str(count)] if count else []), "--bind-to", "none", *variables.arguments]
    benchmarks = words[:1] or list(_SIZES)
    arguments = words[1:]
    binding_prefix = _binding_prefix(binding, python, arguments, variables.get(_DEVICE)) if any(bound_runs) else []
    steps = []
    for name in benchmarks:
        program = _program(name, arguments, build_dir)
        for bound in bound_runs:
            command = mpirun + binding_prefix + program if bound else mpirun + program
            steps.append(BenchmarkRun(name, command, bound, count, variables))
    return steps


def _program(name: str, arguments: Sequence[str], build_dir: str) -> list[str]:
    if "/" in name or name.startswith("."):
        path = name
    elif re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
        path = os.path.join(_expand_home(build_dir), name)
    else:
        raise InputError(
            "bad-benchmark",
            f"{name[:80]!r} is not the name of a benchmark",
            "give a name such as all_reduce_perf, or a path",
        )
    if ":" in arguments:
        raise InputError("bad-benchmark", "mpirun would take the argument ':' to start another program", "drop it")
    if path.startswith("-"):
        path = f"./{path}"  # Otherwise mpirun would read the path as an option.
    if not arguments:
        sizes = _SIZES.get(os.path.basename(name), _SIZES["all_reduce_perf"])
        arguments = f"{sizes} {_COMMON_ARGUMENTS}".split()
    return [_expand_home(word) for word in (path, *arguments)]


def _expand_home(word: str) -> str:
    return os.path.expanduser(word) if word.startswith("~/") else word


def _binding_prefix(binding: dict[str, str], python: str, arguments: Sequence[str], device: str | None) -> list[str]:
    """The words between mpirun and the benchmark that bind each rank."""
    # The workers don't inherit the launcher's NEMO_NUMA_* variables, so their values travel as arguments.
    # A benchmark has no Python workers to follow, so it is bound at its start.
    values = options.merge(binding, os.environ, {"follow": "off"})
    settings = options.resolve(values, os.environ)
    if _SEVERAL_GPUS.search(" ".join(arguments)) and not (settings.nodes_by_rank or settings.gpus_per_rank):
        cause = "with -g or -t above 1 a process drives several GPUs, and the binding takes it to have one"
        raise InputError("bad-option", cause, "use -g 1 -t 1, or give their number with --gpus-per-rank")
    if device is not None and device.strip() != "-1" and not settings.nodes_by_rank:
        cause = f"{_DEVICE} chooses the benchmark's GPU, and the binding goes by the local rank"
        raise InputError("bad-option", cause, "unset it, or name each process's node with --numa-nodes")
    if not settings.ranks_per_gpu:
        values.setdefault("gpus_per_rank", "1")  # The benchmarks take their local rank's GPU, so this is no guess.
    return ["-x", f"{options.FLAG}=1", *carried_command(values, python)]
