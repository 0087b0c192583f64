"""Pod overrides in the form that each Trainer version takes. NeMo-Run writes only that of 2.1."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator
from typing import Any

from nemo_numa._cluster.names import TRAINER_JOB, Object

SENT_FORM = "podTemplateOverrides"
MANAGER = "nemo-numa"  # Trainer keys runtime patches by who made them.

Path = tuple[str | int, ...]


def parse_path(text: str) -> Path:
    """From the API server's spelling, such as spec.podTemplateOverrides[0].spec.schedulerName."""
    return tuple(int(index) if index else key for index, key in re.findall(r"\[(\d+)\]|([^.\[\]]+)", text))


def format_path(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")


def contains(whole: Any, part: Any) -> bool:
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(contains(whole.get(key), value) for key, value in part.items())
    if isinstance(part, list):
        return isinstance(whole, list) and all(any(contains(have, want) for have in whole) for want in part)
    return bool(whole == part)


def requested_settings(job: Object) -> Iterator[tuple[Path, Object]]:
    """Each pod setting that the job asks for: where it stands, and a pod template that holds it alone."""
    for index, entry in enumerate(job["spec"].get(SENT_FORM) or ()):
        for section in ("metadata", "spec"):
            for key, value in entry.get(section, {}).items():
                yield ("spec", SENT_FORM, index, section, key), {section: {key: value}}
    if context := job["spec"]["trainer"].get("securityContext"):
        container = {"name": TRAINER_JOB, "securityContext": context}
        yield ("spec", "trainer", "securityContext"), {"spec": {"containers": [container]}}


def merge(first: Any, second: Any) -> Any:
    """Mappings by key; lists by their items' names, as Kubernetes merges containers and volumes."""
    if isinstance(first, dict) and isinstance(second, dict):
        return {**first, **{key: merge(first.get(key), value) for key, value in second.items()}}
    if isinstance(first, list) and isinstance(second, list):
        merged = list(first)
        for item in second:
            twins = (place for place, other in enumerate(merged) if _identity(other) == _identity(item))
            if (place := next(twins, None)) is None:
                merged.append(item)
            else:
                merged[place] = merge(merged[place], item)
        return merged
    return copy.deepcopy(second)


def _identity(item: object) -> object:
    # One volume may be mounted at several paths.
    return (item.get("mountPath") or item.get("name") or item) if isinstance(item, dict) else item


def as_entry(form: str, template: Object) -> Object:
    """One entry of `runtimePatches` or `podSpecOverrides` for the ranks' pod template."""
    if form == "runtimePatches":
        job = {"name": TRAINER_JOB, "template": {"spec": {"template": template}}}
        return {"manager": MANAGER, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [job]}}}}
    metadata = {"metadata": template["metadata"]} if "metadata" in template else {}  # For the server to refuse.
    return {"targetJobs": [{"name": TRAINER_JOB}], **metadata, **template.get("spec", {})}
