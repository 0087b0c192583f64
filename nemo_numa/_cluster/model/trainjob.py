"""The pod that Kubeflow Trainer makes from a TrainJob and its runtime."""

from __future__ import annotations

from dataclasses import replace

from nemo_numa._cluster.model.constraints import Toleration
from nemo_numa._cluster.model.fields import Field
from nemo_numa._cluster.model.workload import Workload, read_pod
from nemo_numa._cluster.names import CLUSTER_RUNTIME, NAMESPACED_RUNTIME, TRAINER_JOB, Kind, Object


def runtime_reference(job: Field) -> tuple[Kind, str, str]:
    """The type, name and namespace of the job's runtime."""
    reference = job["spec"]["runtimeRef"]
    if reference["kind"].text() == NAMESPACED_RUNTIME.name:
        return NAMESPACED_RUNTIME, reference["name"].text(), job["metadata"]["namespace"].text() or "default"
    return CLUSTER_RUNTIME, reference["name"].text(), ""


def trainer_template(runtime_spec: Field) -> Field:
    """The ranks' pod template, in a runtime's spec or in a patch of one."""
    return runtime_spec["template"]["spec"]["replicatedJobs"].named(TRAINER_JOB)["template"]["spec"]["template"]


def pod_overrides(job: Field, form: str) -> list[Field]:
    """The pod templates that the job lays over the ranks' pod, through one of Trainer's three fields for that."""
    entries = job["spec"][form].elements()
    if form == "runtimePatches":
        return [trainer_template(patch["trainingRuntimeSpec"]) for patch in entries]
    entries = [entry for entry in entries if entry["targetJobs"].named(TRAINER_JOB)]
    return [Field({"spec": entry.value}, entry.path) for entry in entries] if form == "podSpecOverrides" else entries


def _containers(job: Field, template: Field) -> list[Object]:
    """The runtime's containers, with the job's resources merged into the trainer's."""
    asked = job["spec"]["trainer"]["resourcesPerNode"]
    trainer = template["spec"]["containers"].named(TRAINER_JOB)
    resources = {**trainer["resources"].mapping(), **asked.mapping()}
    for part in ("requests", "limits"):
        resources[part] = {**trainer["resources"][part].mapping(), **asked[part].mapping()}
    others = [other.value for other in template["spec"]["containers"].elements() if other.value is not trainer.value]
    asked["requests"].amounts()  # Fails here, where the error can name the field as the user wrote it.
    asked["limits"].amounts()
    return [{"name": TRAINER_JOB, "resources": resources}, *others]


def read_trainjob(job: Field, runtime: Field | None) -> Workload:
    template = trainer_template(runtime["spec"]) if runtime else Field(None, job.path)
    spec = {**template["spec"].mapping(), "containers": _containers(job, template)}
    annotations = template["metadata"]["annotations"].texts()
    selector = template["spec"]["nodeSelector"].texts()
    for form in ("podSpecOverrides", "podTemplateOverrides", "runtimePatches"):
        for override in pod_overrides(job, form):
            annotations |= override["metadata"]["annotations"].texts()
            selector |= override["spec"]["nodeSelector"].texts()
            spec |= {key: override["spec"][key].value for key in ("affinity", "tolerations") if override["spec"][key]}
    pod = {"metadata": {"annotations": annotations}, "spec": {**spec, "nodeSelector": selector}}
    workload = read_pod(Field(pod, f"the pod of {job.path.removesuffix(':')}"))

    warnings = list(workload.warnings)
    if (pods := job["spec"]["trainer"]["numNodes"].number(1)) > 1:
        warnings.append(f"the job has {pods} pods, and the verdicts are for one")
    if not runtime:
        name = runtime_reference(job)[1]
        warnings.append(f"the runtime {name!r} was not found, so its containers and tolerations are not known")
        constraints = replace(workload.constraints, tolerations=(Toleration(),))
        workload = replace(workload, scheduler_name=None, constraints=constraints)
    return replace(workload, warnings=tuple(warnings))
