"""`cluster render`: writing an installation as files, to commit to a GitOps repository."""

import shlex
from dataclasses import dataclass, field

from nemo_numa._cluster.gpus import DEFAULT_VENDOR
from nemo_numa._cluster.names import Object, Policy
from nemo_numa._cluster.schedulers import PROFILES
from nemo_numa._cluster.schedulers.numa_scheduler import NEWEST_KUBERNETES
from nemo_numa._cluster.settings import InstallSettings
from nemo_numa._cluster.setup import manifests
from nemo_numa._cluster.yaml_text import to_yaml
from nemo_numa._rank.errors import Notice, one_line

_EXPORTER_FILE = "resource-exporter.yaml"
_KUBELET_NOTES = (
    "Merge this into the kubelet configuration of the GPU nodes. It is not applied with kubectl.",
    "single-numa-node refuses every pod that needs two NUMA nodes. Nodes for whole-node pods need best-effort.",
    "reservedMemory must equal kubeReserved + systemReserved + evictionHard's memory, or the kubelet won't start.",
    "On a running node: drain it, and delete cpu_manager_state and memory_manager_state in /var/lib/kubelet.",
)


@dataclass
class Rendering:
    files: dict[str, str] = field(default_factory=dict)
    commands: list[str] = field(default_factory=list)  # The user runs these in the folder, in order.
    warnings: list[Notice] = field(default_factory=list)

    def add_file(self, name: str, notes: tuple[str, ...], *documents: Object) -> None:
        heading = "".join(f"# {one_line(note)}\n" for note in notes)
        self.files[name] = heading + to_yaml(*documents)

    def add_step(self, name: str, command: str, *documents: Object) -> None:
        """Add a file whose first line is a comment with the command that applies the file."""
        self.add_file(name, (command,), *documents)
        self.commands.append(command)


def render_files(settings: InstallSettings, kubernetes_version: str | None) -> Rendering:
    profile = PROFILES[settings.scheduler]
    settings = settings.for_gpus_of(DEFAULT_VENDOR)
    settings = profile.for_kubelets(settings, [kubernetes_version or settings.chart_version or NEWEST_KUBERNETES])
    rendering = Rendering()
    rendering.add_step("namespace.yaml", "kubectl apply -f namespace.yaml", manifests.namespace(settings))
    for release in profile.releases(settings, kubernetes_version or NEWEST_KUBERNETES):
        name = f"{release.name}.values.yaml"
        command = shlex.join(["helm", *release.arguments(settings.namespace, name)])
        rendering.add_step(name, command, release.values)
    if exporter := profile.exporter_manifests(settings):
        rendering.add_step(_EXPORTER_FILE, f"kubectl apply -f {_EXPORTER_FILE}", *exporter)
    kubelet = manifests.kubelet_settings(settings.scheduler, settings.policy)
    rendering.add_file("kubelet-config.yaml", _KUBELET_NOTES, kubelet)

    if profile.follows_kubernetes_version and not (kubernetes_version or settings.chart_version):
        cause = f"the scheduler's version is for Kubernetes {NEWEST_KUBERNETES}; name yours with --kubernetes-version"
        rendering.warnings.append(Notice("version-assumed", cause, "kubectl version shows it"))
    if profile.default_exporter_warning and not settings.exporter_image:
        rendering.warnings.append(profile.default_exporter_warning)
    if settings.policy is not Policy.NONE:
        rendering.warnings.append(manifests.MANY_NUMA_NODES)
    return rendering
