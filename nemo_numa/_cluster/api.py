"""Requests to the API server, as plain JSON. Every failure becomes one line, and every request has a time limit.

The `kubernetes` package sets up TLS, proxies and credentials. Requests then go straight to its urllib3 pool. The pool
is alike in versions 31 to 37, whereas `ApiClient.call_api` takes other arguments from version 37 on.
"""

import contextlib
import json
import os
import re
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

from nemo_numa._cluster.names import POD, ApiKind, Object, Scheduler, api_root, kind_of
from nemo_numa._extras import import_extra
from nemo_numa._rank.errors import InputError

DEFAULT_TIMEOUT = 20
PAGE_SIZE = 500
_MESSAGE_LENGTH = 600
_FIELD_MANAGER = "nemo-numa"
_LIST_RESTARTS = 3
_Value = TypeVar("_Value")


class ApiError(InputError):
    """The server answered, with an error."""

    status = 0
    message = ""


class MissingApi(InputError):
    """The cluster lacks the custom resource definition (CRD) of a kind that the command needs."""


class ClusterApi:
    """The API of one cluster."""

    def __init__(self, configuration: Any, context: str, timeout: float, kubeconfigs: Sequence[str] = ()) -> None:
        """`configuration` is a `kubernetes.client.Configuration`, and `context` the cluster's name in messages."""
        self._errors = import_extra("urllib3.exceptions", "cluster")
        self._api_client = import_extra("kubernetes.client", "cluster").ApiClient(configuration)
        self.timeout = timeout
        self.kubeconfigs = kubeconfigs  # The files that the configuration was read from.
        self.context = context
        self.server: str = configuration.host

    def _send(self, method: str, path: str, headers: dict[str, str], body: str | None) -> tuple[int, bytes]:
        """Returns the answer's status and body."""
        pool = self._api_client.rest_client.pool_manager
        headers = {**self._api_client.default_headers, **headers}
        try:
            credentials = log_in(self._api_client.configuration.auth_settings, self.timeout)  # This renews a token.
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

    def _refusal(self, action: str, status: int, body: bytes) -> ApiError:
        text = body.decode(errors="replace")
        try:
            message = str(json.loads(text)["message"])
        except (ValueError, KeyError, TypeError):
            message = text.strip()
        quote = " ".join(message.split())[:_MESSAGE_LENGTH]
        if status == 401:
            cause = f"context {self.context} rejected the credentials, which may have expired"
            error = ApiError("unauthorized", cause, "log in again, or choose another context")
        elif status == 403:
            cause = f"context {self.context} denied a request: {quote}"
            error = ApiError("forbidden", cause, "ask for that permission")
        elif status == 429:
            cause = f"context {self.context} is too busy for {action} (429): {quote}"
            error = ApiError("api-error", cause, "try again, or raise --request-timeout")
        else:
            cause = f"context {self.context} answered {status} to {action}: {quote}"
            error = ApiError("api-error", cause, "correct the problem that the server names, or try again")
        error.status, error.message = status, message
        return error

    def read(self, method: str, path: str, body: Object | None = None, **query: object) -> bytes:
        """Send a request, and return the answer's bytes. Empty query parameters are left out.

        A PATCH is always a server-side apply.
        """
        address = path
        if parameters := urlencode({key: value for key, value in query.items() if value}):
            address += f"?{parameters}"
        content_type = "application/apply-patch+yaml" if method == "PATCH" else "application/json"
        headers = {"Accept": "application/json, */*", "Content-Type": content_type}
        content = None if body is None else json.dumps(body)
        status, answer = self._send(method, address, headers, content)
        if not 200 <= status < 300:
            raise self._refusal(f"{method} {path}", status, answer)
        return answer

    def request(self, method: str, path: str, body: Object | None = None, **query: object) -> Object:
        """Send a request, and return the JSON object that the server answers with."""
        try:
            answer = json.loads(self.read(method, path, body, **query))
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            cause = f"{self.server} does not answer like a Kubernetes API server"
            raise InputError("api-error", cause, f"check the server of context {self.context}, and any proxy")
        return answer

    def _unless_absent(self, method: str, path: str) -> Object | None:
        """Like `request`, but a 404 gives None."""
        try:
            return self.request(method, path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def get(self, kind: ApiKind, name: str, namespace: str = "") -> Object | None:
        return self._unless_absent("GET", kind.path(name, namespace))

    def delete(self, kind: ApiKind, name: str, namespace: str = "") -> None:
        self._unless_absent("DELETE", kind.path(name, namespace))

    def resource_types(self, api_version: str) -> Iterator[Object]:
        yield from (self._unless_absent("GET", api_root(api_version)) or {}).get("resources", ())

    def serves(self, kind: ApiKind) -> bool:
        return any(resource["name"] == kind.plural for resource in self.resource_types(kind.api_version))

    def require(self, kind: ApiKind) -> None:
        if not self.serves(kind):
            raise self._missing(kind)

    def _missing(self, kind: ApiKind) -> MissingApi:
        remedy = "install Kubeflow Trainer 2, or choose another context"
        for scheduler in Scheduler:
            if kind == scheduler.topology_kind:
                remedy = f"run {scheduler.install_command}"
        return MissingApi("missing-crd", f"context {self.context} does not serve the CRD {kind.crd}", remedy)

    def list(self, kind: ApiKind, namespace: str = "", labels: str = "", fields: str = "") -> Iterator[Object]:
        """The objects of one kind, read page by page.

        A server can forget its place between pages, and answers 410. The list then starts again, and objects that
        were already returned are skipped.
        """
        token = None
        restarts = 0
        seen = set()
        while True:
            query = {"limit": PAGE_SIZE, "labelSelector": labels, "fieldSelector": fields, "continue": token}
            try:
                page = self.request("GET", kind.path(namespace=namespace), None, **query)
            except ApiError as error:
                if error.status == 404 and kind.group:
                    raise self._missing(kind) from None
                if error.status != 410 or restarts == _LIST_RESTARTS:
                    raise
                token = None
                restarts += 1
                continue
            for found in page.get("items") or ():
                key = found["metadata"].get("namespace"), found["metadata"]["name"]
                if key not in seen:
                    seen.add(key)
                    yield {"kind": kind.name, **found}  # The items of a built-in kind come without it.
            token = page.get("metadata", {}).get("continue")
            if not token:
                return

    def list_staying(self, kind: ApiKind, **selection: str) -> Iterator[Object]:
        """Like `list`, but without the objects that are being deleted."""
        for found in self.list(kind, **selection):
            if not found["metadata"].get("deletionTimestamp"):
                yield found

    def create(self, manifest: Object, **query: object) -> Object:
        path = kind_of(manifest).path(namespace=manifest["metadata"].get("namespace", ""))
        return self.request("POST", path, manifest, **{"fieldValidation": "Strict", **query})

    def apply(self, manifest: Object, **query: object) -> Object:
        """Create or update, with a server-side apply."""
        path = kind_of(manifest).path(manifest["metadata"]["name"], manifest["metadata"].get("namespace", ""))
        return self.request("PATCH", path, manifest, fieldManager=_FIELD_MANAGER, force="true", **query)

    def version(self) -> str:
        return str(self.request("GET", "/version").get("gitVersion", ""))

    def pod_log(self, name: str, namespace: str, **query: object) -> str:
        path = f"{POD.path(name, namespace)}/log"
        return self.read("GET", path, None, **query).decode(errors="replace")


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


def log_in(fetch_credentials: Callable[[], _Value], timeout: float) -> _Value:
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
