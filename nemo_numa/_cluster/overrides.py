"""Translating a TrainJob's pod settings into the field that each version of Kubeflow Trainer takes.

That field is called the form here. NeMo-Run always sends `podTemplateOverrides`.
"""

import copy
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

from nemo_numa._cluster.names import TRAINER_JOB, Object

SENT_FORM = "podTemplateOverrides"
VERSION_BY_FORM = {SENT_FORM: "2.1", "runtimePatches": "2.2 or later", "podSpecOverrides": "2.0"}
MANAGER = "nemo-numa"  # Each runtime patch names the program that made it.


def contains(whole: Any, part: Any) -> bool:
    """Whether `whole` has all that `part` has, at any depth. The order of a list's items does not matter."""
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(contains(whole.get(key), value) for key, value in part.items())
    if isinstance(part, list) and isinstance(whole, list):
        return all(_has_item(whole, wanted) for wanted in part)
    return bool(whole == part)


def _has_item(items: list[Any], wanted: Any) -> bool:
    return any(contains(item, wanted) for item in items)


def requested_settings(job: Object) -> Iterator[tuple[str, Object]]:
    """Each pod setting that the job asks for, as its path in the job and a pod template with only that setting."""
    for index, entry in enumerate(job["spec"].get(SENT_FORM) or ()):
        for section in ("metadata", "spec"):
            for key, value in entry.get(section, {}).items():
                yield f"spec.{SENT_FORM}[{index}].{section}.{key}", {section: {key: value}}
    if context := job["spec"]["trainer"].get("securityContext"):
        container = {"name": TRAINER_JOB, "securityContext": context}
        yield "spec.trainer.securityContext", {"spec": {"containers": [container]}}


def merge(first: Any, second: Any) -> Any:
    """Lay `second` over `first`. Lists are merged by their items' names, as Kubernetes merges volumes."""
    if isinstance(first, dict) and isinstance(second, dict):
        merged = dict(first)
        for key, value in second.items():
            merged[key] = merge(first.get(key), value)
        return merged
    if isinstance(first, list) and isinstance(second, list):
        items = list(first)
        for item in second:
            identities = list(map(_identity, items))
            if _identity(item) in identities:
                place = identities.index(_identity(item))
                items[place] = merge(items[place], item)
            else:
                items.append(item)
        return items
    return copy.deepcopy(second)


def _identity(item: object) -> object:
    if not isinstance(item, dict):
        return item
    return item.get("mountPath") or item.get("name") or item  # One volume may be mounted at several paths.


def as_entry(form: str, template: Object) -> Object:
    """Wrap a template for the ranks' pod as one entry of `runtimePatches` or `podSpecOverrides`."""
    if form == "runtimePatches":
        job = {"name": TRAINER_JOB, "template": {"spec": {"template": template}}}
        return {"manager": MANAGER, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [job]}}}}
    # podSpecOverrides has no metadata. It is sent all the same, so that the dry run reports it as dropped.
    metadata = {"metadata": template["metadata"]} if "metadata" in template else {}
    return {"targetJobs": [{"name": TRAINER_JOB}], **metadata, **template.get("spec", {})}


def with_templates(form: str, entries: list[Object], templates: Iterable[Object]) -> list[Object]:
    """`entries`, followed by one entry of ours that holds all the templates. Trainer allows one for each manager."""
    ours = [entry for entry in entries if entry.get("manager") == MANAGER]
    theirs = [entry for entry in entries if entry not in ours]
    ours.append(as_entry(form, reduce(merge, templates)))
    return [*theirs, reduce(merge, ours)]
