"""Where a pod may go, whatever it requests: node selector, required node affinity and tolerations."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field

from nemo_numa._cluster.model.fields import Field

_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")


@dataclass(frozen=True)
class Taint:
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


@dataclass(frozen=True)
class Toleration:
    key: str = ""
    value: str | None = None  # None is any value.
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return self.key in ("", taint.key) and self.value in (None, taint.value) and self.effect in ("", taint.effect)


@dataclass(frozen=True)
class Requirement:
    label: str | None  # None is the node's name.
    operator: str
    values: tuple[str, ...]

    def holds(self, name: str, labels: dict[str, str]) -> bool:
        value = name if self.label is None else labels.get(self.label)
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0


@dataclass(frozen=True)
class Constraints:
    selector: dict[str, str] = field(default_factory=dict)
    terms: tuple[tuple[Requirement, ...], ...] = ()  # One must hold in full.
    tolerations: tuple[Toleration, ...] = (Toleration(),)  # Where they aren't known, taints are not held against it.

    def mismatch(self, name: str, labels: dict[str, str]) -> str | None:
        for key, value in self.selector.items():
            if labels.get(key) != value:
                return f"the node lacks the label {key}={value}, which the pod selects"
        if self.terms and not any(term and all(need.holds(name, labels) for need in term) for term in self.terms):
            return "the node does not match the pod's required node affinity"
        return None

    def untolerated(self, taints: tuple[Taint, ...], requested: Container[str]) -> Taint | None:
        for taint in taints:
            # GPU clusters run the ExtendedResourceToleration admission plugin, which adds these tolerations.
            added = taint.key in requested and taint.effect == "NoSchedule"
            if not added and not any(toleration.tolerates(taint) for toleration in self.tolerations):
                return taint
        return None


def _read_requirement(expression: Field, label: str | None) -> Requirement:
    if expression["operator"].text() not in _OPERATORS:
        raise expression["operator"].expected(f"one of {', '.join(_OPERATORS)}")
    values = tuple(value.text() for value in expression["values"].elements())
    return Requirement(label, expression["operator"].text(), values)


def _read_term(term: Field) -> tuple[Requirement, ...]:
    on_labels = [_read_requirement(item, item["key"].text()) for item in term["matchExpressions"].elements()]
    return (*on_labels, *(_read_requirement(item, None) for item in term["matchFields"].elements()))


def _read_toleration(toleration: Field) -> Toleration:
    value = None if toleration["operator"].text() == "Exists" else toleration["value"].text()
    return Toleration(toleration["key"].text(), value, toleration["effect"].text())


def read_constraints(spec: Field) -> Constraints:
    required = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return Constraints(
        spec["nodeSelector"].texts(),
        tuple(map(_read_term, required["nodeSelectorTerms"].elements())),
        tuple(map(_read_toleration, spec["tolerations"].elements())),
    )
