"""A dry run of the TrainJob that a KubeflowExecutor would submit.

NeMo-Run submits without strict validation. So the API server silently drops any field that the installed version of
Kubeflow Trainer does not know.
"""

import copy
import json
import re
from dataclasses import dataclass, field
from typing import Any

from nemo_numa._cluster import overrides
from nemo_numa._cluster.api import DEFAULT_TIMEOUT, ApiError, ClusterApi
from nemo_numa._cluster.dra.claims import claim_references
from nemo_numa._cluster.executor import copy_of_kubeflow_executor, gpu_request_problems
from nemo_numa._cluster.model import trainjob
from nemo_numa._cluster.model.objects import Manifest, as_object
from nemo_numa._cluster.names import TRAIN_JOB, ApiKind, Object
from nemo_numa._cluster.schedulers import PROFILES
from nemo_numa._rank.errors import InputError, NumaError
from nemo_numa._submit.nemo_run_internals import kubernetes_client

_WORKDIR_VOLUME = "nemo-run-workdir"
_UNKNOWN_FIELD = re.compile(r'unknown field "([^"]+)"')
_KEEP_CLAIMS = (
    "put the claims, CPUs and memory in the runtime, and give the executor nprocs_per_node, "
    "but no gpus_per_node, CPU, memory or extra resources"
)


@dataclass(frozen=True)
class Preflight:
    """What would become of a job. `str()` gives it as text."""

    accepts: str | None  # The field in which this Trainer takes pod overrides.
    dropped: tuple[str, ...]  # The fields that would be silently dropped.
    unreplaceable: tuple[str, ...]  # The dropped fields that only the runtime can hold.
    problems: tuple[str, ...]  # Why the job would be refused, or would never start.
    spec_kwargs: dict[str, Any]  # The executor's spec_kwargs, with replacements for the dropped fields.
    _executor: Any = field(repr=False, compare=False)
    _loses_workdir: bool = field(default=False, repr=False)

    @property
    def ok(self) -> bool:
        """Whether the executor can be submitted as it is."""
        return not (self.dropped or self.problems)

    def __bool__(self) -> bool:
        return self.ok

    @property
    def runtime_patches(self) -> list[dict[str, Any]]:
        """The `runtimePatches` to submit on Trainer 2.2 and later. Empty on other versions."""
        if self.accepts != "runtimePatches":
            return []
        return list(self.spec_kwargs.get("runtimePatches", ()))

    @property
    def executor(self) -> Any:
        """A copy of the executor that loses nothing. Raises NumaError where there can be none."""
        if self.problems or self.unreplaceable:
            raise NumaError("preflight-failed", "; ".join(self._obstacles()), "correct that, and submit again")
        return self._executor

    def _obstacles(self) -> list[str]:
        obstacles = list(self.problems)
        if self.unreplaceable:
            fields = ", ".join(self.unreplaceable)
            obstacles.append(f"no field of a TrainJob replaces {fields}: correct it, or put it in the runtime")
        if any(path.endswith(".resourceClaims") for path in self.unreplaceable):
            obstacles.append(f"for claims, {_KEEP_CLAIMS}")
        return obstacles

    def __str__(self) -> str:
        if self.ok:
            return "The TrainJob is accepted, and none of its settings is dropped."
        lines = [f"Silently dropped: {path}" for path in self.dropped]
        if self._loses_workdir:
            lines.append("That includes the workdir volume, and with it the launch script and the NUMA preamble.")
        if self.accepts and len(self.dropped) > len(self.unreplaceable):
            replacement = json.dumps({self.accepts: self.spec_kwargs[self.accepts]})
            lines.append(f"Submit preflight(executor).executor, or add to spec_kwargs: {replacement}")
        for obstacle in self._obstacles():
            lines.append(f"Problem: {obstacle}")
        return "\n".join(lines)


def _job_as_submitted(executor: Any) -> Object:
    """The TrainJob that NeMo-Run would send.

    The executor adds the workdir volume only after it has copied the files, so this function adds that volume itself.
    """
    executor = copy.copy(executor)
    claims = [volume.get("persistentVolumeClaim", {}).get("claimName") for volume in executor.volumes]
    if executor.workdir_pvc and executor.workdir_pvc not in claims:
        claim = {"claimName": executor.workdir_pvc}
        executor.volumes = [*executor.volumes, {"name": _WORKDIR_VOLUME, "persistentVolumeClaim": claim}]
        if all(mount.get("mountPath") != executor.workdir_pvc_path for mount in executor.volume_mounts):
            mount = {"name": _WORKDIR_VOLUME, "mountPath": executor.workdir_pvc_path}
            executor.volume_mounts = [*executor.volume_mounts, mount]
    body = executor.get_job_body("nemo-numa-preflight", ["true"])
    job: Object = kubernetes_client(executor).sanitize_for_serialization(body)  # It may hold a V1Toleration, say.
    return job


def _dry_run(cluster: ClusterApi, job: Object, validation: str) -> str:
    """The server's objection to the job, or an empty text. `validation` is "Strict" or "Ignore"."""
    try:
        cluster.create(job, dryRun="All", fieldValidation=validation)
    except ApiError as error:
        from_webhook = "admission webhook" in error.message
        if error.status not in (400, 404, 422) and not from_webhook:
            raise
        return error.message
    return ""


def _unknown_fields(cluster: ClusterApi, job: Object) -> list[str]:
    """Their paths, such as spec.podTemplateOverrides[0].spec.schedulerName."""
    return _UNKNOWN_FIELD.findall(_dry_run(cluster, job, "Strict"))


def _bare_job(job: Object, spec: Object) -> Object:
    """The job with only its runtime and `spec`, so that the server's objections are about `spec`."""
    return {**job, "spec": {"runtimeRef": job["spec"]["runtimeRef"], **spec}}


def _accepted_form(cluster: ClusterApi, job: Object) -> str | None:
    """The field in which this Trainer takes pod settings, found by offering all three fields."""
    refused = _unknown_fields(cluster, _bare_job(job, {form: [] for form in overrides.VERSION_BY_FORM}))
    for form in overrides.VERSION_BY_FORM:
        if f"spec.{form}" not in refused:
            return form
    return None


def _losses(cluster: ClusterApi, job: Object, form: str | None) -> tuple[list[str], dict[str, Object]]:
    """The fields that the server would drop, and for each a pod template that `form` can carry in its place.

    A Trainer that doesn't know `podTemplateOverrides` drops that whole field. Each setting in the field is then listed
    separately, and tried separately in the accepted form.
    """
    unknown = _unknown_fields(cluster, job)
    if form is None or form == overrides.SENT_FORM:
        return unknown, {}
    settings = dict(overrides.requested_settings(job))
    dropped = [path for path in unknown if path != f"spec.{overrides.SENT_FORM}" and path not in settings]
    carried_already = [template.value for template in trainjob.pod_overrides(as_object(job, "the TrainJob"), form)]
    replacements = {}
    for path, template in settings.items():
        if overrides.contains(carried_already, [template]):
            continue
        dropped.append(path)
        trial = _bare_job(job, {form: [overrides.as_entry(form, template)]})
        if not _unknown_fields(cluster, trial):
            replacements[path] = template
    return dropped, replacements


def _get_if_allowed(cluster: ClusterApi, kind: ApiKind, name: str, namespace: str) -> Object | None:
    """The object, or None if it doesn't exist, or {} if the user may not read it, as is common for job submitters."""
    try:
        return cluster.get(kind, name, namespace)
    except ApiError as error:
        if error.status == 403:
            return {}
        raise


def _claim_problems(cluster: ClusterApi, job: Manifest, runtime: Manifest | None) -> list[str]:
    """Claims that Trainer would drop, and claims or templates that the runtime names but that don't exist."""
    problems = []
    if dropped := trainjob.dropped_claims(job, runtime):
        cause = f"Trainer drops the container's claims ({', '.join(dropped)}) from a job that has resourcesPerNode"
        problems.append(f"{cause}: {_KEEP_CLAIMS}")
    for kind, name in claim_references(trainjob.trainer_pod(runtime)) if runtime else ():
        if _get_if_allowed(cluster, kind, name, job.namespace) is None and cluster.serves(kind):
            problems.append(f"the runtime names the {kind.name} {name}, which is not in the namespace {job.namespace}")
    return problems


def _runtime_problems(cluster: ClusterApi, job: Manifest) -> list[str]:
    """Check that the job's runtime exists, and that a cloned runtime really names its scheduler."""
    kind, name, namespace = trainjob.runtime_reference(job)
    runtime = _get_if_allowed(cluster, kind, name, namespace)
    problems = _claim_problems(cluster, job, as_object(runtime, name) if runtime else None)
    if runtime == {}:  # We may not read the runtime. Trainer's webhook checks in the dry run that it exists.
        return problems
    for scheduler, profile in PROFILES.items():
        if not name.endswith(profile.runtime_suffix):
            continue
        if trainjob.runtime_template(as_object(runtime, name)).scheduler_name != scheduler.value:
            source = name.removesuffix(profile.runtime_suffix)
            if namespace:
                source = f"{namespace}/{source}"
            state = f"does not set schedulerName: {scheduler.value}" if runtime else "does not exist"
            return [f"the {kind.name} {name} {state}: run {scheduler.install_command} --runtime {source}", *problems]
    return problems if runtime else [f"the {kind.name} {name} does not exist", *problems]


def _examine(cluster: ClusterApi, executor: Any) -> Preflight:
    """Run the dry runs. `executor` is changed, so that it carries the replacements."""
    job = _job_as_submitted(executor)
    form = _accepted_form(cluster, job)
    dropped, replacements = _losses(cluster, job, form)
    if form and replacements:
        entries = overrides.with_templates(form, job["spec"].get(form) or [], replacements.values())
        executor.spec_kwargs = {**executor.spec_kwargs, form: entries}

    objection = _dry_run(cluster, _job_as_submitted(executor), "Ignore")
    problems = _runtime_problems(cluster, as_object(job, "the TrainJob")) + gpu_request_problems(cluster, job)
    if objection:
        problems.append(" ".join(objection.split()))
    return Preflight(
        accepts=form,
        dropped=tuple(dropped),
        unreplaceable=tuple(path for path in dropped if path not in replacements),
        problems=tuple(problems),
        spec_kwargs=copy.deepcopy(executor.spec_kwargs),
        _executor=executor,
        _loses_workdir=bool(executor.workdir_pvc) and any(path.endswith(".volumes") for path in dropped),
    )


def preflight(executor: object, *, timeout: float = DEFAULT_TIMEOUT) -> Preflight:
    """Ask the API server, in strict dry runs, what it would do with this KubeflowExecutor's TrainJob.

    Nothing is created, and the executor is not changed. `timeout` limits each request, in seconds.

    Example:
        result = nemo_numa.preflight(executor)
        print(result)  # What would be dropped or refused, and why.
        executor = result.executor  # A copy that loses nothing; raises NumaError if there can be none.
    """
    corrected = copy_of_kubeflow_executor(executor, "preflight")
    cluster = ClusterApi(copy.deepcopy(kubernetes_client(corrected).configuration), "of the executor", timeout)
    if not corrected.namespace:
        raise InputError("invalid-option", "the executor has no namespace", "set the executor's namespace")
    cluster.require(TRAIN_JOB)
    return _examine(cluster, corrected)
