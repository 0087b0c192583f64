"""The upstream charts, and which version goes with which cluster."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from nemo_numa._cluster.names import Scheduler
from nemo_numa._rank.errors import InputError


@dataclass(frozen=True)
class Chart:
    reference: str
    version: str = ""
    repository: str = ""

    @property
    def arguments(self) -> list[str]:
        repository = ["--repo", self.repository] if self.repository else []
        return [self.reference, *repository, *(["--version", self.version] if self.version else [])]

    def __str__(self) -> str:
        return f"{self.reference} {self.version}".strip()


NFD_RELEASE = "numa-topology"
NFD_CHART = Chart("oci://registry.k8s.io/nfd/charts/node-feature-discovery", "0.19.0")
VOLCANO_CHART = Chart("volcano", "1.15.1", "https://volcano-sh.github.io/helm-charts")
# scheduler-plugins 0.N is kube-scheduler 1.N with more plugins.
SCHEDULER_VERSIONS = {30: "0.30.12", 31: "0.31.8", 32: "0.32.7", 33: "0.33.5", 34: "0.34.7"}


def release_names(scheduler: Scheduler) -> list[str]:
    """In the order of installation."""
    return [NFD_RELEASE, scheduler.value] if scheduler is Scheduler.NUMA else [scheduler.value]


def minor_of(version: str) -> int | None:
    """34, for a cluster's v1.34.3-eks-1 as for a scheduler's v0.34.7."""
    match = re.match(r"v?[01]\.(\d{1,3})(?!\d)", version, re.ASCII)
    return int(match[1]) if match else None


def scheduler_plugins_chart(version: str) -> Chart:
    return Chart("scheduler-plugins", version, "https://scheduler-plugins.sigs.k8s.io")


def matching_scheduler_version(kubernetes_version: str) -> str:
    minor = minor_of(kubernetes_version)
    if minor is not None:
        # Kubernetes allows a scheduler one minor version behind its API server, and none ahead.
        for allowed in (minor, minor - 1):
            if allowed in SCHEDULER_VERSIONS:
                return SCHEDULER_VERSIONS[allowed]
    known = f"1.{min(SCHEDULER_VERSIONS)} to 1.{max(SCHEDULER_VERSIONS) + 1}"
    cause = f"no scheduler-plugins release is known for Kubernetes {kubernetes_version!r}, only for {known}"
    raise InputError("unsupported-version", cause, "name one with --chart-version")


def custom_chart(location: str, version: str, flag: str) -> Chart:
    """A folder or archive on this machine, or a mirror."""
    if location.startswith("oci://"):
        return Chart(location, version)
    if location.startswith(("https://", "http://")):
        return Chart(location)
    if not (os.path.isfile(location) or os.path.isfile(os.path.join(location, "Chart.yaml"))):
        remedy = "give a chart's folder or .tgz file, or an oci:// or https:// address"
        raise InputError("invalid-option", f"{flag} {location!r} is not a chart", remedy)
    return Chart(os.path.abspath(location))
