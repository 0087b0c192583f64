"""Finding the cluster and the credentials, as kubectl does."""

import logging
import logging.handlers
import os
from dataclasses import dataclass
from typing import Any

import yaml

from nemo_numa._cluster.api import DEFAULT_TIMEOUT, ClusterApi, log_in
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


def _read_kubeconfig(kubernetes: Any, paths: list[str], context: str, timeout: float) -> Any:
    configuration = kubernetes.client.Configuration()
    configuration.host = ""  # The package's default is localhost.
    # If a credential plugin fails, the package only logs that, and goes on as an anonymous user.
    complaints = logging.handlers.BufferingHandler(capacity=100)
    complaints.setLevel(logging.ERROR)
    logging.root.addHandler(complaints)
    try:
        log_in(lambda: kubernetes.config.load_kube_config(os.pathsep.join(paths), context, configuration), timeout)
    finally:
        logging.root.removeHandler(complaints)
    if complaints.buffer and not (configuration.api_key or configuration.cert_file):
        problem = " ".join(complaints.buffer[0].getMessage().split())
        cause = f"the credential plugin of context {context} failed: {problem}"
        raise InputError("unauthorized", cause, "log in again; kubectl also says how to install a missing plugin")
    if not configuration.host:
        raise ValueError(f"the context {context} has no server")
    return configuration


def connect(target: ClusterTarget) -> ClusterApi:
    """Read the kubeconfig and fetch the credentials. No request goes to the cluster yet."""
    kubernetes = import_extra("kubernetes", "cluster")  # A missing extra is the first thing to report.
    try:
        in_a_pod = "KUBERNETES_SERVICE_HOST" in os.environ
        if in_a_pod and not (target.files or target.kubeconfig or target.context):
            configuration = kubernetes.client.Configuration()
            kubernetes.config.load_incluster_config(client_configuration=configuration)
            return ClusterApi(configuration, "(in-cluster)", target.timeout)
        context = target.context or _current_context(target.files)
        configuration = _read_kubeconfig(kubernetes, target.files, context, target.timeout)
        return ClusterApi(configuration, context, target.timeout, target.files)
    except InputError:
        raise
    except Exception as error:  # A malformed kubeconfig can raise nearly anything in the kubernetes client.
        # Quote only the first line. A YAML error goes on to quote the file, which holds secrets.
        problem = str(error).partition("\n")[0] or type(error).__name__
        cause = f"no usable cluster in the kubeconfig {target.paths}: {problem}"
        raise InputError("no-cluster", cause, "set KUBECONFIG, or pass --kubeconfig and --context") from None
