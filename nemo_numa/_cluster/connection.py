"""Finding the cluster and the credentials, as kubectl does."""

import os
from dataclasses import dataclass

import yaml

from nemo_numa._cluster.api import DEFAULT_TIMEOUT, ClusterApi
from nemo_numa._cluster.client import kubeconfig_configuration, service_account_configuration
from nemo_numa._extras import import_extra
from nemo_numa._rank.errors import InputError


@dataclass(frozen=True)
class ClusterTarget:
    """Which cluster the user means, and how many seconds each request may take."""

    kubeconfig: str | None = None
    context: str | None = None
    timeout: float = DEFAULT_TIMEOUT

    @property
    def paths(self) -> str:
        """The kubeconfig's path. Like $KUBECONFIG, it may be several paths with colons between them."""
        return self.kubeconfig or os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")

    @property
    def files(self) -> list[str]:
        """Those of the paths that exist."""
        paths = map(os.path.expanduser, self.paths.split(os.pathsep))
        return [path for path in paths if os.path.exists(path)]


def _current_context(paths: list[str]) -> str:
    """kubectl takes the first file's context. The kubernetes client would take the last, and so another cluster."""
    for path in paths:
        with open(path, "rb") as file:
            if context := (yaml.safe_load(file) or {}).get("current-context"):
                return str(context)
    raise ValueError("no current-context is set" if paths else "there is no such file")


def connect(target: ClusterTarget) -> ClusterApi:
    """Read the kubeconfig and fetch the credentials. No request goes to the cluster yet."""
    import_extra("kubernetes", "cluster")  # A missing extra is the first thing to report.
    try:
        in_a_pod = "KUBERNETES_SERVICE_HOST" in os.environ
        if in_a_pod and not (target.files or target.kubeconfig or target.context):
            return ClusterApi(service_account_configuration(), "(in-cluster)", target.timeout)
        context = target.context or _current_context(target.files)
        configuration = kubeconfig_configuration(target.files, context, target.timeout)
        return ClusterApi(configuration, context, target.timeout, target.files)
    except InputError:
        raise
    except Exception as error:  # A malformed kubeconfig can raise nearly anything in the kubernetes client.
        # Quote only the first line. A YAML error goes on to quote the file, which holds secrets.
        problem = str(error).partition("\n")[0] or type(error).__name__
        cause = f"no usable cluster in the kubeconfig {target.paths}: {problem}"
        raise InputError("no-cluster", cause, "set KUBECONFIG, or pass --kubeconfig and --context") from None
