"""A namespace that lasts for one run."""

from __future__ import annotations

import secrets
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType

from nemo_numa._cluster.api import ApiError, Cluster
from nemo_numa._cluster.names import NAMESPACE, OWNER_LABEL, SERVICE_ACCOUNT
from nemo_numa._cluster.setup.changes import Changes
from nemo_numa._cluster.setup.manifests import POD_SECURITY_LABEL
from nemo_numa._rank.errors import InputError

_OWNER = "verify"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def new_namespace_name() -> str:
    return f"nemo-numa-verify-{secrets.token_hex(3)}"


def _stop(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)


def _delete(cluster: Cluster, name: str) -> None:
    try:
        cluster.delete(NAMESPACE, name)
    except InputError as error:
        cause = f"the namespace {name} may be left behind: {error.cause}"
        raise InputError(error.code, cause, "run nemo-numa cluster verify --cleanup") from None


@contextmanager
def workspace(cluster: Cluster, name: str) -> Iterator[None]:
    """The namespace, with all in it, is deleted however the block ends."""
    caught = [number for number in _STOP_SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]  # As under nohup.
    handlers = {number: signal.signal(number, _stop) for number in caught}
    refused = False
    try:
        try:
            cluster.create(NAMESPACE.new(name, labels={OWNER_LABEL: _OWNER, POD_SECURITY_LABEL: "restricted"}))
        except ApiError:
            refused = True
            raise
        # Pods are refused until this exists, and the controller that makes it takes a moment.
        cluster.apply(SERVICE_ACCOUNT.new("default", name, labels={}))
        yield
    finally:
        for number in caught:  # Another Ctrl-C must not cut the cleanup short, which is one request.
            signal.signal(number, signal.SIG_IGN)
        try:
            if not refused:
                _delete(cluster, name)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)


def plan_cleanup(cluster: Cluster) -> Changes:
    changes = Changes()
    for found in cluster.list(NAMESPACE, labels=f"{OWNER_LABEL}={_OWNER}"):
        if not found["metadata"].get("deletionTimestamp"):
            name = found["metadata"]["name"]
            changes.add(f"delete Namespace {name}", partial(cluster.delete, NAMESPACE, name))
    return changes
