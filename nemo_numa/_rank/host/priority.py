"""Xeon 6's priority cores: a few cores of each socket that boost far above the rest.

Intel's own interface is for root only, and the scheduler doesn't prefer these cores, so we go by two public signs.
"""

import re

from ..machine import PriorityCores
from .nodes import CPUS
from .tree import Tree

# For each model: the `highest_perf` of a priority core, and the stride at which pairs of them are numbered by default.
_MODELS = {"6776P": (46, 16), "6774P": (46, 16), "6962P": (44, 18)}
_MODEL_NAME = re.compile(r"^model name\s*:.*\b(\d{4}P)\b", re.MULTILINE)


def read_priority_cores(tree: Tree, online: frozenset[int]) -> PriorityCores | None:
    """None on a host that has none."""
    cpus_by_speed: dict[int | None, set[int]] = {}
    for cpu in online:
        cpus_by_speed.setdefault(_highest_perf(tree, cpu), set()).add(cpu)
    # An administrator can choose other cores than the default ones, so what each CPU reports comes first. AMD's
    # preferred cores report many graded values, which are no such sign.
    speeds = sorted(speed for speed in cpus_by_speed if speed)
    if len(speeds) == len(cpus_by_speed) == 2:
        slow, fast = (cpus_by_speed[speed] for speed in speeds)
        if len(fast) < len(slow):
            return PriorityCores(frozenset(fast), "the CPUs' highest_perf")

    model = _MODEL_NAME.search(tree.optional("/proc/cpuinfo", str) or "")
    if model and model[1] in _MODELS:
        highest_perf, stride = _MODELS[model[1]]
        if _highest_perf(tree, 0) == highest_perf:  # With the feature switched off, CPU 0 reports less.
            return PriorityCores(frozenset(cpu for cpu in online if cpu % stride < 2), f"the table for Xeon {model[1]}")
    return None


def _highest_perf(tree: Tree, cpu: int) -> int | None:
    return tree.optional(f"{CPUS}/cpu{cpu}/acpi_cppc/highest_perf", int)
