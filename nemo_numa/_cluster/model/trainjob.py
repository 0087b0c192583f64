"""Working out the pod that Kubeflow Trainer makes from a TrainJob and the job's training runtime.

The runtime holds a pod template. The job adds its requests and its pod overrides to that template.
"""

from dataclasses import replace
from typing import Any

from pydantic.alias_generators import to_snake

from nemo_numa._cluster.model.constraints import Constraints, Toleration
from nemo_numa._cluster.model.objects import Manifest, Named, Number, Part, Text, at
from nemo_numa._cluster.model.pod_spec import ContainerSpec, PodTemplate, Resources, refuse_stray_requests
from nemo_numa._cluster.model.workload import Workload, workload_of
from nemo_numa._cluster.names import CLUSTER_RUNTIME, NAMESPACED_RUNTIME, TRAINER_JOB, ApiKind
from nemo_numa._files.validation import EMPTY, Many

_OVERRIDE_FORMS = ("podSpecOverrides", "podTemplateOverrides", "runtimePatches")  # Trainer 2.0, 2.1 and 2.2.
_RESOURCES = ("spec", "trainer", "resourcesPerNode")


class _ReplicatedJob(Named):
    pod: Any = at("template", "spec", "template", default=None)


class _Runtime(Part):
    jobs: Many[_ReplicatedJob] = at("spec", "template", "spec", "replicatedJobs", default=())


class _OverrideEntry(Part):
    target_jobs: Many[Named] = ()
    patched_jobs: Many[_ReplicatedJob] = at("trainingRuntimeSpec", "template", "spec", "replicatedJobs", default=())


class _Wiring(Part):
    """A TrainJob's runtime, overrides and claims. `preflight` reads only these, and the API server checks the rest."""

    runtime_name: Text = at("spec", "runtimeRef", "name", default="")
    runtime_kind: Text = at("spec", "runtimeRef", "kind", default="")
    pod_spec_overrides: Many[_OverrideEntry] = at("spec", "podSpecOverrides", default=())
    pod_template_overrides: Many[_OverrideEntry] = at("spec", "podTemplateOverrides", default=())
    runtime_patches: Many[_OverrideEntry] = at("spec", "runtimePatches", default=())
    resources: Any = at(*_RESOURCES, default=None)
    claims: Many[Named] = at(*_RESOURCES, "claims", default=())


class _TrainJob(Part):
    num_nodes: Number = at("spec", "trainer", "numNodes", default=1)
    resources: Resources = at(*_RESOURCES, default=EMPTY)

    @classmethod
    def prepare(cls, fields: dict[str, Any]) -> dict[str, Any]:
        refuse_stray_requests(fields, _RESOURCES, "put requests and limits under spec.trainer.resourcesPerNode")
        return fields


def runtime_reference(job: Manifest) -> tuple[ApiKind, str, str]:
    """The type, name and namespace of the job's runtime."""
    wiring = job.read(_Wiring)
    if wiring.runtime_kind == NAMESPACED_RUNTIME.name:
        return NAMESPACED_RUNTIME, wiring.runtime_name, job.namespace or "default"
    return CLUSTER_RUNTIME, wiring.runtime_name, ""


def _ranks_pod(jobs: tuple[_ReplicatedJob, ...]) -> Any:
    return next((job.pod for job in jobs if job.name == TRAINER_JOB), None)


def trainer_pod(runtime: Manifest) -> Manifest:
    """The runtime's template for the ranks' pod."""
    return Manifest(_ranks_pod(runtime.read(_Runtime).jobs), f"the trainer's pod of {runtime.place}")


def runtime_template(runtime: Manifest | None) -> PodTemplate:
    """What `trainer_pod` says about where the pod fits. It is empty if the runtime was not found."""
    return trainer_pod(runtime).read(PodTemplate) if runtime else PodTemplate()


def dropped_claims(job: Manifest, runtime: Manifest | None) -> list[str]:
    """The names of the claims that the ranks' container would lose.

    If the job has resourcesPerNode, Trainer rebuilds the container's resources, and copies only requests and limits.
    """
    wiring = job.read(_Wiring)
    if wiring.resources is None:
        return []
    claims = list(wiring.claims)
    for container in runtime_template(runtime).containers or ():
        if container.name == TRAINER_JOB:
            claims += container.resources.claims
    return sorted({claim.name for claim in claims})


def pod_overrides(job: Manifest, form: str) -> list[Manifest]:
    """The pod templates that the job lays over the ranks' pod, through one of Trainer's three fields for that."""
    templates = []
    for index, entry in enumerate(getattr(job.read(_Wiring), to_snake(form))):
        place = f"spec.{form}[{index}] of {job.place}"
        if form == "runtimePatches":
            templates.append(Manifest(_ranks_pod(entry.patched_jobs), place))
        elif any(target.name == TRAINER_JOB for target in entry.target_jobs):
            raw = job.value["spec"][form][index]
            templates.append(Manifest({"spec": raw} if form == "podSpecOverrides" else raw, place))
    return templates


def _with_resources(pod: PodTemplate, asked: Resources) -> PodTemplate:
    """The runtime's pod, with the job's requests and limits laid over those of the trainer's container."""
    others = list(pod.containers or ())
    base = Resources()
    for container in others:
        if container.name == TRAINER_JOB:
            base = container.resources
            others.remove(container)
            break
    merged = base.model_copy(update={"requests": base.requests | asked.requests, "limits": base.limits | asked.limits})
    trainer = ContainerSpec(name=TRAINER_JOB).model_copy(update={"resources": merged})
    return pod.model_copy(update={"containers": (trainer, *others)})


def _with_override(pod: PodTemplate, override: Constraints) -> PodTemplate:
    """Node selectors add up. Any other field that the override sets replaces the earlier one."""
    changes = {name: value for name, value in override if value not in (None, ())}
    return pod.model_copy(update=changes | {"node_selector": pod.node_selector | override.node_selector})


def read_trainjob(job: Manifest, runtime: Manifest | None) -> Workload:
    """One of the job's pods. `runtime` is None if the runtime was not found."""
    trainer = job.read(_TrainJob)
    pod = _with_resources(runtime_template(runtime), trainer.resources)
    for form in _OVERRIDE_FORMS:
        for override in pod_overrides(job, form):
            pod = _with_override(pod, override.read(Constraints))
    if not runtime:  # Its tolerations aren't known, so the pod is taken to tolerate every taint.
        pod = pod.model_copy(update={"tolerations": (Toleration(operator="Exists"),)})
    workload = workload_of(pod, f"the pod of {job.place}")

    warnings = list(workload.warnings)
    if trainer.num_nodes > 1:
        warnings.append(f"the job has {trainer.num_nodes} pods, and the verdicts are for one")
    if dropped := dropped_claims(job, runtime):
        warnings.append(f"Trainer drops the container's claims ({', '.join(dropped)}), as the job has resourcesPerNode")
    if not runtime:
        _, name, _ = runtime_reference(job)
        warnings.append(f"the runtime {name!r} was not found, so its containers and tolerations are not known")
        workload = replace(workload, scheduler_name=None)
    return replace(workload, warnings=tuple(warnings))
