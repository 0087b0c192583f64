"""Reading fields from a Kubernetes object that no API server may have validated, such as a hand-written file.

A `Manifest` holds the raw object. Each reader declares the few fields that it needs as a subclass of `Part`, and
`Manifest.read` checks only those fields.
"""

from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, PlainValidator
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


def _number(value: object) -> int:
    text = as_text(value) or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise Expected("a whole number")
    return int(text)


def _quantity(value: object) -> int:
    try:
        return parse_quantity(as_text(value))
    except ValueError:
        raise Expected("a quantity such as 4, 500m or 64Gi") from None


Text = Annotated[str, PlainValidator(as_text)]
Flag = Annotated[bool, PlainValidator(_flag)]
Number = Annotated[int, PlainValidator(_number)]
Quantity = Annotated[int, PlainValidator(_quantity)]  # In thousandths, so that 500m is 500 and 4 is 4000.


class Part(Schema):
    """A mapping in a Kubernetes object. `node_selector` reads the key `nodeSelector`."""

    model_config = ConfigDict(alias_generator=to_camel)
    null_is_empty = True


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


class _Metadata(Named):
    namespace: Text = ""


class WithSpec(Part):
    spec: dict[str, Any] = EMPTY


class _KindAndName(Part):
    kind: Text = ""
    metadata: _Metadata = EMPTY


def as_object(value: Any, source: str, kind: str = "") -> Manifest:
    """Wrap a top-level object. `kind` is the default for the items of a List, which often leave their kind out."""
    identity = validate(_KindAndName, value, source)
    kind = identity.kind or kind
    name = identity.metadata.name
    label = f"{kind[:40]} {name[:253]}".strip()
    place = f"{label} in {source}" if label else source
    return Manifest(value, place, kind, name, identity.metadata.namespace)


def find_object(objects: list[Manifest], kind: str, name: str, namespace: str) -> Manifest | None:
    """The object of this kind and name. A namespace that either side leaves out matches any namespace."""
    named = [found for found in objects if (found.kind, found.name) == (kind, name)]
    exact = [found for found in named if found.namespace == (namespace or "default")]
    without_namespace = [found for found in named if not (namespace and found.namespace)]
    return next(iter(exact + without_namespace), None)
