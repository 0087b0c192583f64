"""Our installation, from the stand-in charts."""

from pathlib import Path

from nemo_numa._cluster.names import DAEMON_SET, DEPLOYMENT
from tests.support.in_process import cluster_command

CHARTS = Path(__file__).parents[1] / "charts"
CHART_FLAGS = {
    "numa-scheduler": (
        "--nfd-chart",
        CHARTS / "node-feature-discovery",
        "--scheduler-chart",
        CHARTS / "scheduler-plugins",
    ),
    "volcano": ("--scheduler", "volcano", "--scheduler-chart", CHARTS / "volcano"),
}


def try_install(*flags, scheduler="numa-scheduler", **options):
    return cluster_command("install", *CHART_FLAGS[scheduler], *flags, **options)


def install(*flags, scheduler="numa-scheduler"):
    result = try_install("--yes", "--json", *flags, scheduler=scheduler)
    assert result.returncode == 0, result.stderr
    return result.json


def mark_ready(plane):
    """What the controllers would report once the pods run."""
    daemons = {"desiredNumberScheduled": 1, "numberReady": 1}
    for kind, status in ((DAEMON_SET, daemons), (DEPLOYMENT, {"replicas": 1, "readyReplicas": 1})):
        for found in plane.api.list(kind):
            plane.set_status(kind, found["metadata"]["name"], found["metadata"]["namespace"], **status)
