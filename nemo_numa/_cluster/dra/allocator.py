"""Whether the scheduler would allocate a pod's claims on one node, and if not, why."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from nemo_numa._cluster.admission.alignment import Verdict
from nemo_numa._cluster.dra.claims import MOST_IN_A_CLAIM, Claim, DeviceOption
from nemo_numa._cluster.dra.devices import DeviceCatalog, DeviceSet
from nemo_numa._cluster.dra.kinds import SAVE_COMMAND, DeviceId
from nemo_numa._cluster.dra.search import Need, Requests, Solution, TooHard, solve
from nemo_numa._cluster.dra.selectors import MissingKey, Unevaluable, selects
from nemo_numa._notices import some


@dataclass(frozen=True)
class AllocationResult:
    answer: Verdict  # Here `unchecked` means that we can't tell.
    reason: str
    devices: dict[str, list[DeviceId]] = field(default_factory=dict)  # One choice that works, by request.
    scheduler_error: str = ""  # An error on this node that can make the scheduler give up on the pod on all nodes.


def cannot_tell(reason: str) -> AllocationResult:
    return AllocationResult(Verdict.UNCHECKED, reason)


class _Problem:
    """Claims that are not yet allocated, and one node's devices. The search knows both only by their numbers."""

    def __init__(self, claims: Sequence[Claim], offered: DeviceSet, catalog: DeviceCatalog, prefixed: bool) -> None:
        """With `prefixed`, messages put the claim's name before each request's name."""
        self._offered = offered
        self._catalog = catalog
        self._devices = offered.devices
        self._prefixes = [f"{claim.name}/" if prefixed else "" for claim in claims]
        self._constraints = [(number, one) for number, claim in enumerate(claims) for one in claim.constraints]
        self._values = tuple(
            tuple(device.members(constraint.match_attribute) for device in self._devices)
            for _, constraint in self._constraints
        )
        self._doubt = ""  # Why a no may be wrong.
        self.scheduler_error = offered.invalid  # Why a yes may be wrong.
        self._constraints_on_all: set[int] = set()  # The constraints that cover a request for all devices.

        requests = []
        for number, claim in enumerate(claims):
            for request in claim.requests:
                requests.append(tuple(self._need(number, name, option) for name, option in request.options.items()))
        self._requests: Requests = tuple(requests)
        # If a request for all devices breaks a constraint, the scheduler fails and tries no other devices.
        if any(map(self._may_break, self._constraints_on_all)):
            self.scheduler_error = "a request for all devices may break its constraint"

    def outcome(self) -> AllocationResult:
        """Search the free devices. If that fails, a search of all devices tells `waits` from `never`."""
        with_free_devices = tuple(tuple(map(self._only_free, needs)) for needs in self._requests)
        if (solution := solve(with_free_devices, self._values)) is not None:
            if self.scheduler_error:
                return cannot_tell(f"the scheduler may stop with an error: {self.scheduler_error}")
            chosen = self._devices_by_request(solution)
            return AllocationResult(Verdict.FITS, f"there is room, such as {_describe_choice(chosen)}", chosen)
        if self._doubt:
            return cannot_tell(f"the answer depends on a device that can't be judged: {self._doubt}")
        also = f"; also, {self.scheduler_error}" if self.scheduler_error else ""
        if solve(self._requests, self._values) is None:
            return AllocationResult(Verdict.NEVER, self._obstacle(self._requests, "match") + also)
        return AllocationResult(Verdict.WAITS, self._obstacle(with_free_devices, "match and are free") + also)

    def _selected(self, option: DeviceOption) -> list[int]:
        """The devices that pass the selectors of the class and of the request."""
        selectors = (*self._catalog.classes[option.device_class_name].selectors, *option.selectors)
        selected = []
        for number, device in enumerate(self._devices):
            try:
                if selects(selectors, device):
                    selected.append(number)
            except MissingKey as error:
                self.scheduler_error = self.scheduler_error or f"{error} (guard the selector with has())"
        return selected

    def _need(self, claim: int, name: str, option: DeviceOption) -> Need:
        selected = self._selected(option)
        reliable = []
        for number in selected:
            device = self._devices[number]
            if device.doubt:
                self._doubt = self._doubt or f"{device.name} {device.doubt}"
            else:
                reliable.append(number)
        constraints = set()
        for number, (owner, constraint) in enumerate(self._constraints):
            if owner == claim and constraint.covers(name):
                constraints.add(number)

        count = option.count or 1
        if option.takes_all:
            count = len(selected) or 1  # A request for all devices needs at least one.
            if self._offered.incomplete:
                self.scheduler_error = f"{name} asks for all devices, and {self._offered.incomplete}"
            elif count > MOST_IN_A_CLAIM:
                self.scheduler_error = f"{name} asks for all of {count} devices"
            self._constraints_on_all |= constraints
        return Need(claim, self._prefixes[claim] + name, count, tuple(reliable), frozenset(constraints))

    def _may_break(self, constraint: int) -> bool:
        """Whether the devices that the constraint may meet have no value in common."""
        devices = {device for need in _covered_by(constraint, self._requests) for device in need.candidates}
        values = [set(self._values[constraint][device]) for device in devices]
        return bool(values) and not set.intersection(*values)

    def _only_free(self, need: Need) -> Need:
        free = tuple(number for number in need.candidates if self._devices[number].id not in self._catalog.taken)
        return replace(need, candidates=free)

    def _devices_by_request(self, solution: Solution) -> dict[str, list[DeviceId]]:
        """In the order of the requests."""
        chosen: dict[str, list[DeviceId]] = {need.name: [] for needs in self._requests for need in needs}
        for number, need in sorted(solution.items()):
            chosen[need.name].append(self._devices[number].id)
        return {name: devices for name, devices in chosen.items() if devices}

    def _obstacle(self, requests: Requests, state: str) -> str:
        """Name the first request or constraint that can't be met along with those before it.

        `state` says which devices `requests` holds, such as "match and are free".
        """
        for needs in requests:
            if all(len(need.candidates) < need.count for need in needs):
                shortages = (f"{need.name} needs {need.count}, and has {len(need.candidates)}" for need in needs)
                return f"too few devices {state}: {'; '.join(shortages)}"
        for end in range(1, len(requests) + 1):
            if solve(requests[:end], ()) is None:
                need = requests[end - 1][0]
                claim_size = sum(needs[0].count for needs in requests[:end] if needs[0].claim == need.claim)
                if claim_size > MOST_IN_A_CLAIM:
                    return f"with {need.name}, the claim has more than the limit of {MOST_IN_A_CLAIM} devices"
                return f"{need.name} needs {need.count}, and the requests before it leave too few that {state}"
        return self._failing_constraint(requests, state)

    def _failing_constraint(self, requests: Requests, state: str) -> str:
        failing = 0
        while solve(requests, self._values[: failing + 1]) is not None:
            failing += 1
        _, constraint = self._constraints[failing]
        subject = f"matchAttribute {constraint.match_attribute}"
        under_it_alone = tuple(
            tuple(replace(need, constraints=need.constraints & {failing}) for need in needs) for needs in requests
        )
        if solve(under_it_alone, self._values) is not None:
            subject += ", after the constraints before it,"
        details = "; ".join(self._describe_values(need, failing) for need in _covered_by(failing, requests))
        return f"{subject} fails on the devices that {state}: {details}"

    def _describe_values(self, need: Need, constraint: int) -> str:
        counts = Counter(str(member.value) for device in need.candidates for member in self._values[constraint][device])
        if not counts:
            return f"no device for {need.name} has that attribute"
        spread = some([f"{count} with {value}" for value, count in counts.items()])
        return f"{need.name} needs {need.count}, of {spread}"


def _covered_by(constraint: int, requests: Requests) -> list[Need]:
    return [need for needs in requests for need in needs if constraint in need.constraints]


def _describe_choice(devices: dict[str, list[DeviceId]]) -> str:
    parts = []
    for request, ids in devices.items():
        names = ", ".join(name for _driver, _pool, name in ids)
        parts.append(f"{request}: {names}")
    return "; ".join(parts)


def _answer_without_search(claim: Claim, catalog: DeviceCatalog) -> AllocationResult | None:
    """The outcome for a claim whose class is missing, or that can't be judged. None for any other claim."""
    for request in claim.requests:
        for option in request.options.values():
            name = option.device_class_name
            if name in catalog.classes:
                continue
            if catalog.has_all_classes:
                return AllocationResult(Verdict.NEVER, f"there is no DeviceClass {name}")
            return cannot_tell(f"the DeviceClass {name} is not known; save it with {SAVE_COMMAND}")
    return cannot_tell(claim.doubt) if claim.doubt else None


def allocate(
    claims: Sequence[Claim], catalog: DeviceCatalog, node: str, labels: dict[str, str] | None = None
) -> AllocationResult:
    """Whether all of a pod's claims can be met on this node. `labels` is None if the node's labels aren't known."""
    held: dict[str, list[DeviceId]] = {}  # The devices of the claims that are allocated already.
    for claim in claims:
        if not claim.allocation:
            if outcome := _answer_without_search(claim, catalog):
                return outcome
            continue
        selector = claim.allocation.node_selector
        is_selected = selector.matches(node, labels) if selector else True
        if not is_selected:
            answer = Verdict.UNCHECKED if is_selected is None else Verdict.NEVER
            return AllocationResult(answer, f"{claim.name} is already allocated, for certain nodes only")
        for result in claim.allocation.results:
            name = f"{claim.name}/{result.request}" if len(claims) > 1 else result.request
            held.setdefault(name, []).append((result.driver, result.pool, result.device))

    pending = [claim for claim in claims if not claim.allocation]
    if not any(claim.requests for claim in pending):
        return AllocationResult(
            Verdict.FITS, f"already allocated: {_describe_choice(held) or 'nothing is asked for'}", held
        )
    try:
        problem = _Problem(pending, catalog.devices_for(node, labels), catalog, prefixed=len(claims) > 1)
        outcome = problem.outcome()
    except Unevaluable as error:
        return AllocationResult(Verdict.UNCHECKED, str(error), scheduler_error=str(error))
    except TooHard:
        outcome = cannot_tell("there are too many ways to choose the devices; the search was given up")
    if outcome.answer is Verdict.FITS and not catalog.knows_use:
        reason = "the devices exist, but you may not list claims, so it is not known whether they are free"
        outcome = cannot_tell(reason)
    devices = held | outcome.devices if outcome.devices else {}
    return replace(outcome, devices=devices, scheduler_error=problem.scheduler_error)
