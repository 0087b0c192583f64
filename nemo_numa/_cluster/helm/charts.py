"""Helm charts and releases: where a chart comes from, and the arguments that install it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace

from nemo_numa._cluster.names import Object
from nemo_numa._cluster.settings import InstallSettings
from nemo_numa._rank.errors import InputError


@dataclass(frozen=True)
class Chart:
    reference: str
    version: str = ""
    repository: str = ""

    def __str__(self) -> str:
        return f"{self.reference} {self.version}".strip()


@dataclass(frozen=True)
class Release:
    name: str
    chart: Chart
    values: Object  # A chart ignores keys that it doesn't know, so check a new one against the chart's source.

    def arguments(self, namespace: str, values_file: str) -> list[str]:
        """The arguments of the Helm command that installs or upgrades this release."""
        arguments = ["upgrade", "--install", self.name, self.chart.reference]
        if self.chart.repository:
            arguments += ["--repo", self.chart.repository]
        if self.chart.version:
            arguments += ["--version", self.chart.version]
        # Without --skip-crds, Helm 4 lets each chart overwrite CRDs that belong to another installation.
        return [*arguments, "--namespace", namespace, "--skip-crds", "--values", values_file]


def scheduler_chart(settings: InstallSettings, upstream: Chart, default_version: Callable[[], str]) -> Chart:
    """`default_version` may raise, so it is called only when a version is needed and the user named none."""
    version = (settings.chart_version or "").removeprefix("v")
    if version and not (version[0].isdigit() and version.isprintable() and " " not in version):
        raise InputError("invalid-option", f"--chart-version {version!r} is not valid", "write it as 0.34.7")
    if not settings.scheduler_chart:
        return replace(upstream, version=version or default_version())
    return custom_chart(settings.scheduler_chart, lambda: version or default_version(), "--scheduler-chart")


def custom_chart(location: str, oci_version: Callable[[], str], flag: str) -> Chart:
    """A chart that the user named: a folder or an archive on this machine, or the address of a mirror."""
    if location.startswith("oci://"):
        return Chart(location, oci_version())
    if location.startswith(("https://", "http://")):
        return Chart(location)
    if not (os.path.isfile(location) or os.path.isfile(os.path.join(location, "Chart.yaml"))):
        remedy = "give a chart's folder or .tgz file, or an oci:// or https:// address"
        raise InputError("invalid-option", f"{flag} {location!r} is not a chart", remedy)
    return Chart(os.path.abspath(location))
