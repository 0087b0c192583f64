"""Finding the cluster and the credentials, as kubectl does."""

from __future__ import annotations

import logging
import os
import threading
from dataclasses import dataclass
from typing import Any

from nemo_numa._cluster.api import DEFAULT_TIMEOUT, Cluster
from nemo_numa._common.extras import import_extra
from nemo_numa._rank.errors import InputError

IN_CLUSTER = "(in-cluster)"


@dataclass(frozen=True)
class Target:
    kubeconfig: str | None = None
    context: str | None = None
    timeout: float = DEFAULT_TIMEOUT

    @property
    def paths(self) -> str:
        return self.kubeconfig or os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")


class _LoggedErrors(logging.Handler):
    """The client logs a credential plugin's failure to the root logger, and carries on as an anonymous user."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(" ".join(record.getMessage().split()))


def _load(target: Target, config: Any, configuration: Any) -> str:
    """Fill in `configuration`, and return the name of the context."""
    has_file = any(os.path.exists(os.path.expanduser(path)) for path in target.paths.split(os.pathsep))
    if not (has_file or target.kubeconfig or target.context) and "KUBERNETES_SERVICE_HOST" in os.environ:
        config.load_incluster_config(client_configuration=configuration)
        return IN_CLUSTER
    merger = config.kube_config.KubeConfigMerger(target.paths)
    if merger.config is None:
        raise FileNotFoundError("there is no such file")
    # As in kubectl, the first file that sets it wins. The client would take the last.
    named = (merger.config_files[path].get("current-context") for path in merger.paths)
    context = target.context or next(filter(None, named), None)
    if not context:
        raise ValueError("no current-context is set")
    configuration.host = ""  # The client's default is localhost.
    config.load_kube_config(target.paths, context, configuration)
    if not configuration.host:
        raise ValueError(f"the context {context} has no server")
    return str(context)


def connect(target: Target) -> Cluster:
    config = import_extra("kubernetes.config", "cluster")
    configuration = import_extra("kubernetes.client", "cluster").Configuration()
    outcome: list[str | Exception] = []

    def load() -> None:
        try:
            outcome.append(_load(target, config, configuration))
        except Exception as error:  # A malformed kubeconfig can raise nearly anything in the client.
            outcome.append(error)

    # In a thread, because the client waits without limit for a credential plugin.
    loader = threading.Thread(target=load, daemon=True)
    logged = _LoggedErrors()
    logging.root.addHandler(logged)
    try:
        loader.start()
        loader.join(target.timeout)
    finally:
        logging.root.removeHandler(logged)
    if not outcome:
        cause = f"the credential plugin in {target.paths} gave no answer in {target.timeout:g} s"
        raise InputError("unauthorized", cause, "log in first, or raise --request-timeout")
    if isinstance(outcome[0], Exception):
        # A YAML error goes on to quote the file, which holds secrets.
        said = (str(outcome[0]).splitlines() or [type(outcome[0]).__name__])[0]
        cause = f"no usable cluster in the kubeconfig {target.paths}: {said}"
        raise InputError("no-cluster", cause, "set KUBECONFIG, or pass --kubeconfig and --context")
    if logged.messages:
        cause = f"the credential plugin of context {outcome[0]} failed: {logged.messages[0][:300]}"
        raise InputError("unauthorized", cause, "log in again")
    return Cluster(configuration, outcome[0], target.timeout)
