"""Reading Kubernetes objects from a JSON or YAML file, which may hold one object, several documents, or Lists."""

import json
import re
from typing import Any

from nemo_numa._cluster.model.objects import Manifest, Part, as_object
from nemo_numa._cluster.model.yaml_values import load_documents, malformed, odd_spaces, too_complex
from nemo_numa._files.inputs import MIB, display_name, read_text
from nemo_numa._files.validation import Many
from nemo_numa._rank.errors import InputError

MAX_BYTES = 256 * MIB
MAX_YAML_BYTES = 32 * MIB  # YAML takes some twenty times as long to read.
# Time and memory grow with the number of values. Real kubectl output reaches the limits on bytes before these.
MAX_JSON_VALUES = 10_000_000
MAX_YAML_VALUES = 3_000_000
MAX_OBJECTS = 200_000  # Kubernetes supports 5,000 nodes and 150,000 pods.

_JSON_VALUE_MARKS = (",", "[", "{")
_YAML_VALUE_MARKS = (*_JSON_VALUE_MARKS, "\n", "- ")
_NOT_SPACE = re.compile(r"\S")


class _List(Part):
    items: Many[Any] = ()


def _check_values(text: str, marks: tuple[str, ...], limit: int, source: str) -> None:
    """Refuse a file with too many values. Counting punctuation takes a moment, where parsing would take minutes."""
    if sum(text.count(mark) for mark in marks) > limit:
        raise too_complex(source, f"holds more than the limit of {limit:,} values")


def _yaml_documents(text: str, source: str) -> list[Any]:
    if len(text) > MAX_YAML_BYTES:
        cause = f"{source} is larger than the limit for YAML, {MAX_YAML_BYTES // MIB} MiB"
        raise InputError("file-too-large", cause, "save it with kubectl get -o json")
    _check_values(text, _YAML_VALUE_MARKS, MAX_YAML_VALUES, source)
    return load_documents(text, source)


def _json_documents(text: str, source: str) -> list[Any]:
    """A file has several JSON documents if the output of two commands went into it."""
    _check_values(text, _JSON_VALUE_MARKS, MAX_JSON_VALUES, source)
    decoder = json.JSONDecoder(parse_float=str)
    documents: list[Any] = []
    end = 0
    try:
        while start := _NOT_SPACE.search(text, end):
            document, end = decoder.raw_decode(text, start.start())
            documents.append(document)
            _check_objects(len(documents), source)
    except RecursionError:
        raise too_complex(source, "is nested too deeply") from None
    except ValueError as error:
        if isinstance(error, json.JSONDecodeError) and text.startswith("\N{NO-BREAK SPACE}", error.pos):
            raise odd_spaces(source, error.lineno) from None
        raise malformed(source, f"not valid JSON ({error})") from None
    return documents


def _documents(text: str, source: str) -> list[Any]:
    first = _NOT_SPACE.search(text)
    if not first or first[0] not in "{[":
        return _yaml_documents(text, source)
    try:
        return _json_documents(text, source)
    except InputError as not_json:
        if not_json.code != "malformed-file" or len(text) > MIB:
            raise
        try:
            return _yaml_documents(text, source)  # YAML's flow style starts like JSON.
        except InputError as not_yaml:
            if not_yaml.code == "malformed-file":
                raise not_json from None
            raise


def _check_objects(count: int, source: str) -> None:
    if count > MAX_OBJECTS:
        raise too_complex(source, f"holds more than the limit of {MAX_OBJECTS:,} objects")


def parse_objects(text: str, source: str) -> list[Manifest]:
    """The objects in the file's order, with each List replaced by its items."""
    values: list[Any] = []
    for document in _documents(text, source):
        values += document if isinstance(document, list) else [document]
    _check_objects(len(values), source)

    objects: list[Manifest] = []
    pending = [(value, "") for value in reversed(values)]
    while pending:
        value, kind = pending.pop()
        if value is None:
            continue
        if not isinstance(value, dict):
            remedy = "save them with -o yaml or -o json"
            raise InputError("not-kubernetes", f"{source} holds no Kubernetes objects", remedy)
        found = as_object(value, source, kind)
        if "items" not in value:
            objects.append(found)
            continue
        items = found.read(_List).items
        _check_objects(len(objects) + len(pending) + len(items), source)
        item_kind = found.kind.removesuffix("List")
        pending += [(item, item_kind) for item in reversed(items)]
    return objects


def read_objects(path: str) -> list[Manifest]:
    return parse_objects(read_text(path, MAX_BYTES), display_name(path))
