"""The fields of a pod that decide where it fits."""

from typing import Any

from nemo_numa._cluster.model.constraints import Constraints
from nemo_numa._cluster.model.objects import Named, Part, Quantity, Text, at
from nemo_numa._files.validation import EMPTY, Many, Misplaced

_REQUEST_KEYS = ("limits", "requests")


def refuse_stray_requests(fields: dict[str, Any], proper_path: tuple[str, ...], remedy: str) -> None:
    """Refuse requests under a misspelt or misindented key, at any level of the path where they belong.

    Such requests would be ignored. The pod would then ask for nothing, and `fit` would say that it fits anywhere.
    """
    for depth, proper_key in enumerate(proper_path):
        for key, value in fields.items():
            if key == proper_key or not value:
                continue
            if key in (*_REQUEST_KEYS, "resource", "resources", "resourcesPerNode") or _holds_requests(value):
                path = ".".join([*proper_path[:depth], key])
                raise Misplaced(path, "is not a field that Kubernetes reads requests from", remedy)
        fields = fields.get(proper_key, EMPTY)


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
    claims: Many[Named] = ()

    @classmethod
    def prepare(cls, fields: dict[str, Any]) -> dict[str, Any]:
        for key in fields:
            if key not in cls.model_fields:
                raise Misplaced(key, "is not a field of resources", "put it under requests or limits")
        return fields


class ContainerSpec(Named):
    resources: Resources = EMPTY
    restart_policy: Text = ""

    @classmethod
    def prepare(cls, fields: dict[str, Any]) -> dict[str, Any]:
        refuse_stray_requests(fields, ("resources",), "put requests and limits under the container's resources")
        return fields


class PodTemplate(Constraints):
    containers: Many[ContainerSpec] | None = at("spec", "containers", default=None)
    init_containers: Many[ContainerSpec] = at("spec", "initContainers", default=())
    overhead: dict[str, Quantity] = at("spec", "overhead", default=EMPTY)
    scheduler_name: Text = at("spec", "schedulerName", default="")
    resources: Any = at("spec", "resources", default=None)
    resource_claims: Any = at("spec", "resourceClaims", default=None)
