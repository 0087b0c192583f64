"""The fields of a pod that decide where it fits."""

from typing import Any

from pydantic import Field

from nemo_numa._cluster.model.constraints import Affinity, Toleration
from nemo_numa._cluster.model.objects import Part, Quantity, Text
from nemo_numa._cluster.names import VOLCANO_POLICY_ANNOTATION
from nemo_numa._files.validation import EMPTY, Many, Misplaced

_REQUEST_KEYS = ("limits", "requests")


def refuse_stray_requests(fields: dict[str, Any], proper_keys: tuple[str, ...], remedy: str) -> None:
    """Refuse requests under a misspelt or misindented key.

    Such requests would be ignored. The pod would then ask for nothing, and `fit` would say that it fits anywhere.
    """
    for key, value in fields.items():
        if key in proper_keys or not value:
            continue
        if key in (*_REQUEST_KEYS, "resource", "resources", "resourcesPerNode") or _holds_requests(value):
            raise Misplaced(key, "is not a field that Kubernetes reads requests from", remedy)


def _holds_requests(value: object) -> bool:
    """Whether a `requests` or `limits` mapping lies anywhere within `value`."""
    pending = [value]
    while pending:
        mapping = pending.pop()
        if isinstance(mapping, dict):
            if any(isinstance(mapping.get(key), dict) for key in _REQUEST_KEYS):
                return True
            pending += mapping.values()
    return False


class Resources(Part):
    requests: dict[str, Quantity] = EMPTY
    limits: dict[str, Quantity] = EMPTY

    @classmethod
    def prepare(cls, fields: dict[str, Any]) -> dict[str, Any]:
        for key in fields:
            if key not in (*_REQUEST_KEYS, "claims"):
                raise Misplaced(key, "is not a field of resources", "put it under requests or limits")
        return fields


class ContainerSpec(Part):
    name: Text = ""
    resources: Resources = EMPTY
    restart_policy: Text = ""

    @classmethod
    def prepare(cls, fields: dict[str, Any]) -> dict[str, Any]:
        refuse_stray_requests(fields, ("resources",), "put requests and limits under the container's resources")
        return fields


class SchedulingFields(Part):
    """The part of a pod's spec that a TrainJob can override."""

    node_selector: dict[str, Text] = EMPTY
    affinity: Affinity | None = None
    tolerations: Many[Toleration] = ()

    @classmethod
    def prepare(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if not fields.get("affinity"):  # An empty affinity overrides nothing.
            fields.pop("affinity", None)
        return fields


class PodSpec(SchedulingFields):
    containers: Many[ContainerSpec] | None = None
    init_containers: Many[ContainerSpec] = ()
    overhead: dict[str, Quantity] = EMPTY
    scheduler_name: Text = ""
    resources: Any = None
    resource_claims: Any = None


class _Annotations(Part):
    volcano_policy: Text | None = Field(None, validation_alias=VOLCANO_POLICY_ANNOTATION)


class PodMetadata(Part):
    annotations: _Annotations = EMPTY


class PodTemplate(Part):
    metadata: PodMetadata = EMPTY
    spec: PodSpec = EMPTY
