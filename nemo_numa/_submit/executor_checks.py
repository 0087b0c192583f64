"""Refusing at submission what would fail after the wait in the queue."""

import warnings
from typing import Any

from nemo_numa._rank.errors import InputError, counted
from nemo_numa._rank.follow.pythonpath import hook_lost
from nemo_numa._rank.options import Settings, entry_for
from nemo_numa._submit import executors
from nemo_numa._submit.lost_hook import how_hook_is_lost
from nemo_numa._submit.original import Original
from nemo_numa._submit.visible_commands import commands_of


def check_delivery(executor: Any, delivery: str) -> None:
    if delivery == "carried" and not executors.ships_files(executor):
        raise InputError(
            "no-workdir-pvc",
            "a KubeflowExecutor without workdir_pvc ships no file to its pods, so the preamble cannot be carried",
            f"set workdir_pvc, or {executors.USE_INSTALLED}",
        )


def check_ranks(executor: Any, settings: Settings) -> None:
    """Refuse per-rank lists that are too short, and warn if a pod's ranks don't fit its GPUs."""
    ranks = executors.ranks_per_host(executor)
    if ranks and settings.on_error == "fail":
        _refuse_short_lists(settings, ranks)

    if executors.is_kubeflow(executor) and not settings.nodes_by_rank:
        # Only a warning: the training runtime or the image may set LOCAL_RANK, and a host may have one node.
        problem = _mismatch(ranks, executor.gpus_per_node or 0, settings)
        if problem:
            verdict = "refuse this job" if settings.on_error == "fail" else "leave ranks of this job unbound"
            warnings.warn(f"nemo_numa will probably {verdict}: {problem}.", stacklevel=4)


def check_hook(executor: Any, settings: Settings, task: Original, delivery: str) -> None:
    """Warn if the task's text would keep our hook from the Python processes that need it."""
    if settings.follow == "off":
        return
    has_no_choice = getattr(executor, "gpus_per_node", None) == 1 or len(set(settings.nodes_by_rank)) == 1
    is_rank = executors.uses_torchrun(executor) or (executors.ranks_per_host(executor) or 1) > 1 or has_no_choice
    if way := how_hook_is_lost(commands_of(task), installed=delivery == "installed", task_is_rank=is_rank):
        warnings.warn(f"nemo_numa (hook-lost): {hook_lost(way)}", stacklevel=4)


def _refuse_short_lists(settings: Settings, ranks: int) -> None:
    """An option with one entry for each local rank must have an entry for the last rank."""
    for name in ("cpus", "numa_nodes", "nic"):
        entries = getattr(settings, name)
        if isinstance(entries, tuple):
            entry_for(ranks - 1, name, entries)


def _mismatch(ranks: int | None, gpus: int, settings: Settings) -> str | None:
    """Why a pod's ranks could not each tell which GPU is theirs. None if they can."""
    gpus_per_rank, ranks_per_gpu = settings.gpus_per_rank or 1, settings.ranks_per_gpu or 1
    if gpus > gpus_per_rank and not ranks and settings.follow == "off":
        return f"each pod has {gpus} GPUs and no launcher to set LOCAL_RANK. Pass launcher='torchrun'"
    if gpus and ranks and ranks > gpus // gpus_per_rank * ranks_per_gpu:
        of_each = f" of {gpus_per_rank} GPUs each" if gpus_per_rank > 1 else ""
        return (
            f"each pod has {counted(ranks, 'rank')}{of_each} for {counted(gpus, 'GPU')}. "
            "Lower nprocs_per_node, or set ranks_per_gpu or numa_nodes"
        )
    return None
