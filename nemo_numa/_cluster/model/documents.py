"""Kubernetes objects from a file: JSON or YAML; one object, several documents, or Lists."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, ClassVar

import yaml

from nemo_numa._cluster.model.fields import Field, as_object, kind_name
from nemo_numa._common.inputs import COLOUR_CODE, MIB, display_name, read_text
from nemo_numa._rank.errors import InputError

MAX_BYTES = 256 * MIB
MAX_YAML_BYTES = 32 * MIB  # PyYAML is some fifty times slower than json.
MAX_YAML_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000

_SPACE = re.compile(r"\s*")
_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
_TAG = "tag:yaml.org,2002:"
_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_SafeLoader):  # type: ignore[misc]
    """Keeps scalars as they were written, since YAML 1.1 would turn a node named `no` or `1_0` into something else."""

    yaml_implicit_resolvers: ClassVar[dict[str, object]] = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag in (f"{_TAG}null", f"{_TAG}merge")]
        for first, resolvers in _SafeLoader.yaml_implicit_resolvers.items()
    }
    yaml_constructors: ClassVar[dict[str | None, object]] = {
        **{tag: _SafeLoader.yaml_constructors[tag] for tag in (None, f"{_TAG}null", f"{_TAG}seq", f"{_TAG}map")},
        **{_TAG + name: _SafeLoader.construct_yaml_str for name in ("str", "int", "float", "bool")},
    }


class _Open:
    """A mapping or list whose end the parser has not reached."""

    def __init__(self, anchor: str | None, start: int, is_mapping: bool) -> None:
        self.anchor = anchor
        self.start = start
        self.keys: set[str] | None = set() if is_mapping else None
        self.children = 0


def _check_yaml(text: str, source: str) -> None:
    """Refuse, before anything is built, what would exhaust the stack or the memory, or hide part of the file."""
    stack = [_Open(None, 0, False)]
    sizes: dict[str | None, int] = {}
    values = aliased = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            sizes[closed.anchor] = values - closed.start
        if not isinstance(event, yaml.NodeEvent):
            continue
        parent = stack[-1]
        if parent.keys is not None and parent.children % 2 == 0:
            if not isinstance(event, yaml.ScalarEvent) or event.value in ("", "~", "null", "Null", "NULL"):
                raise _malformed(source, "a key is not text", event.start_mark)
            if event.value in parent.keys and event.value != "<<":
                problem = f"the key {event.value[:40]!r} is repeated (is a --- missing between two objects?)"
                raise _malformed(source, problem, event.start_mark)
            parent.keys.add(event.value)
        parent.children += 1
        if isinstance(event, yaml.AliasEvent):
            aliased += sizes.get(event.anchor, 0)
            values += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            stack.append(_Open(event.anchor, values, isinstance(event, yaml.MappingStartEvent)))
            sizes[event.anchor] = MAX_ALIASED_VALUES + 1  # An alias inside its own anchor never ends.
        values += 1
        if len(stack) > MAX_YAML_DEPTH:
            raise _too_complex(source, f"is nested more than {MAX_YAML_DEPTH} deep")
        if aliased > MAX_ALIASED_VALUES:
            raise _too_complex(source, f"has aliases that expand to more than {MAX_ALIASED_VALUES:,} values")


def _malformed(source: str, problem: str, mark: Any = None) -> InputError:
    place = f"{source}, line {mark.line + 1}" if mark else source
    return InputError("malformed-file", f"{place}: {problem}", "correct it, or save it again with kubectl get -o json")


def _too_complex(source: str, problem: str) -> InputError:
    return InputError("file-too-complex", f"{source} {problem}", "check that it is the right file")


def _yaml_documents(text: str, source: str) -> list[Any]:
    if len(text) > MAX_YAML_BYTES:
        cause = f"{source} is larger than the limit for YAML, {MAX_YAML_BYTES // MIB} MiB"
        raise InputError("file-too-large", cause, "save it with kubectl get -o json")
    try:
        _check_yaml(text, source)
        return list(yaml.load_all(text, _Loader))
    except yaml.MarkedYAMLError as error:
        raise _malformed(source, f"not valid YAML ({error.problem})", error.problem_mark) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise _malformed(source, f"not valid YAML ({str(error).splitlines()[0]})") from None


def _json_documents(text: str) -> list[Any]:
    """Several, where the output of two commands went into one file."""
    decoder = json.JSONDecoder(parse_float=str)
    documents, position = [], 0
    while position < len(text):
        document, position = decoder.raw_decode(text, position)
        documents.append(document)
        position = _SPACE.match(text, position).end()  # type: ignore[union-attr]
    return documents


def _documents(text: str, source: str) -> list[Any]:
    if not text.lstrip().startswith(("{", "[")):
        return _yaml_documents(text, source)
    try:
        return _json_documents(text.lstrip())
    except RecursionError:
        raise _too_complex(source, "is nested too deeply") from None
    except ValueError as error:
        not_json = _malformed(source, f"not valid JSON ({error})")
    if len(text) > MIB:
        raise not_json
    try:
        return _yaml_documents(text, source)  # YAML's flow style starts like JSON.
    except InputError as error:
        raise (not_json if error.code == not_json.code else error) from None


def _flatten(document: Any, source: str) -> Iterator[Field]:
    pending = [(value, "") for value in reversed(document if isinstance(document, list) else [document])]
    while pending:
        value, kind = pending.pop()
        if value is None:
            continue
        if not isinstance(value, dict):
            raise InputError(
                "not-kubernetes", f"{source} holds no Kubernetes objects", "save them with -o yaml or -o json"
            )
        found = as_object(value, source, kind)
        if "items" in value:
            item_kind = kind_name(found).removesuffix("List")
            pending += [(item.value, item_kind) for item in reversed(found["items"].elements())]
        else:
            yield found


def parse_objects(text: str, source: str) -> list[Field]:
    text = COLOUR_CODE.sub("", text)
    if text.lstrip().startswith("```"):  # Pasted from Markdown.
        text = _FENCE.sub("", text)
    documents = _documents(text, source)
    return [found for document in documents for found in _flatten(document, source)]


def read_objects(path: str) -> list[Field]:
    return parse_objects(read_text(path, MAX_BYTES), display_name(path))
