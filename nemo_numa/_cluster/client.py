"""Sending HTTP requests through the `kubernetes` package.

That package reads the kubeconfig, and sets up TLS, proxies and credentials. Requests then go straight to its urllib3
pool. The pool is alike in versions 31 to 37, whereas `ApiClient.call_api` takes other arguments from version 37 on.
"""

import contextlib
import logging
import logging.handlers
import os
import re
import signal
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, TypeVar

from nemo_numa._extras import import_extra
from nemo_numa._rank.errors import InputError

_Value = TypeVar("_Value")


class Client:
    """Sends HTTP requests to one API server."""

    def __init__(self, configuration: Any, context: str, timeout: float, kubeconfigs: Sequence[str] = ()) -> None:
        """`configuration` is a `kubernetes.client.Configuration`, and `context` the cluster's name in messages."""
        self._errors = import_extra("urllib3.exceptions", "cluster")
        self._configuration = configuration
        self._api_client = import_extra("kubernetes.client", "cluster").ApiClient(configuration)
        self.timeout = timeout
        self.kubeconfigs = kubeconfigs  # The files that the configuration was read from.
        self.context = context
        self.server: str = configuration.host

    def send(self, method: str, path: str, headers: dict[str, str], body: str | None) -> tuple[int, bytes]:
        """Returns the answer's status and body."""
        pool = self._api_client.rest_client.pool_manager
        headers = {**self._api_client.default_headers, **headers}
        try:
            credentials = _log_in(self._configuration.auth_settings, self.timeout)  # This renews a token.
            for credential in credentials.values():
                if credential["value"]:
                    headers[credential["key"]] = credential["value"]
            with warnings.catch_warnings():
                # Only a kubeconfig with insecure-skip-tls-verify causes this warning, and kubectl is silent there too.
                warnings.simplefilter("ignore", self._errors.InsecureRequestWarning)
                response = pool.request(
                    method,
                    self.server + path,
                    headers=headers,
                    body=body,
                    timeout=self.timeout,
                    retries=_retry_while_busy(self.timeout),
                    redirect=False,
                )
        except (self._errors.HTTPError, OSError) as error:
            raise self._no_answer(getattr(error, "reason", None) or error) from None
        return response.status, response.data

    def _no_answer(self, reason: object) -> InputError:
        without_reprs = re.sub(r"<[^>]*>[:,]? ?|HTTPS?Connection(Pool)?\([^)]*\): ", "", str(reason))
        detail = f"context {self.context} at {self.server}: {without_reprs}"
        if isinstance(reason, self._errors.SSLError):
            remedy = "fetch a fresh kubeconfig: a certificate is expired or not trusted"
            return InputError("tls-failed", f"no TLS session with {detail}", remedy)
        remedy = "check the network and the context, or raise --request-timeout"
        return InputError("unreachable", f"no answer from {detail}", remedy)


def service_account_configuration() -> Any:
    """The server and the credentials of the pod that this program runs in."""
    kubernetes = import_extra("kubernetes", "cluster")
    configuration = kubernetes.client.Configuration()
    kubernetes.config.load_incluster_config(client_configuration=configuration)
    return configuration


def kubeconfig_configuration(paths: list[str], context: str, timeout: float) -> Any:
    kubernetes = import_extra("kubernetes", "cluster")
    configuration = kubernetes.client.Configuration()
    configuration.host = ""  # The package's default is localhost.
    # If a credential plugin fails, the package only logs that, and goes on as an anonymous user.
    complaints = logging.handlers.BufferingHandler(capacity=100)
    complaints.setLevel(logging.ERROR)
    logging.root.addHandler(complaints)
    try:
        _log_in(lambda: kubernetes.config.load_kube_config(os.pathsep.join(paths), context, configuration), timeout)
    finally:
        logging.root.removeHandler(complaints)
    if complaints.buffer and not (configuration.api_key or configuration.cert_file):
        problem = " ".join(complaints.buffer[0].getMessage().split())
        cause = f"the credential plugin of context {context} failed: {problem}"
        raise InputError("unauthorized", cause, "log in again; kubectl also says how to install a missing plugin")
    if not configuration.host:
        raise ValueError(f"the context {context} has no server")
    return configuration


def _retry_while_busy(seconds: float) -> Any:
    """Repeat only what the server turned away: a 429, or a 503 with Retry-After. Any other write may have been made."""
    deadline = time.monotonic() + seconds

    # Retry counts attempts and has no time limit, so it would obey a Retry-After of an hour.
    class RetryUntilDeadline(import_extra("urllib3", "cluster").Retry):  # type: ignore[misc]
        def is_exhausted(self) -> bool:
            return bool(super().is_exhausted()) or time.monotonic() >= deadline

        def sleep(self, response: Any) -> None:
            time.sleep(min(self.get_retry_after(response) or 1, max(deadline - time.monotonic(), 0)))

    return RetryUntilDeadline(
        total=10_000, connect=0, read=0, other=0, status_forcelist=[429], allowed_methods=None, raise_on_status=False
    )


def _log_in(fetch_credentials: Callable[[], _Value], timeout: float) -> _Value:
    """The package would wait for a credential plugin or a login service without limit."""
    result: futures.Future[_Value] = futures.Future()

    def work() -> None:
        try:
            result.set_result(fetch_credentials())
        except Exception as error:
            result.set_exception(error)

    thread = threading.Thread(target=work, daemon=True)  # An executor's thread would hold up the program's exit.
    thread.start()
    if futures.wait([result], timeout).done:
        return result.result()
    with contextlib.suppress(OSError):
        for plugin in Path(f"/proc/self/task/{thread.native_id}/children").read_text().split():
            os.kill(int(plugin), signal.SIGKILL)
    thread.join(1)  # It now logs the plugin's death, which must not follow our message.
    cause = f"the kubeconfig's credential plugin or login service gave no answer in {timeout:g} s"
    raise InputError("unauthorized", cause, "log in first, or raise --request-timeout")
