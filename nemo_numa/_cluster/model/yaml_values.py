"""Reading YAML documents into mappings, lists, text and None, from the events of PyYAML's parser.

`yaml.load` won't do for a cluster's objects, because it first builds a tree of the whole file. On scripts/bench-fit's
3,000 nodes, its C loader takes 4.6 times the memory that JSON takes, and the target is 3 times. It also expands aliases
without limit, lets a repeated key hide another, and turns a node named `no` into False.
"""

import re
import sys
from collections.abc import Iterator
from itertools import takewhile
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


def odd_spaces(source: str, line: int, where: str = "it is indented with") -> InputError:
    cause = f"{source}, line {line}: {where} no-break spaces, as in text copied from a web page"
    return InputError("malformed-file", cause, "replace them with ordinary spaces")


def too_complex(source: str, problem: str) -> InputError:
    return InputError("file-too-complex", f"{source} {problem}", "check that it is the right file")


def _is_bare(event: Any) -> bool:
    """Whether the event is a scalar with neither quotes nor a tag."""
    return isinstance(event, yaml.ScalarEvent) and event.implicit[0]


class _Reader:
    """Builds each value from its first event and the events that follow."""

    def __init__(self, text: str, source: str) -> None:
        self._events = yaml.parse(text, _LOADER)
        self._source = source
        self._anchors: dict[str, tuple[Any, int]] = {}  # Each anchor's value, and how many values it contains.
        self._values = 0
        self._aliased_values = 0

    def documents(self) -> list[Any]:
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        return [self._value(next(self._events), depth=1) for _ in starts]

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if event.tag not in _PLAIN_TAGS:
            raise self._malformed(event, f"the tag {event.tag[:60]!r} has no place in a Kubernetes object")
        values_before = self._values
        self._values += 1
        if event.anchor:
            self._anchors[event.anchor] = None, MAX_ALIASED_VALUES + 1  # An alias inside its own anchor never ends.

        value: Any
        if isinstance(event, yaml.ScalarEvent):
            is_null = event.tag == _NULL_TAG or (_is_bare(event) and event.value in _NULLS)
            value = None if is_null else sys.intern(event.value)
        elif depth >= MAX_DEPTH:
            raise too_complex(self._source, f"is nested more than {MAX_DEPTH} deep")
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._entries()]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - values_before
        return value

    def _entries(self) -> Iterator[Any]:
        """The first event of each entry in the open list or mapping."""
        return takewhile(lambda event: not isinstance(event, yaml.CollectionEndEvent), self._events)

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for event in self._entries():
            key = self._value(event, depth)
            if not isinstance(key, str):
                raise self._malformed(event, "a key is not text")
            if key[:1].isspace() and _is_bare(event):  # YAML takes U+00A0 for a letter.
                raise odd_spaces(self._source, event.start_mark.line + 1)
            if key in own:
                problem = f"the key {key[:40]!r} is repeated (is a --- missing between two objects?)"
                raise self._malformed(event, problem)
            value = self._value(next(self._events), depth)
            if key == _MERGE_KEY:
                self._merge(value, merged, event)
            else:
                own[key] = value
        return merged | own if merged else own

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._malformed(event, f"not valid YAML (the alias {event.anchor[:40]!r} has no anchor)")
        value, size = self._anchors[event.anchor]
        self._values += size
        self._aliased_values += size
        if self._aliased_values > MAX_ALIASED_VALUES:
            raise too_complex(self._source, f"has aliases that expand to more than {MAX_ALIASED_VALUES:,} values")
        return value

    def _merge(self, value: Any, merged: dict[str, Any], event: Any) -> None:
        mappings = value if isinstance(value, list) else [value]
        for mapping in reversed(mappings):  # In a list of mappings, the first wins.
            if not isinstance(mapping, dict):
                raise self._malformed(event, "not valid YAML (<< takes only mappings)")
            merged.update(mapping)

    def _malformed(self, event: Any, problem: str) -> InputError:
        return malformed(self._source, problem, event.start_mark.line + 1)


def load_documents(text: str, source: str) -> list[Any]:
    try:
        return _Reader(text, source).documents()
    except yaml.MarkedYAMLError as error:
        if key := _KEY_BEFORE_ODD_SPACE.search(text):  # The parser stumbles only on a later line.
            raise odd_spaces(source, text.count("\n", 0, key.start()) + 1, "its key is followed by") from None
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise malformed(source, f"not valid YAML ({error.problem})", line) from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise malformed(source, f"not valid YAML ({str(error).splitlines()[0]})") from None
