"""Evaluating device selectors, which are expressions in the Common Expression Language (CEL).

Google's CEL library does the work. This module gives it the variables and functions that the scheduler has.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import Any

from nemo_numa._cluster.dra.claims import Selector
from nemo_numa._cluster.dra.devices import Attribute, DeviceCatalog, DraDevice
from nemo_numa._cluster.model.quantity import parse_quantity
from nemo_numa._extras import import_extra

# In Kubernetes, device.attributes["dra.net"] is an empty map for a device that has no attribute in that domain. The
# library would fail there. So such look-ups go to a padded copy, with an empty map for each string in the expression.
_INDEXED = re.compile(r"\bdevice\.(attributes|capacity)(?=\s*\[)")
_TEXT = re.compile(r"""(?<=["'])[\w.-]+(?=["'])""")
_MISSING_KEY = re.compile(r'Key not found in map : "(.*)"')
_PREFIXES = re.compile(r"^(?:[A-Z_]+: |<input>:\S+ )+")


class Unevaluable(Exception):
    """We can't tell what the scheduler makes of a selector."""


class MissingKey(Exception):
    """A selector reads an attribute that the device lacks. The scheduler takes that for an error, and not for a no."""


# The library takes no opaque types from Python, so a quantity or a version is a pair of its type and its text.
def _quantity(text: str) -> list[str]:
    return ["quantity", str(parse_quantity(text))]


def _semver(text: str) -> list[str]:
    if not re.fullmatch(r"(?:(?:0|[1-9][0-9]*)\.){3}", f"{text}."):
        raise ValueError(f"{text} is no plain version")
    return ["version", text]


def _compare(left: list[str], right: list[str]) -> int:
    if left[0] != right[0]:
        raise ValueError(f"a {left[0]} is compared with a {right[0]}")
    first = [int(number) for number in left[1].split(".")]
    second = [int(number) for number in right[1].split(".")]
    if first == second:
        return 0
    return 1 if first > second else -1


def _includes(attribute: object, wanted: object) -> bool:
    """Kubernetes' `includes` lets one selector read an attribute that may be a single value or a list."""
    members = attribute if isinstance(attribute, list) else [attribute]
    return any(type(member) is type(wanted) and member == wanted for member in members)


@cache
def _environment() -> Any:
    cel = import_extra("cel_expr_python.cel", "cluster")
    text, number, flag = cel.Type.STRING, cel.Type.INT, cel.Type.BOOL
    pair = cel.Type.List(text)

    def declare(name: str, parameters: list[Any], result: Any, body: Any) -> Any:
        overload = cel.Overload(name, result, parameters, is_member=parameters[0] is pair, impl=body)
        return cel.FunctionDecl(name, [overload])

    functions = [
        declare("quantity", [text], pair, _quantity),
        declare("semver", [text], pair, _semver),
        declare("compareTo", [pair, pair], number, _compare),
        declare("isGreaterThan", [pair, pair], flag, lambda left, right: _compare(left, right) > 0),
        declare("isLessThan", [pair, pair], flag, lambda left, right: _compare(left, right) < 0),
        declare("major", [pair], number, lambda version: int(_semver(version[1])[1].split(".")[0])),
        declare("minor", [pair], number, lambda version: int(_semver(version[1])[1].split(".")[1])),
    ]
    # The library has no overload for any type, so `includes` is declared for each pair of types.
    scalars = {"text": text, "number": number, "flag": flag}
    overloads = []
    for target_name, target in {**scalars, "list": cel.Type.List(cel.Type.DYN)}.items():
        for name, scalar in scalars.items():
            overload_id = f"{target_name}_includes_{name}"
            overloads.append(cel.Overload(overload_id, flag, [target, scalar], is_member=True, impl=_includes))
    functions.append(cel.FunctionDecl("includes", overloads))

    variables = {"device.driver": text}
    for holder in ("device", "padded"):
        variables[f"{holder}.attributes"] = cel.Type.Map(text, cel.Type.Map(text, cel.Type.DYN))
        variables[f"{holder}.capacity"] = cel.Type.Map(text, cel.Type.Map(text, pair))
    extensions = [
        import_extra("cel_expr_python.ext.ext_bindings", "cluster").ExtBindings(),
        import_extra("cel_expr_python.ext.ext_optional", "cluster").ExtOptional(),
        import_extra("cel_expr_python.ext.ext_strings", "cluster").ExtStrings(),
    ]
    return cel.NewEnv(variables=variables, extensions=extensions, functions=functions)


def _unevaluable(expression: str, problem: object) -> Unevaluable:
    why = _PREFIXES.sub("", str(problem).partition("\n")[0]).removesuffix(" (in container '')")
    return Unevaluable(f"the selector `{' '.join(expression.split())[:120]}` can't be evaluated here ({why[:120]})")


@lru_cache(maxsize=1024)
def _program(expression: str) -> Any:
    return _environment().compile(_INDEXED.sub(r"padded.\1", expression))


def _as_cel(attribute: Attribute) -> object:
    if isinstance(attribute.value, tuple):
        return [_as_cel(Attribute(attribute.type, value)) for value in attribute.value]
    if attribute.type == "version":
        return ["version", attribute.value]
    return attribute.value


def _by_domain(values: dict[str, object]) -> dict[str, dict[str, object]]:
    """Turn {"dra.net/rdma": True} into {"dra.net": {"rdma": True}}, as selectors read it."""
    domains: dict[str, dict[str, object]] = {}
    for qualified, value in values.items():
        domain, _, name = qualified.partition("/")
        domains.setdefault(domain, {})[name] = value
    return domains


@lru_cache(maxsize=4096)
def _holds(expression: str, device: DraDevice) -> bool:
    driver, _pool, _name = device.id
    attributes = _by_domain({name: _as_cel(value) for name, value in device.attributes.items()})
    capacity = _by_domain({name: ["quantity", str(amount)] for name, amount in device.capacity.items()})
    padding: dict[str, dict[str, object]] = {domain: {} for domain in (driver, *_TEXT.findall(expression))}
    variables = {
        "device.driver": driver,
        "device.attributes": attributes,
        "device.capacity": capacity,
        "padded.attributes": padding | attributes,
        "padded.capacity": padding | capacity,
    }
    try:
        result = _program(expression).eval(data=variables).value()
    except (RuntimeError, TypeError, ValueError) as error:
        raise _unevaluable(expression, error) from None
    if isinstance(result, bool):
        return result
    if missing := _MISSING_KEY.search(str(result)):
        raise MissingKey(f"a selector reads {missing[1]}, which {device.name} lacks")
    raise _unevaluable(expression, f"it gives {result}")


def selects(selectors: Iterable[Selector], device: DraDevice) -> bool:
    """Whether the device passes all selectors. As in the scheduler, the first no ends the evaluation."""
    return all(_holds(selector.expression, device) for selector in selectors)


def class_members(catalog: DeviceCatalog, class_name: str, devices: Iterable[DraDevice]) -> Iterator[DraDevice]:
    """The devices that surely belong to the class. A device on which a selector fails is left out."""
    for device in devices:
        with contextlib.suppress(MissingKey, Unevaluable):
            if selects(catalog.classes[class_name].selectors, device):
                yield device
