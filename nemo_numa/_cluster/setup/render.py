"""An installation as files, for GitOps."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from pathlib import Path

from nemo_numa._cluster.names import Object, Scheduler
from nemo_numa._cluster.setup import manifests
from nemo_numa._cluster.setup.charts import SCHEDULER_VERSIONS
from nemo_numa._cluster.setup.releases import ChartChoice, releases
from nemo_numa._cluster.setup.settings import Settings
from nemo_numa._cluster.setup.values import to_yaml
from nemo_numa._rank.errors import InputError, one_line

_KUBELET_NOTES = (
    "Merge this into the kubelet configuration of the GPU nodes. It is not applied with kubectl.",
    "reservedMemory must equal kubeReserved + systemReserved + evictionHard's memory, or the kubelet won't start.",
    "On a running node: drain it, and delete cpu_manager_state and memory_manager_state in /var/lib/kubelet.",
)


@dataclass(frozen=True)
class Rendering:
    files: dict[str, str]
    commands: list[str]  # To run in the folder, in order.
    warnings: list[str]


def _file(notes: tuple[str, ...], *documents: Object) -> str:
    return "".join(f"# {one_line(note)}\n" for note in notes) + to_yaml(*documents)


def render_files(settings: Settings, choice: ChartChoice, kubernetes_version: str | None) -> Rendering:
    newest = f"1.{max(SCHEDULER_VERSIONS)}"
    steps = {"namespace.yaml": ("kubectl apply -f namespace.yaml", [manifests.namespace(settings)])}
    for release in releases(settings, choice, kubernetes_version or newest):
        name = f"{release.name}.values.yaml"
        steps[name] = (shlex.join(["helm", *release.arguments(settings.namespace, name)]), [release.values])
    if settings.scheduler is Scheduler.VOLCANO:
        name = "resource-exporter.yaml"
        steps[name] = (f"kubectl apply -f {name}", manifests.volcano_exporter(settings))
    files = {name: _file((command,), *documents) for name, (command, documents) in steps.items()}
    files["kubelet-config.yaml"] = _file(_KUBELET_NOTES, manifests.kubelet_settings(settings))
    assumed = settings.scheduler is Scheduler.NUMA and not (kubernetes_version or choice.scheduler_version)
    warnings = [f"the scheduler's version is for Kubernetes {newest}; name yours with --kubernetes-version"]
    return Rendering(files, [command for command, _ in steps.values()], warnings if assumed else [])


def write_files(rendering: Rendering, folder: Path, *, overwrite: bool) -> list[Path]:
    contents = {folder / name: text.encode() for name, text in rendering.files.items()}
    try:
        for path, content in contents.items():
            if not overwrite and path.exists() and path.read_bytes() != content:
                raise InputError("file-exists", f"{path} exists and differs", "add --force, or choose another folder")
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in contents.items():
            path.write_bytes(content)
    except OSError as error:
        raise InputError(
            "unwritable-file", f"cannot write in {folder}: {error.strerror}", "choose another folder"
        ) from None
    return list(contents)
