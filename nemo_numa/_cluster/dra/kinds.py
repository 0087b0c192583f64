"""DRA's resource types, and the field types that the readers of claims and of devices share."""

import re
from typing import Annotated

from pydantic import ConfigDict, PlainValidator

from nemo_numa._cluster.model.objects import Part, as_text
from nemo_numa._cluster.names import ApiKind
from nemo_numa._files.validation import Expected

GROUP = "resource.k8s.io"
CLAIM = ApiKind("ResourceClaim", f"{GROUP}/v1", "resourceclaims")
TEMPLATE = ApiKind("ResourceClaimTemplate", f"{GROUP}/v1", "resourceclaimtemplates")
SLICE = ApiKind("ResourceSlice", f"{GROUP}/v1", "resourceslices")
DEVICE_CLASS = ApiKind("DeviceClass", f"{GROUP}/v1", "deviceclasses")
TAINT_RULES = tuple(
    ApiKind("DeviceTaintRule", f"{GROUP}/{version}", "devicetaintrules") for version in ("v1", "v1beta2", "v1alpha3")
)
KIND_NAMES = {kind.name for kind in (CLAIM, TEMPLATE, SLICE, DEVICE_CLASS, *TAINT_RULES)}
SAVE_COMMAND = "kubectl get nodes,resourceslices,deviceclasses,resourceclaims -A -o json"

DeviceId = tuple[str, str, str]  # Driver, pool and name.


def _integer(value: object) -> int:
    if not re.fullmatch(r"-?[0-9]{1,19}", as_text(value)):
        raise Expected("a whole number")
    return int(as_text(value))


Integer = Annotated[int, PlainValidator(_integer)]


class WithUnknownFields(Part):
    """A mapping that keeps the fields that we don't read, because any of them may change what the scheduler does."""

    model_config = ConfigDict(extra="allow")

    @property
    def unmodelled(self) -> list[str]:
        """The names of the unknown fields that are set."""
        return [key[:60] for key, value in (self.model_extra or {}).items() if value and value != "false"]
