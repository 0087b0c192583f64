"""DRA's resource types, and what the readers of claims and of devices share."""

from pydantic import ConfigDict

from nemo_numa._cluster.model.objects import Part
from nemo_numa._cluster.names import ApiKind

GROUP = "resource.k8s.io"
CLAIM = ApiKind("ResourceClaim", f"{GROUP}/v1", "resourceclaims")
TEMPLATE = ApiKind("ResourceClaimTemplate", f"{GROUP}/v1", "resourceclaimtemplates")
SLICE = ApiKind("ResourceSlice", f"{GROUP}/v1", "resourceslices")
DEVICE_CLASS = ApiKind("DeviceClass", f"{GROUP}/v1", "deviceclasses")
TAINT_RULES = tuple(
    ApiKind("DeviceTaintRule", f"{GROUP}/{version}", "devicetaintrules") for version in ("v1", "v1beta2", "v1alpha3")
)
KINDS = (CLAIM, TEMPLATE, SLICE, DEVICE_CLASS, *TAINT_RULES)
SAVE_COMMAND = "kubectl get nodes,resourceslices,deviceclasses,resourceclaims -A -o json"

DeviceId = tuple[str, str, str]  # Driver, pool and name.


class WithUnknownFields(Part):
    """A mapping that keeps the fields that we don't read, because any of them may change what the scheduler does."""

    model_config = ConfigDict(extra="allow")

    @property
    def unmodelled(self) -> list[str]:
        """The names of the unknown fields that are set."""
        return [key[:60] for key, value in (self.model_extra or {}).items() if value and value != "false"]
