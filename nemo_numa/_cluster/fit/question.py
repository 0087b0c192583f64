"""Answering `cluster fit`: read the pod from flags or from a file, and choose how to judge it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from nemo_numa._cluster.admission.topology_match import Strategy
from nemo_numa._cluster.connection import ClusterTarget
from nemo_numa._cluster.dra.claims import Claim, chosen_claim, claims_of_pod
from nemo_numa._cluster.dra.devices import DeviceCatalog, read_catalog
from nemo_numa._cluster.dra.kinds import SAVE_COMMAND
from nemo_numa._cluster.fit.object_source import NoSlicesError, ObjectSource, open_source
from nemo_numa._cluster.fit.report import FitReport, fit_warnings, judge_and_score
from nemo_numa._cluster.fit.with_claims import fit_with_claims, resources_from_dra
from nemo_numa._cluster.gpus import DEFAULT_VENDOR, VENDORS
from nemo_numa._cluster.model.documents import read_objects
from nemo_numa._cluster.model.nodes import Inventory
from nemo_numa._cluster.model.objects import Manifest, WithSpec, find_object
from nemo_numa._cluster.model.quantity import ONE, parse_quantity
from nemo_numa._cluster.model.trainjob import read_trainjob, runtime_reference, trainer_pod
from nemo_numa._cluster.model.workload import Workload, read_pod, single_container
from nemo_numa._cluster.names import POD, TRAIN_JOB, ApiKind, Scheduler
from nemo_numa._files.inputs import display_name
from nemo_numa._notices import some
from nemo_numa._rank.errors import InputError, Notice

_HAVE_POD_TEMPLATE = ("Job", "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")
_GPUS = [vendor.resource for vendor in VENDORS]
_Find = Callable[[ApiKind, str, str], Manifest | None]


def _flag_quantity(flag: str, text: str, example: str) -> int:
    try:
        return parse_quantity(text)
    except ValueError:
        raise InputError("invalid-option", f"{flag} {text!r} is not a quantity", f"write it as {example}") from None


def _is_workload(found: Manifest) -> bool:
    """Whether the object is a pod, or makes pods."""
    if not found.kind:  # A bare pod template.
        return "containers" in found.read(WithSpec).spec
    return found.kind in (POD.name, TRAIN_JOB.name, *_HAVE_POD_TEMPLATE)


def read_workload(objects: list[Manifest], file_name: str, find: _Find) -> tuple[Workload, Manifest]:
    """The file's only workload, and the pod or pod template in which that workload's claims are named."""
    workloads = list(filter(_is_workload, objects))
    if not workloads:
        kinds = some(sorted({repr(found.kind[:40]) for found in objects})) or "none"
        raise InputError(
            "no-pod",
            f"{file_name} holds no Pod or TrainJob (its kinds: {kinds})",
            "give a file with a Pod, a TrainJob or a claim, or use --gpus, --cpu and --memory",
        )
    if len(workloads) > 1:
        names = some(f"{found.kind} {found.name}" for found in workloads)
        raise InputError("several-pods", f"{file_name} holds several workloads: {names}", "keep only one in the file")
    (found,) = workloads
    if found.kind == TRAIN_JOB.name:
        kind, name, _ = runtime_reference(found)
        runtime = find_object(objects, kind.name, name, found.namespace) or find(kind, name, found.namespace)
        pod = trainer_pod(runtime) if runtime else Manifest({}, found.place)
        return read_trainjob(found, runtime), replace(pod, namespace=found.namespace)
    if found.kind in _HAVE_POD_TEMPLATE:
        template = found.read(WithSpec).spec.get("template")
        found = Manifest(template, f"spec.template of {found.place}", namespace=found.namespace)
    return read_pod(found), found


@dataclass(frozen=True)
class Question:
    """The arguments of `cluster fit`."""

    pod_file: str | None
    gpus: int | None
    cpu: str | None
    memory: str | None
    scheduler: Scheduler | None
    strategy: Strategy
    claim: str | None  # The name of a claim or template in the file.
    where: Sequence[str] | ClusterTarget  # The paths of saved files, or a cluster to connect to.

    @cached_property
    def source(self) -> ObjectSource:
        return open_source(self.where)

    def schedulers(self, named_by_pod: str | None) -> list[Scheduler]:
        """The scheduler that the flag or the pod names. If neither names one of ours, all are candidates."""
        named = [one for one in Scheduler if one.value == (self.scheduler or named_by_pod)]
        return named or list(Scheduler)


def _gpus_on_offer(inventory: Inventory, classes: DeviceCatalog) -> list[str]:
    """The GPUs that the nodes' device plugins offer, and after them the GPUs that a DeviceClass provides."""
    from_plugins = [name for name in _GPUS if any(node.allocatable.get(name) for node in inventory.nodes)]
    return from_plugins + [name for name in _GPUS if classes.class_providing(name)]


def _fit_flags(question: Question) -> FitReport:
    amounts = {}  # Bad flags fail before any connection is made.
    if question.cpu is not None:
        amounts["cpu"] = _flag_quantity("--cpu", question.cpu, "32 or 500m")
    if question.memory is not None:
        amounts["memory"] = _flag_quantity("--memory", question.memory, "256Gi")
    classes = question.source.classes()
    inventory = question.source.inventory(question.schedulers(None))
    resource = next(iter(_gpus_on_offer(inventory, classes)), DEFAULT_VENDOR.resource)
    gpus = {resource: question.gpus * ONE} if question.gpus else {}
    workload = single_container(gpus | amounts)
    if amounts and not workload.guaranteed:
        caveat = "without both --cpu and --memory the pod is Burstable: neither is aligned"
        workload = replace(workload, warnings=(caveat,))
    return _fit_pod(question, workload, [], inventory, classes)


def _fit_file(question: Question, path: str) -> FitReport:
    objects = read_objects(path)
    source = question.source
    in_the_file = read_catalog(objects)  # The pod's file may bring its own classes and allocated claims.
    about_a_pod = question.claim is None and any(map(_is_workload, objects))
    if not about_a_pod and (claim := chosen_claim(objects, question.claim, display_name(path))):
        catalog = source.catalog().with_classes_and_claims_of(in_the_file)
        inventory = source.inventory(question.schedulers(None))
        return fit_with_claims(Workload(()), [claim], inventory, catalog, question.strategy)

    workload, pod = read_workload(objects, display_name(path), source.find)
    claims = claims_of_pod(pod, objects, source.find)
    classes = source.classes().with_classes_and_claims_of(in_the_file)
    inventory = source.inventory(question.schedulers(workload.scheduler_name))
    return _fit_pod(question, workload, claims, inventory, classes)


def _fit_pod(
    question: Question, workload: Workload, claims: list[Claim], inventory: Inventory, classes: DeviceCatalog
) -> FitReport:
    """A cluster's slices and claims can be many, so they are read only if the pod may get devices from DRA."""
    notices = _unseen_gpus(workload, inventory, classes)
    if claims or any(map(classes.class_providing, workload.requests)):
        lacks_a_plugin = any(resources_from_dra(workload, node, classes) for node in inventory.nodes)
        if claims or lacks_a_plugin or not inventory.nodes:
            try:
                catalog = question.source.catalog().with_classes_and_claims_of(classes)
                return fit_with_claims(workload, claims, inventory, catalog, question.strategy)
            except NoSlicesError as error:
                notices.append(Notice(error.code, error.cause, error.remedy))
    question.source.require(inventory)
    fits = judge_and_score(workload, inventory.nodes, inventory.scheduler, question.strategy)
    return FitReport(inventory.scheduler, workload, fits, fit_warnings(workload, inventory) + notices)


def _unseen_gpus(workload: Workload, inventory: Inventory, classes: DeviceCatalog) -> list[Notice]:
    """If no node offers the pod's GPUs and the classes are not all known, DRA may provide the GPUs after all."""
    notices = []
    offered = _gpus_on_offer(inventory, classes)
    for resource in _GPUS:
        if resource in workload.requests and resource not in offered and not classes.has_all_classes:
            cause = f"no node offers {resource}, and no DeviceClass that provides it could be seen"
            remedy = f"if the GPUs come from DRA, give --from the output of {SAVE_COMMAND}"
            notices.append(Notice("nodes-caveat", cause, remedy))
    return notices


def answer(question: Question) -> FitReport:
    has_flags = any(flag is not None for flag in (question.gpus, question.cpu, question.memory))
    remedy = "give either a Pod, TrainJob or claim file, or --gpus, --cpu and --memory"
    if question.pod_file is None:
        if not has_flags or question.claim is not None:
            raise InputError("invalid-option", "there is no pod to fit", remedy)
        return _fit_flags(question)
    if has_flags:
        raise InputError("invalid-option", "the pod is given twice", remedy)
    if question.pod_file == "-" and not isinstance(question.where, ClusterTarget) and "-" in question.where:
        raise InputError("invalid-option", "the pod and the nodes both come from standard input", "save one to a file")
    return _fit_file(question, question.pod_file)
