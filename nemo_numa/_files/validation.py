"""Checks the shape of JSON and YAML data. pydantic does the checking, and this file words the errors."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from nemo_numa._rank.errors import InputError

_Item = TypeVar("_Item")
_Schema = TypeVar("_Schema", bound="Schema")

# A list that stops at its first bad entry, so that a million bad entries cost one error.
Many = Annotated[tuple[_Item, ...], Field(fail_fast=True)]
EMPTY: Any = {}  # The default of a mapping, or of a nested schema that then takes its own defaults.

_SHOWN = 40  # Characters of a bad value.
_EXPECTED_BY_ERROR_TYPE = {
    "bool_type": "true or false",
    "dict_type": "a mapping",
    "model_type": "a mapping",
    "string_type": "text",
    "tuple_type": "a list",
}


class Expected(ValueError):
    """Raised by a validator, with what the value must be: `Expected("a whole number")`."""


class Misplaced(ValueError):
    """Raised by a validator, with a key that does not belong in its mapping, the problem and the remedy."""


class Schema(BaseModel):
    """The fields that we read from a mapping. Other keys are passed over, and null counts as absent."""

    model_config = ConfigDict(frozen=True, defer_build=True, validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: object) -> object:
        if not isinstance(value, dict):
            return value
        return cls.prepare({key: field for key, field in value.items() if field is not None})

    @classmethod
    def prepare(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """A subclass's chance to drop or refuse keys, before their values are checked."""
        return fields

    @classmethod
    def refusal(cls, place: str, path: str, found: str | None, expected: str) -> InputError:
        """The error for a bad field. `path` is such as spec.containers[0].name. `found` is None if it is missing."""
        if found is None:
            return invalid_object(place, f"{path} is missing", "add that field")
        return invalid_object(place, f"{path} is {found}, but must be {expected}")


def invalid_object(place: str, problem: str, remedy: str = "correct that field") -> InputError:
    return InputError("invalid-object", f"{place}: {problem.strip()}", remedy)


def validate(schema: type[_Schema], value: object, place: str) -> _Schema:
    """`value` as a `schema`, or an InputError that names `place` and the path to the first bad field."""
    try:
        return schema.model_validate(value)
    except ValidationError as failure:
        error = failure.errors(include_url=False)[0]
    raised = error.get("ctx", {}).get("error")
    if isinstance(raised, Misplaced):
        key, problem, remedy = raised.args
        raise invalid_object(place, f"{_path(*error['loc'], key)} {problem}", remedy)
    found = None if error["type"] == "missing" else _shown(error["input"])
    expected = str(raised or _EXPECTED_BY_ERROR_TYPE.get(error["type"], error["msg"].removeprefix("Input should be ")))
    raise schema.refusal(place, _path(*error["loc"]), found, expected)


def _path(*steps: str | int) -> str:
    path = ""
    for step in steps:
        if isinstance(step, int):
            path += f"[{step}]"
        elif step != "[key]":  # pydantic's mark that the fault is in the key before it.
            path += f".{step[:253]}"
    return path.removeprefix(".")


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list):
        return "a list"
    return "null" if value is None else repr(str(value)[:_SHOWN])
