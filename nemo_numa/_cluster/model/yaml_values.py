"""Reading YAML documents into mappings, lists, text and None, from the events of PyYAML's parser.

`yaml.load` won't do for a cluster's objects, because it first builds a tree of the whole file. On scripts/bench-fit's
3,000 nodes, its C loader takes 4.6 times the memory that JSON takes, and the target is 3 times. It also expands aliases
without limit, lets a repeated key hide another, and turns a node named `no` into False.
"""

import re
import sys
from dataclasses import dataclass, field
from typing import Any

import yaml

from nemo_numa._rank.errors import InputError

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000

_LOADER: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULL_TAG = "tag:yaml.org,2002:null"
_PLAIN_TAGS = {None, "!", _NULL_TAG} | {
    f"tag:yaml.org,2002:{name}" for name in ["map", "seq", "str", "int", "float", "bool"]
}
_NULLS = ("", "~", "null", "Null", "NULL")
_MERGE_KEY = "<<"
_KEY_BEFORE_ODD_SPACE = re.compile(r"^[ -]*[\w./]+:\N{NO-BREAK SPACE}", re.MULTILINE)


def malformed(source: str, problem: str, line: int | None = None) -> InputError:
    place = f"{source}, line {line}" if line else source
    return InputError("malformed-file", f"{place}: {problem}", "correct it, or save it again with kubectl get -o json")


def odd_indentation(source: str, line: int) -> InputError:
    return _odd_spaces(source, line, "it is indented with")


def _odd_spaces(source: str, line: int, where: str) -> InputError:
    cause = f"{source}, line {line}: {where} no-break spaces, as in text copied from a web page"
    return InputError("malformed-file", cause, "replace them with ordinary spaces")


def too_complex(source: str, problem: str) -> InputError:
    return InputError("file-too-complex", f"{source} {problem}", "check that it is the right file")


@dataclass
class _Open:
    """A mapping or list whose end the parser has not reached."""

    value: Any
    anchor: str | None = None
    values_before: int = 0
    key: str | None = None  # The key that waits for its value.
    merged: dict[str, Any] = field(default_factory=dict)


class _DocumentBuilder:
    """Builds the documents as the parser's events come in."""

    def __init__(self, source: str) -> None:
        self.documents: list[Any] = []
        self._source = source
        self._stack = [_Open(self.documents)]
        self._anchors: dict[str, tuple[Any, int]] = {}  # Each anchor's value, and how many values it contains.
        self._values = 0
        self._aliased_values = 0

    def take(self, event: Any) -> None:
        if getattr(event, "tag", None) not in _PLAIN_TAGS:
            raise self._malformed(event, f"the tag {event.tag[:60]!r} has no place in a Kubernetes object")
        if isinstance(event, yaml.ScalarEvent):
            self._scalar(event)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._open(event)
        elif isinstance(event, yaml.CollectionEndEvent):
            self._close(event)
        elif isinstance(event, yaml.AliasEvent):
            self._alias(event)

    def _scalar(self, event: Any) -> None:
        is_bare = event.implicit[0]
        if is_bare and event.value[:1].isspace() and self._awaits_key():  # YAML takes U+00A0 for a letter.
            raise odd_indentation(self._source, event.start_mark.line + 1)
        is_null = event.tag == _NULL_TAG or (is_bare and event.value in _NULLS)
        value = None if is_null else sys.intern(event.value)
        if event.anchor:
            self._anchors[event.anchor] = value, 1
        self._values += 1
        self._add(value, event)

    def _open(self, event: Any) -> None:
        value: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
        self._stack.append(_Open(value, event.anchor, self._values))
        self._values += 1
        if event.anchor:
            self._anchors[event.anchor] = value, MAX_ALIASED_VALUES + 1  # An alias inside its own anchor never ends.
        if len(self._stack) > MAX_DEPTH:
            raise too_complex(self._source, f"is nested more than {MAX_DEPTH} deep")

    def _close(self, event: Any) -> None:
        closed = self._stack.pop()
        value = closed.merged | closed.value if closed.merged else closed.value
        if closed.anchor:
            self._anchors[closed.anchor] = value, self._values - closed.values_before
        self._add(value, event)

    def _alias(self, event: Any) -> None:
        if event.anchor not in self._anchors:
            raise self._malformed(event, f"not valid YAML (the alias {event.anchor[:40]!r} has no anchor)")
        value, size = self._anchors[event.anchor]
        self._values += size
        self._aliased_values += size
        if self._aliased_values > MAX_ALIASED_VALUES:
            raise too_complex(self._source, f"has aliases that expand to more than {MAX_ALIASED_VALUES:,} values")
        self._add(value, event)

    def _awaits_key(self) -> bool:
        parent = self._stack[-1]
        return isinstance(parent.value, dict) and parent.key is None

    def _add(self, value: Any, event: Any) -> None:
        """Put a finished value into the open list or mapping. In a mapping, keys and values take turns."""
        parent = self._stack[-1]
        if isinstance(parent.value, list):
            parent.value.append(value)
        elif parent.key is None:
            self._check_key(value, parent.value, event)
            parent.key = value
        elif parent.key == _MERGE_KEY:
            self._merge(value, parent.merged, event)
            parent.key = None
        else:
            parent.value[parent.key] = value
            parent.key = None

    def _check_key(self, key: Any, mapping: dict[str, Any], event: Any) -> None:
        if not isinstance(key, str):
            raise self._malformed(event, "a key is not text")
        if key in mapping:
            raise self._malformed(event, f"the key {key[:40]!r} is repeated (is a --- missing between two objects?)")

    def _merge(self, value: Any, merged: dict[str, Any], event: Any) -> None:
        mappings = value if isinstance(value, list) else [value]
        for mapping in reversed(mappings):  # In a list of mappings, the first wins.
            if not isinstance(mapping, dict):
                raise self._malformed(event, "not valid YAML (<< takes only mappings)")
            merged.update(mapping)

    def _malformed(self, event: Any, problem: str) -> InputError:
        return malformed(self._source, problem, event.start_mark.line + 1)


def load_documents(text: str, source: str) -> list[Any]:
    builder = _DocumentBuilder(source)
    try:
        for event in yaml.parse(text, _LOADER):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        if key := _KEY_BEFORE_ODD_SPACE.search(text):  # The parser stumbles only on a later line.
            raise _odd_spaces(source, text.count("\n", 0, key.start()) + 1, "its key is followed by") from None
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise malformed(source, f"not valid YAML ({error.problem})", line) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise malformed(source, f"not valid YAML ({str(error).splitlines()[0]})") from None
    return builder.documents
