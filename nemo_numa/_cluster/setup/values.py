"""Our Helm values. The charts ignore keys that they don't know, so check a new one against the chart's source."""

from __future__ import annotations

import posixpath

import yaml

from nemo_numa._cluster.fit.topology_match import Strategy
from nemo_numa._cluster.names import Object, Scheduler
from nemo_numa._cluster.setup.settings import Image, Settings

ANY_TAINT = [{"operator": "Exists"}]  # A GPU node without a topology object takes pods unchecked.
_VOLCANO_IMAGES = {"controller": "vc-controller-manager", "admission": "vc-webhook-manager"}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    # Go reads more plain words as numbers and booleans than PyYAML does: 1e3, 0o7, y and n.
    ambiguous = text.lower() in ("y", "n") or text[:1].isdigit()
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else '"' if ambiguous else None)


_Dumper.add_representer(str, _represent_text)


def to_yaml(*documents: Object) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False)


def nfd_values(settings: Settings, *, create_crd: bool) -> Object:
    image = settings.exporter_image
    return {
        **({"image": {"repository": f"{image.registry}/{image.repository}", "tag": image.tag}} if image else {}),
        # Node labelling stays with whoever does it now, usually the GPU Operator's own NFD.
        "master": {"enable": False},
        "worker": {"enable": False},
        "gc": {"enable": False},
        "postDeleteCleanup": False,  # It would strip that NFD's labels from the nodes.
        "topologyUpdater": {
            "enable": True,
            "createCRDs": create_crd,
            "updateInterval": "15s",
            "nodeSelector": settings.gpu_selector,
            "tolerations": ANY_TAINT,
        },
    }


def scheduler_plugins_values(settings: Settings) -> Object:
    plugin = Scheduler.NUMA.plugin
    return {
        "scheduler": {
            "name": Scheduler.NUMA.value,
            **({"image": str(settings.scheduler_image)} if settings.scheduler_image else {}),
            "command": ["/bin/kube-scheduler", "--v=3"],  # The level of the plugin's verdicts, which verify collects.
            "replicaCount": 1,
            "leaderElect": False,
            "nodeSelector": settings.infra_selector,
            "tolerations": list(settings.infra_tolerations),
        },
        "controller": {"replicaCount": 0},  # It serves other plugins.
        # The chart disables PrioritySort by default, and a scheduler without a queue sort exits.
        "plugins": {"enabled": [plugin], "disabled": []},
        "pluginConfig": [{"name": plugin, "args": {"scoringStrategy": {"type": Strategy.MOST_ALLOCATED.value}}}],
    }


def _volcano_images(image: Image) -> Object:
    """The chart has one registry for all its images, so away from Docker Hub the others must lie beside this one."""
    basic = {"scheduler_image_name": image.repository, "scheduler_image_tag_version": image.tag}
    if image.registry != "docker.io":
        folder = posixpath.dirname(image.repository)
        basic |= {f"{part}_image_name": posixpath.join(folder, name) for part, name in _VOLCANO_IMAGES.items()}
        basic |= {"image_registry": image.registry, "image_tag_version": image.tag.partition("@")[0]}
    return basic


def volcano_values(settings: Settings) -> Object:
    # The override replaces the whole configuration, so the stock plugins are named again.
    first = [{"name": "priority"}, {"name": "gang", "enablePreemptable": False}, {"name": "conformance"}]
    second: list[Object] = [
        {"name": "overcommit"},
        {"name": "drf", "enablePreemptable": False},
        *({"name": name} for name in ("predicates", "proportion", "nodeorder", "binpack")),
        {"name": Scheduler.VOLCANO.plugin, "arguments": {"weight": 10}},
    ]
    configuration = {"actions": "enqueue, allocate, backfill", "tiers": [{"plugins": first}, {"plugins": second}]}
    return {
        **({"basic": _volcano_images(settings.scheduler_image)} if settings.scheduler_image else {}),
        "custom": {
            "scheduler_config_override": to_yaml(configuration),
            "scheduler_log_level": 4,  # The level of the plugin's hints and scores, which verify collects.
            "default_ns": settings.infra_selector,
            "default_tolerations": list(settings.infra_tolerations),
        },
    }
