"""Working out the pod that Kubeflow Trainer makes from a TrainJob and the job's training runtime.

The runtime holds a pod template. The job adds its requests and its pod overrides to that template.
"""

from dataclasses import replace
from typing import Any

from pydantic import AliasPath, Field
from pydantic.alias_generators import to_snake

from nemo_numa._cluster.model.objects import Manifest, Named, Number, Part, Text, WithSpec
from nemo_numa._cluster.model.pod_spec import (
    ContainerSpec,
    PodMetadata,
    PodSpec,
    PodTemplate,
    Resources,
    SchedulingFields,
    refuse_stray_requests,
)
from nemo_numa._cluster.model.workload import Workload, workload_of
from nemo_numa._cluster.names import CLUSTER_RUNTIME, NAMESPACED_RUNTIME, TRAINER_JOB, ApiKind
from nemo_numa._files.validation import EMPTY, Many

_OVERRIDE_FORMS = ("podSpecOverrides", "podTemplateOverrides", "runtimePatches")  # Trainer 2.0, 2.1 and 2.2.
_WHERE_REQUESTS_GO = "put requests and limits under spec.trainer.resourcesPerNode"


class _ReplicatedJob(Named):
    template: WithSpec = EMPTY  # A batch Job.


class _JobSetSpec(Part):
    replicated_jobs: Many[_ReplicatedJob] = ()


class _JobSet(Part):
    spec: _JobSetSpec = EMPTY


class _RuntimeSpec(Part):
    template: _JobSet = EMPTY

    @property
    def trainer_pod(self) -> Any:
        for job in self.template.spec.replicated_jobs:
            if job.name == TRAINER_JOB:
                return job.template.spec.get("template")
        return None


class _Runtime(Part):
    spec: _RuntimeSpec = EMPTY


class _OverrideEntry(Part):
    target_jobs: Many[Named] = ()
    training_runtime_spec: _RuntimeSpec = EMPTY


class _Overrides(Part):
    pod_spec_overrides: Many[_OverrideEntry] = ()
    pod_template_overrides: Many[_OverrideEntry] = ()
    runtime_patches: Many[_OverrideEntry] = ()


class _RuntimeReference(Named):
    kind: Text = ""


class _Wiring(Part):
    """A TrainJob's runtime and overrides. `preflight` reads only these, and leaves the rest to the API server."""

    namespace: Text = Field("", validation_alias=AliasPath("metadata", "namespace"))
    runtime: _RuntimeReference = Field(EMPTY, validation_alias=AliasPath("spec", "runtimeRef"))
    spec: _Overrides = EMPTY


class _Trainer(Part):
    num_nodes: Number = 1
    resources_per_node: Resources = EMPTY

    @classmethod
    def prepare(cls, fields: dict[str, Any]) -> dict[str, Any]:
        refuse_stray_requests(fields, ("resourcesPerNode",), _WHERE_REQUESTS_GO)
        return fields


class _JobSpec(Part):
    trainer: _Trainer = EMPTY

    @classmethod
    def prepare(cls, fields: dict[str, Any]) -> dict[str, Any]:
        refuse_stray_requests(fields, ("trainer",), _WHERE_REQUESTS_GO)
        return fields


class _TrainJob(Part):
    spec: _JobSpec = EMPTY

    @classmethod
    def prepare(cls, fields: dict[str, Any]) -> dict[str, Any]:
        refuse_stray_requests(fields, ("spec",), _WHERE_REQUESTS_GO)
        return fields


class _Claims(Part):
    claims: Many[Named] = ()


class _ContainerClaims(Named):
    resources: _Claims = EMPTY


class _PodClaims(Part):
    containers: Many[_ContainerClaims] = Field((), validation_alias=AliasPath("spec", "containers"))


class _JobClaims(Part):
    resources: _Claims | None = Field(None, validation_alias=AliasPath("spec", "trainer", "resourcesPerNode"))


class _Override(Part):
    metadata: PodMetadata = EMPTY
    spec: SchedulingFields = EMPTY


def runtime_reference(job: Manifest) -> tuple[ApiKind, str, str]:
    """The type, name and namespace of the job's runtime."""
    wiring = job.read(_Wiring)
    if wiring.runtime.kind == NAMESPACED_RUNTIME.name:
        return NAMESPACED_RUNTIME, wiring.runtime.name, wiring.namespace or "default"
    return CLUSTER_RUNTIME, wiring.runtime.name, ""


def trainer_pod(runtime: Manifest) -> Manifest:
    """The runtime's template for the ranks' pod."""
    return Manifest(runtime.read(_Runtime).spec.trainer_pod, f"the trainer's pod of {runtime.place}")


def _trainer_template(runtime: Manifest) -> PodTemplate:
    return trainer_pod(runtime).read(PodTemplate)


def dropped_claims(job: Manifest, runtime: Manifest | None) -> list[str]:
    """The names of the claims that the ranks' container would lose.

    If the job has resourcesPerNode, Trainer rebuilds the container's resources, and copies only requests and limits.
    """
    asked = job.read(_JobClaims).resources
    if asked is None:
        return []
    claims = list(asked.claims)
    for container in trainer_pod(runtime).read(_PodClaims).containers if runtime else ():
        if container.name == TRAINER_JOB:
            claims += container.resources.claims
    return sorted({claim.name for claim in claims})


def runtime_scheduler(runtime: Manifest) -> str:
    """The schedulerName of the ranks' pod."""
    return _trainer_template(runtime).spec.scheduler_name


def pod_overrides(job: Manifest, form: str) -> list[Manifest]:
    """The pod templates that the job lays over the ranks' pod, through one of Trainer's three fields for that."""
    templates = []
    for index, entry in enumerate(getattr(job.read(_Wiring).spec, to_snake(form))):
        place = f"spec.{form}[{index}] of {job.place}"
        if form == "runtimePatches":
            templates.append(Manifest(entry.training_runtime_spec.trainer_pod, place))
        elif any(target.name == TRAINER_JOB for target in entry.target_jobs):
            raw = job.value["spec"][form][index]
            templates.append(Manifest({"spec": raw} if form == "podSpecOverrides" else raw, place))
    return templates


def _with_resources(spec: PodSpec, asked: Resources) -> PodSpec:
    """The runtime's pod, with the job's requests and limits laid over those of the trainer's container."""
    others = list(spec.containers or ())
    base = Resources()
    for container in others:
        if container.name == TRAINER_JOB:
            base = container.resources
            others.remove(container)
            break
    merged = base.model_copy(update={"requests": base.requests | asked.requests, "limits": base.limits | asked.limits})
    trainer = ContainerSpec(name=TRAINER_JOB).model_copy(update={"resources": merged})
    return spec.model_copy(update={"containers": (trainer, *others)})


def _with_override(spec: PodSpec, override: SchedulingFields) -> PodSpec:
    """Node selectors add up. An affinity or a list of tolerations replaces the earlier one."""
    changes: dict[str, object] = {"node_selector": spec.node_selector | override.node_selector}
    if override.affinity:
        changes["affinity"] = override.affinity
    if override.tolerations:
        changes["tolerations"] = override.tolerations
    return spec.model_copy(update=changes)


def read_trainjob(job: Manifest, runtime: Manifest | None) -> Workload:
    """One of the job's pods. `runtime` is None if the runtime was not found."""
    trainer = job.read(_TrainJob).spec.trainer
    template = _trainer_template(runtime) if runtime else PodTemplate()
    spec = _with_resources(template.spec, trainer.resources_per_node)
    volcano_policy = template.metadata.annotations.volcano_policy
    for form in _OVERRIDE_FORMS:
        for entry in pod_overrides(job, form):
            override = entry.read(_Override)
            spec = _with_override(spec, override.spec)
            if override.metadata.annotations.volcano_policy is not None:
                volcano_policy = override.metadata.annotations.volcano_policy
    workload = workload_of(spec, volcano_policy, f"the pod of {job.place}")

    warnings = list(workload.warnings)
    if trainer.num_nodes > 1:
        warnings.append(f"the job has {trainer.num_nodes} pods, and the verdicts are for one")
    if dropped := dropped_claims(job, runtime):
        warnings.append(f"Trainer drops the container's claims ({', '.join(dropped)}), as the job has resourcesPerNode")
    if not runtime:
        _, name, _ = runtime_reference(job)
        warnings.append(f"the runtime {name!r} was not found, so its containers and tolerations are not known")
        constraints = replace(workload.constraints, tolerations=None)
        workload = replace(workload, scheduler_name=None, constraints=constraints)
    return replace(workload, warnings=tuple(warnings))
