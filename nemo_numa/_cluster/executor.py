"""Sending a KubeflowExecutor's pods to a NUMA-aware scheduler, and checking the executor's request for GPUs."""

import warnings
from typing import Any, TypeVar, cast

from nemo_numa._cluster.api import ApiError, ClusterApi
from nemo_numa._cluster.gpus import AMD, NVIDIA
from nemo_numa._cluster.model.nodes import gpu_vendor, read_nodes
from nemo_numa._cluster.model.objects import as_object
from nemo_numa._cluster.model.trainjob import read_trainjob
from nemo_numa._cluster.names import NODE, Object, Scheduler
from nemo_numa._cluster.schedulers import PROFILES
from nemo_numa._cluster.setup.runtime import clone_name
from nemo_numa._extras import import_extra
from nemo_numa._rank.errors import InputError

_Executor = TypeVar("_Executor")
_ASK_FOR_AMD = (
    f"gpus_per_node always requests {NVIDIA.resource}; for AMD GPUs, leave gpus_per_node out, "
    f'and set nprocs_per_node=N and extra_resource_limits={{"{AMD.resource}": "N"}}'
)


def copy_of_kubeflow_executor(executor: object, caller: str) -> Any:
    """A copy that is safe to change. `caller` names the public function, for the error about another executor."""
    kubeflow = import_extra("nemo_run.core.execution.kubeflow", "nemo-run")
    if not isinstance(executor, kubeflow.KubeflowExecutor):
        cause = f"{caller} got a {type(executor).__name__}, which does not submit to Kubernetes"
        raise InputError("not-kubeflow", cause, "call it only for a KubeflowExecutor")
    return executor.clone()


def gpu_request_problems(cluster: ClusterApi, job: Object) -> list[str]:
    """The reasons why no node could ever have the GPUs that a TrainJob requests. A doubt only gives a warning."""
    resources = job["spec"].get("trainer", {}).get("resourcesPerNode") or {}
    requests = {name for name, amount in (resources.get("limits") or {}).items() if str(amount) != "0"}
    if NVIDIA.resource not in requests:
        return []
    if AMD.resource in requests:
        return [f"the pod requests both vendors' GPUs: {_ASK_FOR_AMD}"]
    try:
        nodes = read_nodes(cluster.list(NODE))
    except ApiError:  # Users who submit jobs are often not allowed to list nodes.
        return []
    if gpu_vendor(nodes) is AMD:  # This is only a warning, because an autoscaler may yet add NVIDIA nodes.
        warnings.warn(f"the nodes offer only {AMD.resource}: {_ASK_FOR_AMD}", stacklevel=4)
    return []


def use_numa_scheduler(executor: _Executor, scheduler: str = "numa-scheduler") -> _Executor:
    """A copy of a KubeflowExecutor whose pods go to `numa-scheduler` or `volcano`.

    The copy names the runtime that `nemo-numa cluster install --runtime NAME` cloned from the executor's own.
    Neither the executor nor the cluster is changed; `preflight` tells whether that runtime exists.

    Example:
        executor = run.KubeflowExecutor(image="example.com/train:1", gpus_per_node=4, runtime_ref="torch-distributed")
        executor = nemo_numa.use_numa_scheduler(executor)
        print(executor.runtime_ref)  # torch-distributed-numa-scheduler
    """
    if scheduler not in list(Scheduler):
        known = " or ".join(repr(one.value) for one in Scheduler)
        raise InputError("invalid-option", f"scheduler={scheduler!r} is not known", f"use {known}")
    chosen = Scheduler(scheduler)
    copy = copy_of_kubeflow_executor(executor, "use_numa_scheduler")
    copy.runtime_ref = clone_name(copy.runtime_ref, chosen)
    if reference := copy.spec_kwargs.get("runtimeRef"):  # A runtimeRef here overrides the executor's runtime_ref.
        renamed = {**reference, "name": clone_name(reference.get("name", ""), chosen)}
        copy.spec_kwargs = {**copy.spec_kwargs, "runtimeRef": renamed}
    job = as_object(copy.get_job_body("job", []), "the executor's TrainJob")
    profile = PROFILES[chosen]
    if profile.aligns_only_guaranteed and not read_trainjob(job, None).guaranteed:
        remedy = "set cpu_limits and memory_limits, and no smaller requests"
        warnings.warn(f"{profile.title} aligns only Guaranteed pods: {remedy}", stacklevel=2)
    return cast(_Executor, copy)
