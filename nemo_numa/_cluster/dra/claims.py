"""What a ResourceClaim or a ResourceClaimTemplate asks for, and what a claim already holds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from nemo_numa._cluster.dra.kinds import CLAIM, TEMPLATE, DeviceId, WithUnknownFields
from nemo_numa._cluster.model.constraints import NodeSelector
from nemo_numa._cluster.model.objects import Flag, Integer, Manifest, Named, Part, Text, WithSpec, at, find_object
from nemo_numa._cluster.names import ApiKind
from nemo_numa._files.validation import EMPTY, Many, Misplaced, invalid_object
from nemo_numa._notices import some
from nemo_numa._rank.errors import InputError

MOST_IN_A_CLAIM = 32  # The API's limit on devices, on requests and on constraints.
_MOST_IN_A_POD = 64  # Our own limit on a pod's claims, which keeps the search short.


class Selector(Part):
    expression: Text = at("cel", "expression")


class DeviceOption(WithUnknownFields):
    """A request's `exactly`, or one entry of its `firstAvailable`."""

    name: Text = ""
    device_class_name: Text
    selectors: Many[Selector] = ()
    allocation_mode: Literal["ExactCount", "All"] = "ExactCount"
    count: Integer = 0
    tolerations: Any = None  # These can be ignored, because a verdict never relies on a tainted device.

    @property
    def takes_all(self) -> bool:
        return self.allocation_mode == "All"


class DeviceRequest(WithUnknownFields):
    name: Text
    exactly: DeviceOption | None = None
    first_available: Many[DeviceOption] = ()

    @classmethod
    def prepare(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if "deviceClassName" in fields:
            raise Misplaced("deviceClassName", "is not a field of a request in v1", "put it under exactly")
        return fields

    @property
    def options(self) -> dict[str, DeviceOption]:
        """The ways to meet this request, by the name that a constraint or an allocation uses for each."""
        if self.exactly:
            return {self.name: self.exactly}
        return {f"{self.name}/{option.name}": option for option in self.first_available}


class Constraint(WithUnknownFields):
    requests: Many[Text] = ()  # If empty, the constraint covers all requests.
    match_attribute: Text = ""

    def covers(self, option_name: str) -> bool:
        return not self.requests or option_name in self.requests or option_name.partition("/")[0] in self.requests


class _Devices(WithUnknownFields):
    requests: Many[DeviceRequest] = ()
    constraints: Many[Constraint] = ()
    config: Any = None  # Only the drivers read this.


class _ClaimSpec(WithUnknownFields):
    devices: _Devices = EMPTY


class _ClaimFields(Part):
    spec: _ClaimSpec


class _AllocatedDevice(Part):
    request: Text = ""
    driver: Text
    pool: Text
    device: Text
    admin_access: Flag = False


class Allocation(Part):
    """The devices that a claim has been given."""

    results: Many[_AllocatedDevice] = at("devices", "results", default=())
    node_selector: NodeSelector | None = None

    @property
    def taken(self) -> set[DeviceId]:
        """The devices that no other claim can get. Admin access only observes a device, and leaves it free."""
        return {(result.driver, result.pool, result.device) for result in self.results if not result.admin_access}


class _ClaimStatus(Part):
    allocation: Allocation | None = at("status", "allocation", default=None)


class _PodClaim(Named):
    resource_claim_name: Text = ""
    resource_claim_template_name: Text = ""


class _PodWithClaims(Part):
    entries: Many[_PodClaim] = at("spec", "resourceClaims", default=())
    statuses: Many[_PodClaim] = at("status", "resourceClaimStatuses", default=())


@dataclass(frozen=True)
class Claim:
    name: str
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    doubt: str = ""  # Why the claim can't be judged.
    allocation: Allocation | None = None


def allocation_of(claim: Manifest) -> Allocation | None:
    return claim.read(_ClaimStatus).allocation


def _flaw(devices: _Devices) -> str | None:
    """Why the API server would refuse the claim, or None."""
    if max(len(devices.requests), len(devices.constraints)) > MOST_IN_A_CLAIM:
        return f"it has more than {MOST_IN_A_CLAIM} requests or constraints"
    names: set[str] = set()
    for request in devices.requests:
        if request.name in names:
            return f"two requests are named {request.name!r}"
        if bool(request.exactly) == bool(request.first_available):
            return f"the request {request.name!r} must have either exactly or firstAvailable"
        for name, option in request.options.items():
            if option.count < 0 or (option.count and option.takes_all):
                return f"the request {name!r} can't have a count of {option.count}"
        names |= {request.name, *request.options}
    for constraint in devices.constraints:
        if unknown := sorted(set(constraint.requests) - names):
            return f"a constraint names {unknown[0]!r}, which is no request"
        if "/" not in constraint.match_attribute and not constraint.unmodelled:
            return f"matchAttribute is {constraint.match_attribute!r}, but must be DOMAIN/NAME"
    return None


def read_claim(found: Manifest, name: str) -> Claim:
    """Read a ResourceClaim or a ResourceClaimTemplate. `name` is what messages call the claim."""
    holder = Manifest(found.read(WithSpec).spec, f"spec of {found.place}") if found.kind == TEMPLATE.name else found
    spec = holder.read(_ClaimFields).spec
    devices = spec.devices
    if flaw := _flaw(devices):
        raise invalid_object(found.place, flaw)
    options = [option for request in devices.requests for option in request.options.values()]
    parts = (spec, devices, *devices.requests, *options, *devices.constraints)
    unmodelled = [field for part in parts for field in part.unmodelled]
    doubt = f"{name} has {unmodelled[0]}, which nemo-numa does not model" if unmodelled else ""
    return Claim(name, devices.requests, devices.constraints, doubt, allocation_of(found))


def chosen_claim(objects: list[Manifest], name: str | None, source: str) -> Claim | None:
    """The file's only claim or template, or the one with this name. None if the file has none and no name is given."""
    claims = [found for found in objects if found.kind in (CLAIM.name, TEMPLATE.name)]
    chosen = [found for found in claims if name in (None, found.name)]
    if len(chosen) == 1:
        return read_claim(chosen[0], chosen[0].name or "the claim")
    if not claims and name is None:
        return None
    names = some([found.name for found in claims], 10) or "none"
    remedy = "name one with --claim, and leave out any other of the same name"
    raise InputError("which-claim", f"the claims and templates in {source} are: {names}", remedy)


def claim_references(pod: Manifest) -> list[tuple[ApiKind, str]]:
    """The claims and templates that a pod or a pod template names."""
    found = pod.read(_PodWithClaims)
    made_from_template = {status.name: status.resource_claim_name for status in found.statuses}
    claims: dict[tuple[ApiKind, str], None] = {}
    templates = []
    for entry in found.entries:
        if claim := entry.resource_claim_name or made_from_template.get(entry.name):
            claims[CLAIM, claim] = None  # A claim that is named twice counts once. A template counts each time.
        else:
            templates.append((TEMPLATE, entry.resource_claim_template_name))
    return [*claims, *templates]


def claims_of_pod(
    pod: Manifest, objects: list[Manifest], find: Callable[[ApiKind, str, str], Manifest | None]
) -> list[Claim]:
    """The pod's claims. Each is looked for among `objects`, which are from the pod's own file, and then with `find`."""
    claims = []
    references = claim_references(pod)
    namespace = pod.namespace or "default"
    if len(references) > _MOST_IN_A_POD:
        return [Claim("all", doubt=f"the pod has more than {_MOST_IN_A_POD} claims, which is nemo-numa's limit")]
    for index, (kind, name) in enumerate(references):
        found = find_object(objects, kind.name, name, pod.namespace) or find(kind, name, namespace)
        label = f"{name}[{index}]" if references.count((kind, name)) > 1 else name
        missing = f"the {kind.name} {name!r} was not found in the namespace {namespace}"
        claims.append(read_claim(found, label) if found else Claim(label, doubt=missing))
    return claims
