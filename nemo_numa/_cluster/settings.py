"""The user's choices for `cluster render` and `cluster install`. They are checked before anything is written."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from nemo_numa._cluster.gpus import GpuVendor
from nemo_numa._cluster.names import Object, Policy, Scheduler
from nemo_numa._rank.errors import InputError

_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_LABEL_VALUE = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = rf"(?:[a-z0-9][-a-z0-9.]{{0,252}}/)?{_LABEL_VALUE}"
_SELECTOR = rf"({_LABEL_KEY})=({_LABEL_VALUE})?"
_TOLERATION = rf"({_LABEL_KEY})(?:=({_LABEL_VALUE}))?(?::(NoSchedule|PreferNoSchedule|NoExecute))?"
_IMAGE = (
    r"(?:([-\w]+(?:(?:\.[-\w]+)+(?::\d+)?|:\d+)|localhost)/)?([a-z0-9][-a-z0-9._/]*):(\w[-\w.]*(?:@sha256:\w{64})?)"
)


def match_flag(pattern: str, text: str, flag: str, form: str) -> re.Match[str]:
    """Raise `invalid-option` unless the text matches. `form` tells the user how to write it."""
    match = re.fullmatch(pattern, text, re.ASCII)
    if not match:
        raise InputError("invalid-option", f"{flag} {text!r} is not valid", f"write it as {form}")
    return match


def parse_selector(texts: Sequence[str], flag: str) -> dict[str, str]:
    """Turn flags such as "pool=gpu,rack=7" into labels."""
    selector = {}
    for text in texts:
        for pair in text.split(","):
            key, value = match_flag(_SELECTOR, pair.strip(), flag, "KEY=VALUE").groups(default="")
            selector[key] = value
    return selector


def parse_toleration(text: str) -> Object:
    """Turn a taint as kubectl writes it, such as "team=a:NoSchedule", into a toleration of that taint."""
    key, value, effect = match_flag(_TOLERATION, text, "--infra-toleration", "KEY[=VALUE][:EFFECT]").groups()
    toleration = {"key": key, "operator": "Equal" if value else "Exists", "value": value, "effect": effect}
    return {name: part for name, part in toleration.items() if part}


@dataclass(frozen=True)
class Image:
    registry: str
    repository: str
    tag: str

    @classmethod
    def parse(cls, text: str, flag: str) -> Image:
        registry, repository, tag = match_flag(_IMAGE, text, flag, "[REGISTRY/]NAME:TAG").groups()
        return cls(registry or "docker.io", repository, tag)

    def __str__(self) -> str:
        return f"{self.registry}/{self.repository}:{self.tag}"


@dataclass(frozen=True)
class InstallSettings:
    scheduler: Scheduler
    namespace: str
    policy: Policy
    gpu_node_selector: dict[str, str]  # If the user named none, it is empty until `for_gpus_of` fills it.
    infra_node_selector: dict[str, str] = field(default_factory=dict)
    infra_toleration: tuple[Object, ...] = ()
    scheduler_image: Image | None = None
    exporter_image: Image | None = None
    volcano_gpus: bool = False
    kubelet_config: str | None = None  # The kubelet's file on the GPU nodes, if the exporter is to read that.
    # The charts and the version that the user named in place of upstream's.
    nfd_chart: str | None = None
    scheduler_chart: str | None = None
    chart_version: str | None = None

    def __post_init__(self) -> None:
        match_flag(_DNS_LABEL, self.namespace, "--namespace", "lower-case letters, digits and dashes")
        if self.kubelet_config:
            match_flag(r"/[-\w./]+", self.kubelet_config, "--kubelet-config", "an absolute path on the GPU nodes")
        has_builds = self.scheduler is Scheduler.VOLCANO and self.scheduler_image and self.exporter_image
        if self.volcano_gpus and not has_builds:
            raise InputError(
                "invalid-option",
                "--volcano-gpus needs builds of Volcano's unmerged GPU support",
                "add --scheduler volcano, --scheduler-image and --exporter-image",
            )

    @property
    def flags(self) -> list[str]:
        """The flags by which these settings differ from the defaults."""
        usual = InstallSettings(self.scheduler, self.namespace, Policy.SINGLE_NUMA_NODE, {})
        return [f"--{name.replace('_', '-')}" for name, value in vars(self).items() if value != getattr(usual, name)]

    def for_gpus_of(self, vendor: GpuVendor) -> InstallSettings:
        """These settings, with the vendor's node label as the GPU selector unless the user named a selector."""
        selector = self.gpu_node_selector or parse_selector([vendor.node_label], "--gpu-node-selector")
        return replace(self, gpu_node_selector=selector)
