"""Which Helm releases make up an installation."""

from __future__ import annotations

from dataclasses import dataclass, replace

from nemo_numa._cluster.names import Scheduler
from nemo_numa._cluster.setup import charts, values
from nemo_numa._cluster.setup.charts import Chart
from nemo_numa._cluster.setup.helm import Release
from nemo_numa._cluster.setup.settings import Settings
from nemo_numa._rank.errors import InputError


@dataclass(frozen=True)
class ChartChoice:
    """Whatever the user named in place of the upstream charts."""

    nfd: str | None = None
    scheduler: str | None = None
    scheduler_version: str | None = None


def _scheduler_chart(scheduler: Scheduler, choice: ChartChoice, kubernetes_version: str) -> Chart:
    version = (choice.scheduler_version or "").removeprefix("v")
    if version and not (version[0].isdigit() and version.isprintable() and " " not in version):
        raise InputError("invalid-option", f"--chart-version {version!r} is not valid", "write it as 0.34.7")
    if choice.scheduler and not choice.scheduler.startswith("oci://"):
        return charts.custom_chart(choice.scheduler, "", "--scheduler-chart")
    if scheduler is Scheduler.VOLCANO:
        upstream = replace(charts.VOLCANO_CHART, version=version or charts.VOLCANO_CHART.version)
    else:
        upstream = charts.scheduler_plugins_chart(version or charts.matching_scheduler_version(kubernetes_version))
    return (
        charts.custom_chart(choice.scheduler, upstream.version, "--scheduler-chart") if choice.scheduler else upstream
    )


def releases(
    settings: Settings, choice: ChartChoice, kubernetes_version: str, *, create_crd: bool = True
) -> list[Release]:
    """In the order of installation: the scheduler can't start before NFD's CRD is there."""
    scheduler = settings.scheduler
    chart = _scheduler_chart(scheduler, choice, kubernetes_version)
    if scheduler is Scheduler.VOLCANO:
        if choice.nfd:
            raise InputError("invalid-option", "Volcano does not use NFD", "leave out --nfd-chart")
        return [Release(scheduler.value, chart, values.volcano_values(settings))]
    nfd = charts.custom_chart(choice.nfd, charts.NFD_CHART.version, "--nfd-chart") if choice.nfd else charts.NFD_CHART
    return [
        Release(charts.NFD_RELEASE, nfd, values.nfd_values(settings, create_crd=create_crd)),
        Release(scheduler.value, chart, values.scheduler_plugins_values(settings)),
    ]
