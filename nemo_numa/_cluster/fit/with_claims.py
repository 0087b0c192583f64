"""The verdicts of all nodes on a pod that gets devices from DRA, or on a claim alone.

A pod gets such devices in two ways. It can name claims. Or it can request an extended resource, such as
nvidia.com/gpu, that a DeviceClass provides. The scheduler then makes a claim for the pod, but only on nodes where no
device plugin offers that resource. So one pod may get its 4 GPUs from DRA on one node, and from a plugin on the next.
"""

from collections import defaultdict
from dataclasses import replace

from nemo_numa._cluster.admission.alignment import Verdict
from nemo_numa._cluster.admission.topology_match import Strategy
from nemo_numa._cluster.dra.allocator import AllocationResult, allocate, cannot_tell
from nemo_numa._cluster.dra.claims import Claim, DeviceRequest
from nemo_numa._cluster.dra.devices import DeviceCatalog
from nemo_numa._cluster.dra.kinds import SAVE_COMMAND
from nemo_numa._cluster.fit.report import FitReport, fit_warnings, judge_and_score
from nemo_numa._cluster.fit.verdict import NodeFit
from nemo_numa._cluster.model.nodes import ClusterNode, Inventory
from nemo_numa._cluster.model.objects import Manifest
from nemo_numa._cluster.model.quantity import total, whole
from nemo_numa._cluster.model.workload import CLAIMS_LEFT_OUT, REQUESTS_NOTHING, Workload
from nemo_numa._cluster.names import Scheduler, minor_of
from nemo_numa._cluster.schedulers import PROFILES
from nemo_numa._notices import some
from nemo_numa._rank.errors import InputError, Notice

_SAVE_ALL = f"save all kinds with {SAVE_COMMAND}"


def _runs_1_34(node: ClusterNode) -> bool:
    """Kubernetes 1.34 has the first version of this feature. The scheduler is taken to be as old as the kubelet."""
    return minor_of(node.kubelet_version) == 34


def resources_from_dra(workload: Workload, node: ClusterNode, catalog: DeviceCatalog) -> dict[str, str]:
    """The pod's extended resources that DRA would have to provide on this node, each with its DeviceClass."""
    classes = {}
    for resource in workload.requests:
        # A Node keeps a zero for a device plugin that has gone. Kubernetes 1.34 still takes that zero for a plugin.
        has_plugin = resource in node.allocatable if _runs_1_34(node) else node.allocatable.get(resource)
        if not has_plugin and (class_name := catalog.class_providing(resource)):
            classes[resource] = class_name
    return classes


def fit_with_claims(
    workload: Workload, claims: list[Claim], inventory: Inventory, catalog: DeviceCatalog, strategy: Strategy
) -> FitReport:
    """Judge the pod without its DRA devices, judge the devices, and combine the two.

    For a claim alone, `workload` has no containers.
    """
    nodes = _nodes_to_judge(workload, inventory, catalog)
    if not nodes:
        raise InputError("no-nodes", "no node has the devices of any ResourceSlice", _SAVE_ALL)
    scheduler = inventory.scheduler
    from_dra = {node.name: resources_from_dra(workload, node, catalog) for node in nodes}
    fits = _judge_without_devices(workload, nodes, from_dra, scheduler, strategy)

    outcomes = {}
    for node in nodes:
        if node_claims := claims + _made_by_scheduler(workload, node, from_dra[node.name]):
            outcomes[node.name] = allocate(node_claims, catalog, node.name, node.labels)
    # The scheduler looks for devices only on nodes that pass its usual filters.
    filtered_out = {node.name for node in nodes if fits[node.name].verdict is Verdict.NEVER and not node.topology}
    outcomes = _spread_scheduler_error(outcomes, filtered_out)
    for node in nodes:
        if node.name in outcomes:
            fits[node.name] = _combined(fits[node.name], outcomes[node.name], node)

    has_zones = any(node.topology for node in nodes)
    caveats = tuple(text for text in workload.warnings if text not in (CLAIMS_LEFT_OUT, REQUESTS_NOTHING))
    pod_warnings = fit_warnings(replace(workload, warnings=caveats), inventory)
    warnings = [warning for warning in pod_warnings if has_zones or warning.code == "pod-caveat"]
    warnings += _claim_warnings(claims, inventory, catalog)
    if workload.scheduler_name == scheduler.value and any(from_dra.values()):
        cause = f"the verdicts assume that {scheduler.value} gets extended resources from DRA"
        remedy = "check that it has the feature DRAExtendedResource, which is off by default in a 1.34 scheduler"
        warnings.append(Notice("claims-caveat", cause, remedy))
    verdicts = [fits[node.name] for node in nodes]
    return FitReport(scheduler if has_zones else None, workload, verdicts, warnings, [claim.name for claim in claims])


def _nodes_to_judge(workload: Workload, inventory: Inventory, catalog: DeviceCatalog) -> list[ClusterNode]:
    if not inventory.nodes:  # Only the slices name nodes, so each is taken to have all else that the pod needs.
        ample = {name: amount for name, amount in workload.requests.items() if not catalog.class_providing(name)}
        return [ClusterNode(name, ample, None) for name in catalog.local]
    if workload.containers:
        return inventory.nodes
    with_devices = [node for node in inventory.nodes if catalog.devices_for(node.name, node.labels).devices]
    return [replace(node, topology=None) for node in with_devices]


def _made_by_scheduler(workload: Workload, node: ClusterNode, classes: dict[str, str]) -> list[Claim]:
    """The one claim that the scheduler makes for a pod's extended resources, or no claim.

    An init container with 2 GPUs and a container with 4 need 4 devices. Kubernetes 1.34 reuses none, and needs 6.
    """
    counts = workload.requests
    if _runs_1_34(node):
        counts = total(*(container.requests for container in workload.containers))
    requests = []
    for resource, class_name in classes.items():
        fields = {"name": resource, "exactly": {"deviceClassName": class_name, "count": whole(counts.get(resource, 0))}}
        requests.append(Manifest(fields, f"the pod's request for {resource}").read(DeviceRequest))
    return [Claim("extended-resources", tuple(requests))] if requests else []


def _judge_without_devices(
    workload: Workload,
    nodes: list[ClusterNode],
    from_dra: dict[str, dict[str, str]],
    scheduler: Scheduler,
    strategy: Strategy,
) -> dict[str, NodeFit]:
    """Each node's verdict on the rest of the pod, by the node's name."""
    nodes_by_resources = defaultdict(list)
    for node in nodes:
        nodes_by_resources[tuple(from_dra[node.name])].append(node)
    fits = {}
    for resources, alike in nodes_by_resources.items():
        verdicts = judge_and_score(workload.without(resources), alike, scheduler, strategy)
        for node, found in zip(alike, verdicts, strict=True):
            # numa-scheduler's plugin knows nothing of DRA, and rejects a resource that the Node does not list.
            meets_plugin = resources and found.scheduler_passes and workload.scheduler_name == scheduler.value
            if meets_plugin and (rejection := PROFILES[scheduler].rejection(workload, node)):
                reason = f"{rejection.message}; {scheduler.value} does not count DRA's devices as that resource"
                found = NodeFit(node.name, False, Verdict.NEVER, f"{reason}, so use a claim", largest_fit=None)
            fits[node.name] = found
    return fits


def _spread_scheduler_error(
    outcomes: dict[str, AllocationResult], filtered_out: set[str]
) -> dict[str, AllocationResult]:
    """An error on one node, such as a selector that fails, ends the scheduler's attempt on all nodes."""
    for name, outcome in outcomes.items():
        if outcome.scheduler_error and name not in filtered_out:
            reason = f"there is room, but on {name} the scheduler may stop: {outcome.scheduler_error}"
            doubt = cannot_tell(reason)
            return {node: doubt if found.answer is Verdict.FITS else found for node, found in outcomes.items()}
    return outcomes


def _combined(pod: NodeFit, outcome: AllocationResult, node: ClusterNode) -> NodeFit:
    """The worse of the two verdicts. DRA's devices give the kubelet no NUMA hints, so neither changes the other."""
    verdict = outcome.answer
    passes = pod.scheduler_passes and verdict is Verdict.FITS
    pod = replace(pod, scheduler_passes=passes, score=pod.score if passes and node.topology else None)
    if pod.verdict is Verdict.NEVER or (verdict.runs and not pod.verdict.runs):
        return pod
    reason = outcome.reason
    if node.topology and verdict.runs:
        reason += f"; apart from these devices: {pod.reason}"
    in_doubt = verdict is Verdict.UNCHECKED
    return replace(pod, verdict=verdict, reason=reason, devices=outcome.devices, devices_in_doubt=in_doubt)


def _is_unaligned(claim: Claim) -> bool:
    """Whether the claim has several requests, and neither a constraint nor a selector to keep them together."""
    options = [option for request in claim.requests for option in request.options.values()]
    return len(claim.requests) > 1 and not claim.constraints and not any(option.selectors for option in options)


def _claim_warnings(claims: list[Claim], inventory: Inventory, catalog: DeviceCatalog) -> list[Notice]:
    warnings = []
    for claim in filter(_is_unaligned, claims):
        cause = f"nothing in {claim.name} keeps its devices near each other"
        warnings.append(Notice("unaligned-claim", cause, "write a claim with nemo-numa cluster claim"))
    names = {node.name for node in inventory.nodes}
    if not names:
        warnings.append(Notice("claims-caveat", "there are no Node objects, so only devices are judged", _SAVE_ALL))
    elif orphans := sorted(catalog.local.keys() - names):
        cause = f"left out, because they have slices but no Node object: {some(orphans)}"
        warnings.append(Notice("claims-caveat", cause, _SAVE_ALL))
    return warnings
