"""Cloning a training runtime so that its pods go to our scheduler. A TrainJob has no field that names a scheduler."""

from nemo_numa._cluster.api import ClusterApi
from nemo_numa._cluster.names import CLUSTER_RUNTIME, NAMESPACED_RUNTIME, TRAINER_JOB, Object, Policy, Scheduler
from nemo_numa._cluster.schedulers import PROFILES
from nemo_numa._notices import some
from nemo_numa._rank.errors import InputError


def clone_name(name: str, scheduler: Scheduler) -> str:
    """The clone's name, such as torch-distributed-numa-scheduler. A clone of a clone gets no second suffix."""
    for profile in PROFILES.values():
        name = name.removesuffix(profile.runtime_suffix)
    return name + PROFILES[scheduler].runtime_suffix


def _send_pods_to(scheduler: Scheduler, policy: Policy, runtime: Object) -> None:
    jobs = runtime.get("spec", {}).get("template", {}).get("spec", {}).get("replicatedJobs", [])
    if not any(job.get("name") == TRAINER_JOB for job in jobs):
        cause = f"the runtime {runtime['metadata']['name']} has no replicated job named {TRAINER_JOB}"
        raise InputError("unusable-runtime", cause, "name a runtime that KubeflowExecutor can use")
    annotations = PROFILES[scheduler].pod_annotations(policy)
    for job in jobs:
        pod = job.setdefault("template", {}).setdefault("spec", {}).setdefault("template", {})
        pod.setdefault("spec", {})["schedulerName"] = scheduler.value
        if annotations and job["name"] == TRAINER_JOB:
            pod.setdefault("metadata", {}).setdefault("annotations", {}).update(annotations)


def clone_runtime(cluster: ClusterApi, reference: str, scheduler: Scheduler, policy: Policy) -> Object:
    """`reference` is NAME for a ClusterTrainingRuntime, or NAMESPACE/NAME for a TrainingRuntime."""
    namespace, _, name = reference.rpartition("/")
    kind = NAMESPACED_RUNTIME if namespace else CLUSTER_RUNTIME
    runtimes = {found["metadata"]["name"]: found for found in cluster.list(kind, namespace)}
    if name not in runtimes:
        remedy = f"choose one of {some(sorted(runtimes), 10)}" if runtimes else "install Trainer's runtimes first"
        raise InputError("no-runtime", f"there is no {kind.name} {reference}", remedy)
    runtime = runtimes[name]
    _send_pods_to(scheduler, policy, runtime)
    labels = {}
    for key, value in runtime["metadata"].get("labels", {}).items():
        if key.startswith("trainer.kubeflow.org/"):  # Other labels would make Helm or Argo CD claim the clone.
            labels[key] = value
    return kind.new(clone_name(name, scheduler), namespace, labels=labels | scheduler.labels, spec=runtime["spec"])
