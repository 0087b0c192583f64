"""Finding devices that meet a pod's requests and constraints. Devices and constraints are just numbers here.

The scheduler tries the devices in every order. This search tries each value of each constraint, and then looks for a
bipartite matching of requests to devices. That gives the same yes or no far sooner.

For example, a claim wants 2 GPUs and a NIC under one PCIe root. The search takes each root that has 2 GPUs and a NIC,
keeps only the devices under that root, and assigns them to the two requests.
"""

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from nemo_numa._cluster.dra.claims import MOST_IN_A_CLAIM

MAX_STEPS = 300_000  # The limit for one search, which takes a fraction of a second.


@dataclass(frozen=True)
class Need:
    """One way to meet a request: `count` devices from among `candidates`."""

    claim: int
    name: str
    count: int
    candidates: tuple[int, ...]
    constraints: frozenset[int]  # The constraints that cover this need.


Requests = tuple[tuple[Need, ...], ...]  # Each request has one or more needs, of which one must be met.
# `values[constraint][device]` holds the device's values of the constraint's attribute. A list attribute has several.
AttributeValues = tuple[tuple[tuple[Hashable, ...], ...], ...]
Solution = dict[int, Need]  # The need that each chosen device goes to.


class TooHard(Exception):
    """The search reached its limit on steps."""


class _Search:
    def __init__(self, values: AttributeValues) -> None:
        self._values = values
        self._steps = 0

    def meet(self, needs: Sequence[Need], open_constraints: list[int]) -> Solution | None:
        """Meet all of `needs`. The open constraints are those for which no value has been chosen yet."""
        self._count_steps(len(needs))
        claim_sizes = Counter[int]()
        for need in needs:
            claim_sizes[need.claim] += need.count
        if any(size > MOST_IN_A_CLAIM for size in claim_sizes.values()):
            return None

        # If no matching exists even with every possible value allowed, no choice of values can help.
        for constraint in open_constraints:
            needs = self._narrowed(needs, constraint, set(self._possible_values(needs, constraint)))
        solution = self._match(needs)
        if solution is None or not open_constraints:
            return solution

        constraint, *others = open_constraints
        for value in self._possible_values(needs, constraint):
            if solution := self.meet(self._narrowed(needs, constraint, {value}), others):
                return solution
        return None

    def _count_steps(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise TooHard

    def _match(self, needs: Sequence[Need]) -> Solution | None:
        """Give each need its count of devices, with no regard to constraints."""
        owners: Solution = {}

        def add_device(need: Need, tried: set[int]) -> bool:
            """Take a free device, or else a device whose owner can move to another one."""
            self._count_steps(len(need.candidates))
            free_first = sorted(need.candidates, key=lambda device: device in owners)
            for device in free_first:
                if device not in tried:
                    tried.add(device)
                    if device not in owners or add_device(owners[device], tried):
                        owners[device] = need
                        return True
            return False

        for need in needs:
            for _ in range(need.count):
                if not add_device(need, set()):
                    return None
        return owners

    def _possible_values(self, needs: Sequence[Need], constraint: int) -> list[Hashable]:
        """The values for which each need under the constraint has enough devices."""
        values_by_need = []
        for need in needs:
            if constraint in need.constraints:
                self._count_steps(len(need.candidates))
                counts = Counter(value for device in need.candidates for value in self._values[constraint][device])
                values_by_need.append([value for value, count in counts.items() if count >= need.count])
        return [value for value in values_by_need[0] if all(value in values for values in values_by_need)]

    def _narrowed(self, needs: Sequence[Need], constraint: int, allowed: set[Hashable]) -> list[Need]:
        """The needs, where each need under the constraint keeps only the devices that have an allowed value."""
        values = self._values[constraint]
        narrowed = []
        for need in needs:
            if constraint in need.constraints:
                kept = tuple(device for device in need.candidates if not allowed.isdisjoint(values[device]))
                need = replace(need, candidates=kept)
            narrowed.append(need)
        return narrowed


@lru_cache(maxsize=256)  # A cluster's nodes are much alike, so most searches repeat.
def _cached_search(requests: Requests, values: AttributeValues) -> Solution | TooHard | None:
    """TooHard is returned and not raised, because the cache would not remember an exception."""
    search = _Search(values)
    try:
        for needs in itertools.product(*requests):
            constraints = {constraint for need in needs for constraint in need.constraints if constraint < len(values)}
            if (solution := search.meet(needs, sorted(constraints))) is not None:
                return solution
    except (TooHard, RecursionError):
        return TooHard()
    return None


def solve(requests: Requests, values: AttributeValues) -> Solution | None:
    """One choice of devices, or None if there is none. Raises TooHard past the limit on steps.

    Only the constraints that `values` covers apply, so a caller can try the first few constraints alone.
    """
    result = _cached_search(requests, values)
    if isinstance(result, TooHard):
        raise TooHard
    return result
