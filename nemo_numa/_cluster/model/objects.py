"""Reading fields from a Kubernetes object that no API server may have validated, such as a hand-written file.

A `Manifest` holds the raw object. Each reader declares the few fields that it needs as a subclass of `Part`, and
`Manifest.read` checks only those fields.
"""

import re
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import AliasPath, ConfigDict, Field, PlainValidator, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from nemo_numa._cluster.model.quantity import parse_quantity
from nemo_numa._files.validation import EMPTY, Expected, Schema, validate

_Part = TypeVar("_Part", bound="Part")


def as_text(value: object) -> str:
    """A number or a boolean is read as its JSON text, because a hand-written file may leave out the quotes."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict | list):
        raise Expected("text")
    return "" if value is None else str(value).lower()


def _flag(value: object) -> bool:
    return as_text(value).lower() in ("true", "yes", "on")


def _integer(value: object) -> int:
    if not re.fullmatch(r"-?[0-9]{1,19}", as_text(value)):
        raise Expected("a whole number")
    return int(as_text(value))


def _quantity(value: object) -> int:
    try:
        return parse_quantity(as_text(value))
    except ValueError:
        raise Expected("a quantity such as 4, 500m or 64Gi") from None


Text = Annotated[str, PlainValidator(as_text)]
Flag = Annotated[bool, PlainValidator(_flag)]
Integer = Annotated[int, PlainValidator(_integer)]
Number = Annotated[Integer, Field(ge=0)]
Quantity = Annotated[int, PlainValidator(_quantity)]  # In thousandths, so that 500m is 500 and 4 is 4000.


def at(*keys: str, default: Any = ...) -> Any:
    """Declare a field of a `Part` that lies some mappings deeper, such as `at("spec", "taints", default=())`."""
    return Field(default, validation_alias=AliasPath(*keys))


class Part(Schema):
    """A mapping in a Kubernetes object. `node_selector` reads the key `nodeSelector`."""

    model_config = ConfigDict(alias_generator=to_camel)

    @model_validator(mode="before")
    @classmethod
    def _check_paths(cls, value: object) -> object:
        for path in _paths(cls):
            value = _checked_along(path, value)
        return EMPTY if value is None else value  # Null may stand for a whole mapping, as an entry of a list.


@cache
def _paths(schema: type[Part]) -> list[list[Any]]:
    aliases = [field.validation_alias for field in schema.model_fields.values()]
    return [alias.path for alias in aliases if isinstance(alias, AliasPath)]


def _checked_along(path: list[str], value: object, depth: int = 0) -> object:
    """Refuse a level that is no mapping, and drop a null. pydantic would pass over the first, and refuse the second."""
    if value is None or depth == len(path):
        return value
    if not isinstance(value, dict):
        place = tuple(path[:depth])
        raise ValidationError.from_exception_data("", [{"type": "dict_type", "loc": place, "input": value}])
    fields = dict(value)
    if (inner := fields.pop(path[depth], None)) is not None:
        fields[path[depth]] = _checked_along(path, inner, depth + 1)
    return fields


@dataclass(frozen=True)
class Manifest:
    """An unchecked object, or a pod template within an object."""

    value: Any
    place: str  # For error messages, such as "Pod train in pod.yaml".
    kind: str = ""
    name: str = ""
    namespace: str = ""

    def read(self, schema: type[_Part]) -> _Part:
        return validate(schema, self.value, self.place)


class Named(Part):
    name: Text = ""


class WithSpec(Part):
    spec: dict[str, Any] = EMPTY


class _KindAndName(Part):
    kind: Text = ""
    name: Text = at("metadata", "name", default="")
    namespace: Text = at("metadata", "namespace", default="")


def as_object(value: Any, source: str, kind: str = "") -> Manifest:
    """Wrap a top-level object. `kind` is the default for the items of a List, which often leave their kind out."""
    identity = validate(_KindAndName, value, source)
    kind = identity.kind or kind
    label = f"{kind[:40]} {identity.name[:253]}".strip()
    place = f"{label} in {source}" if label else source
    return Manifest(value, place, kind, identity.name, identity.namespace)


def find_object(objects: list[Manifest], kind: str, name: str, namespace: str) -> Manifest | None:
    """The object of this kind and name. A namespace that either side leaves out matches any namespace."""
    named = [found for found in objects if (found.kind, found.name) == (kind, name)]
    exact = [found for found in named if found.namespace == (namespace or "default")]
    without_namespace = [found for found in named if not (namespace and found.namespace)]
    return next(iter(exact + without_namespace), None)
