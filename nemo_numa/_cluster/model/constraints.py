"""The rules that keep a pod off a node whatever the pod requests: node selector, node affinity and taints."""

from collections.abc import Container
from dataclasses import dataclass, field

from pydantic import field_validator

from nemo_numa._cluster.model.objects import Part, Text
from nemo_numa._files.validation import EMPTY, Expected, Many

_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")


class Taint(Part):
    key: Text = ""
    value: Text = ""
    effect: Text = ""

    def __str__(self) -> str:
        if self.value:
            return f"{self.key}={self.value}:{self.effect}"
        return f"{self.key}:{self.effect}"


class Toleration(Part):
    key: Text = ""  # An empty key tolerates any key.
    operator: Text = "Equal"
    value: Text = ""
    effect: Text = ""  # An empty effect tolerates any effect.

    def tolerates(self, taint: Taint) -> bool:
        value_matches = self.operator == "Exists" or self.value == taint.value
        return value_matches and self.key in ("", taint.key) and self.effect in ("", taint.effect)


class Requirement(Part):
    key: Text = ""
    operator: Text = ""
    values: Many[Text] = ()

    @field_validator("operator")
    @classmethod
    def _is_known(cls, operator: str) -> str:
        if operator not in _OPERATORS:
            raise Expected(f"one of {', '.join(_OPERATORS)}")
        return operator

    def holds(self, value: str | None) -> bool:
        """`value` is the node's label, or None if the node lacks the label."""
        if self.operator == "In":
            return value in self.values
        if self.operator == "NotIn":
            return value not in self.values
        if self.operator == "Exists":
            return value is not None
        if self.operator == "DoesNotExist":
            return value is None
        try:
            number, bound = int(value or ""), int(self.values[0])
        except (ValueError, IndexError):
            return False
        return number > bound if self.operator == "Gt" else number < bound


class Term(Part):
    match_expressions: Many[Requirement] = ()
    match_fields: Many[Requirement] = ()  # The one field that Kubernetes allows here is the node's name.

    def matches(self, name: str, labels: dict[str, str]) -> bool:
        """An empty term matches no node."""
        answers = [need.holds(labels.get(need.key)) for need in self.match_expressions]
        answers += [need.holds(name) for need in self.match_fields]
        return bool(answers) and all(answers)


class NodeSelector(Part):
    node_selector_terms: Many[Term] = ()

    def matches(self, name: str, labels: dict[str, str] | None) -> bool | None:
        """Whether the node is selected. None if the answer depends on labels that aren't known."""
        if labels is None and any(term.match_expressions for term in self.node_selector_terms):
            return None
        return any(term.matches(name, labels or {}) for term in self.node_selector_terms)


class _NodeAffinity(Part):
    required_during_scheduling_ignored_during_execution: NodeSelector = EMPTY


class Affinity(Part):
    node_affinity: _NodeAffinity = EMPTY

    @property
    def required_terms(self) -> tuple[Term, ...]:
        return self.node_affinity.required_during_scheduling_ignored_during_execution.node_selector_terms


@dataclass(frozen=True)
class Constraints:
    selector: dict[str, str] = field(default_factory=dict)
    terms: tuple[Term, ...] = ()  # The terms of the required node affinity, of which one must match.
    tolerations: tuple[Toleration, ...] | None = None  # None if they aren't known. All taints are then tolerated.

    def mismatch(self, name: str, labels: dict[str, str]) -> str | None:
        """Why the pod's selector or affinity rules this node out, or None."""
        for key, value in self.selector.items():
            if labels.get(key) != value:
                return f"the node lacks the label {key}={value}, which the pod selects"
        if self.terms and not any(term.matches(name, labels) for term in self.terms):
            return "the node does not match the pod's required node affinity"
        return None

    def untolerated(self, taints: tuple[Taint, ...], requested: Container[str]) -> Taint | None:
        """The first taint that keeps the pod away, or None. `requested` holds the names of the pod's resources."""
        if self.tolerations is None:
            return None
        for taint in taints:
            # GPU clusters run the admission plugin ExtendedResourceToleration. With that plugin, a pod that requests
            # nvidia.com/gpu tolerates the taint nvidia.com/gpu:NoSchedule.
            added = taint.key in requested and taint.effect == "NoSchedule"
            if not added and not any(toleration.tolerates(taint) for toleration in self.tolerations):
                return taint
        return None
