"""What the user may choose about an installation, checked before anything is written."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from nemo_numa._cluster.names import Object, Policy, Scheduler
from nemo_numa._rank.errors import InputError

DEFAULT_GPU_SELECTOR = "nvidia.com/gpu.present=true"  # Set by NVIDIA's GPU Operator.

_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_LABEL_VALUE = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = rf"(?:[a-z0-9][-a-z0-9.]{{0,252}}/)?{_LABEL_VALUE}"
_SELECTOR = rf"({_LABEL_KEY})=({_LABEL_VALUE})?"
_TOLERATION = rf"({_LABEL_KEY})(?:=({_LABEL_VALUE}))?(?::(NoSchedule|PreferNoSchedule|NoExecute))?"
_IMAGE = (
    r"(?:([-\w]+(?:(?:\.[-\w]+)+(?::\d+)?|:\d+)|localhost)/)?([a-z0-9][-a-z0-9._/]*):(\w[-\w.]*(?:@sha256:\w{64})?)"
)


def _matched(pattern: str, text: str, flag: str, form: str) -> re.Match[str]:
    match = re.fullmatch(pattern, text, re.ASCII)
    if not match:
        raise InputError("invalid-option", f"{flag} {text!r} is not valid", f"write it as {form}")
    return match


def parse_namespace(text: str) -> str:
    return _matched(_DNS_LABEL, text, "--namespace", "lower-case letters, digits and dashes")[0]


def parse_selector(texts: Sequence[str], flag: str) -> dict[str, str]:
    pairs = [_matched(_SELECTOR, part.strip(), flag, "KEY=VALUE") for text in texts for part in text.split(",")]
    return {pair[1]: pair[2] or "" for pair in pairs}


def parse_toleration(text: str) -> Object:
    key, value, effect = _matched(_TOLERATION, text, "--infra-toleration", "KEY[=VALUE][:EFFECT]").groups()
    toleration = {"key": key, "operator": "Equal" if value else "Exists", "value": value, "effect": effect}
    return {name: part for name, part in toleration.items() if part}


@dataclass(frozen=True)
class Image:
    registry: str
    repository: str
    tag: str

    @classmethod
    def parse(cls, text: str, flag: str) -> Image:
        registry, repository, tag = _matched(_IMAGE, text, flag, "[REGISTRY/]NAME:TAG").groups()
        return cls(registry or "docker.io", repository, tag)

    def __str__(self) -> str:
        return f"{self.registry}/{self.repository}:{self.tag}"


@dataclass(frozen=True)
class Settings:
    scheduler: Scheduler
    namespace: str
    policy: Policy
    gpu_selector: dict[str, str]
    infra_selector: dict[str, str] = field(default_factory=dict)
    infra_tolerations: tuple[Object, ...] = ()
    scheduler_image: Image | None = None
    exporter_image: Image | None = None
    volcano_gpus: bool = False

    def __post_init__(self) -> None:
        if self.volcano_gpus and not (
            self.scheduler is Scheduler.VOLCANO and self.scheduler_image and self.exporter_image
        ):
            raise InputError(
                "invalid-option",
                "--volcano-gpus needs builds of Volcano's unmerged GPU support",
                "add --scheduler volcano, --scheduler-image and --exporter-image",
            )


def parse_settings(
    scheduler: Scheduler,
    namespace: str | None = None,
    policy: Policy = Policy.SINGLE_NUMA_NODE,
    gpu_selector: Sequence[str] | None = None,
    infra_selector: Sequence[str] | None = None,
    infra_tolerations: Sequence[str] | None = None,
    scheduler_image: str | None = None,
    exporter_image: str | None = None,
    volcano_gpus: bool = False,
) -> Settings:
    return Settings(
        scheduler,
        parse_namespace(namespace or scheduler.default_namespace),
        policy,
        parse_selector(gpu_selector or [DEFAULT_GPU_SELECTOR], "--gpu-node-selector"),
        parse_selector(infra_selector or [], "--infra-node-selector"),
        tuple(map(parse_toleration, infra_tolerations or [])),
        Image.parse(scheduler_image, "--scheduler-image") if scheduler_image else None,
        Image.parse(exporter_image, "--exporter-image") if exporter_image else None,
        volcano_gpus,
    )
