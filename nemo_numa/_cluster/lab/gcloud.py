"""Talking to Google Compute Engine through the user's gcloud, which holds the user's credentials."""

import json
from dataclasses import dataclass

from nemo_numa._cluster.names import Object
from nemo_numa._processes.children import run_tool
from nemo_numa._rank.errors import InputError

_REMEDY_BY_COMPLAINT = {
    "ZONE_RESOURCE_POOL_EXHAUSTED": "try another --zone, or later",
    "enough resources available": "try another --zone, or later",
    "/machineTypes/": "check --machine-type, and that the --zone offers it",
    "/acceleratorTypes/": "choose a --zone that offers this GPU: gcloud compute accelerator-types list",
}


# With these words gcloud passes on Compute Engine's own refusal. After any other failure, such as a lost connection,
# Compute Engine may still carry the request out.
_REFUSED = "Could not fetch resource"


class RequestRefused(InputError):
    """Compute Engine answered a request with an error, so the request has changed nothing."""


def default_project() -> str:
    project = run_tool(["gcloud", "config", "get-value", "project"]).stdout.strip()
    if not project:
        raise InputError("invalid-option", "gcloud has no default project", "add --project")
    return project


@dataclass(frozen=True)
class Compute:
    """`gcloud compute`, in one project and zone."""

    project: str
    zone: str

    @property
    def region(self) -> str:
        return self.zone.rpartition("-")[0]

    def command(self, *words: str) -> list[str]:
        return ["gcloud", "compute", *words, f"--project={self.project}", f"--zone={self.zone}"]

    def change_vm(self, action: str, name: str, *flags: str) -> None:
        _run(self.command("instances", action, name, *flags))

    def vm(self, name: str) -> Object | None:
        """The description of the VM with this name, whoever made it. None if there is no such VM."""
        try:
            return _describe(self.command("instances", "describe", name))
        except InputError as error:
            if f"/instances/{name}' was not found" in error.cause:
                return None
            raise

    def machine_type(self, name: str) -> Object:
        return _describe(self.command("machine-types", "describe", name))

    def quotas(self) -> dict[str, Object]:
        """The quotas of the region and of the whole project, by the name of their metric."""
        quotas = {}
        for words in (["project-info", "describe"], ["regions", "describe", self.region]):
            scope = _describe(["gcloud", "compute", *words, f"--project={self.project}"])
            for quota in scope.get("quotas", []):
                quotas[quota.get("metric")] = quota
        return quotas


def _run(command: list[str]) -> str:
    # The user's gcloud configuration may have switched all output off.
    result = run_tool([*command, "--quiet", "--format=json", "--user-output-enabled"])
    if not result.returncode:
        return result.stdout
    errors = " ".join(result.stderr[max(result.stderr.find("ERROR: "), 0) :].split())
    remedy = "correct the problem that gcloud names, and repeat the command"
    for complaint, known_remedy in _REMEDY_BY_COMPLAINT.items():
        if complaint in errors:
            remedy = known_remedy
    error_type = RequestRefused if _REFUSED in errors else InputError
    raise error_type("gcloud-failed", f"gcloud says: {errors[:800]}", remedy)


def _describe(command: list[str]) -> Object:
    """The JSON object that a `describe` command prints."""
    try:
        return dict(json.loads(_run(command)))
    except (ValueError, TypeError):
        raise InputError("gcloud-failed", "gcloud printed no JSON object", "check which gcloud is on PATH") from None
