"""The temporary namespace in which one run of `cluster verify` keeps its pods."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from functools import partial

from nemo_numa._cluster.api import ApiError, ClusterApi
from nemo_numa._cluster.names import NAMESPACE, OWNER_LABEL, SERVICE_ACCOUNT, Object
from nemo_numa._cluster.setup.changes import Changes
from nemo_numa._cluster.setup.manifests import POD_SECURITY_LABEL
from nemo_numa._processes.signals import stop_signals_delayed, stop_signals_raise
from nemo_numa._rank.errors import InputError

_OWNER = "verify"
_LIFETIME = "nemo-numa/lifetime-seconds"  # This annotation says how long after its creation a run may need a namespace.
_MARGIN_SECONDS = 300  # For the requests after the time limit, and for clocks that differ.


def _delete(cluster: ClusterApi, name: str) -> None:
    try:
        cluster.delete(NAMESPACE, name)
    except InputError as error:
        cause = f"the namespace {name} may be left behind: {error.cause}"
        raise InputError(error.code, cause, f"run kubectl delete namespace {name}") from None


@contextmanager
def workspace(cluster: ClusterApi, name: str, timeout: int) -> Iterator[None]:
    """Make the namespace. It is deleted with all its contents, however the block ends."""
    namespace = NAMESPACE.new(name, labels={OWNER_LABEL: _OWNER, POD_SECURITY_LABEL: "restricted"})
    namespace["metadata"]["annotations"] = {_LIFETIME: str(timeout + _MARGIN_SECONDS)}
    refused = False  # Only a refusal proves that the namespace was not made. A time-out does not.
    with stop_signals_raise():
        try:
            try:
                cluster.create(namespace)
            except ApiError:
                refused = True
                raise
            # Pods are refused until this account exists, and the controller that would make it takes a moment.
            cluster.apply(SERVICE_ACCOUNT.new("default", name, labels={}))
            yield
        finally:
            if not refused:
                with stop_signals_delayed():
                    _delete(cluster, name)


def _needed_until(namespace: Object) -> datetime:
    metadata = namespace["metadata"]
    created = datetime.strptime(metadata["creationTimestamp"], "%Y-%m-%dT%H:%M:%S%z")
    lifetime = metadata.get("annotations", {}).get(_LIFETIME, "")
    return created + timedelta(seconds=int(lifetime) if lifetime.isdecimal() else 0)


def plan_cleanup(cluster: ClusterApi) -> Changes:
    """Plan the deletion of the namespaces whose runs must be over, for `verify --cleanup`."""
    changes = Changes()
    for found in cluster.list_staying(NAMESPACE, labels=f"{OWNER_LABEL}={_OWNER}"):
        name, needed_until = found["metadata"]["name"], _needed_until(found)
        if needed_until > datetime.now(timezone.utc):
            cause = f"kept the namespace {name}, since its run may go on until {needed_until:%Y-%m-%d %H:%M} UTC"
            remedy = f"clean up again after that time, or if the run was yours: kubectl delete namespace {name}"
            changes.warn("namespace-kept", cause, remedy)
        else:
            changes.add(f"delete Namespace {name}", partial(cluster.delete, NAMESPACE, name))
    return changes
