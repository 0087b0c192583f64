"""The names under which Kubernetes knows each vendor's GPUs."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class GpuVendor:
    resource: str  # What the vendor's device plugin offers, and what pods request.
    node_label: str  # What the vendor's operator puts on GPU nodes.
    device_class: str  # What the vendor's DRA driver calls the class of whole GPUs.


NVIDIA = GpuVendor("nvidia.com/gpu", "nvidia.com/gpu.present=true", "gpu.nvidia.com")
AMD = GpuVendor("amd.com/gpu", "feature.node.kubernetes.io/amd-gpu=true", "gpu.amd.com")
VENDORS = (NVIDIA, AMD)
DEFAULT_VENDOR = NVIDIA  # Used where neither the nodes nor the pod name a vendor.


def gpu_resource(resources: Mapping[str, int]) -> str:
    """The name of the GPUs among the resources that a node offers, or that a pod requests."""
    for vendor in VENDORS:
        if resources.get(vendor.resource):  # A Node keeps a zero for a device plugin that has gone.
            return vendor.resource
    return DEFAULT_VENDOR.resource
