"""The rules that keep a pod off a node whatever the pod requests: node selector, node affinity and taints."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from nemo_numa._cluster.model.objects import Part, Text, at
from nemo_numa._cluster.names import VOLCANO_POLICY_ANNOTATION
from nemo_numa._files.validation import EMPTY, Many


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
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: Many[Text] = ()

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


class _Affinity(Part):
    required: NodeSelector = at("nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", default=EMPTY)


_AffinityUnlessEmpty = Annotated[_Affinity | None, BeforeValidator(lambda value: value or None)]


class Constraints(Part):
    """The fields of a pod template that choose nodes. These are also the fields that a TrainJob can override."""

    volcano_policy: Text | None = at("metadata", "annotations", VOLCANO_POLICY_ANNOTATION, default=None)
    node_selector: dict[str, Text] = at("spec", "nodeSelector", default=EMPTY)
    affinity: _AffinityUnlessEmpty = at("spec", "affinity", default=None)
    tolerations: Many[Toleration] = at("spec", "tolerations", default=())

    def objection(self, name: str, labels: dict[str, str] | None, taints: tuple[Taint, ...]) -> str | None:
        """Why the node's labels or taints rule the pod out, or None. A node without a Node object has no `labels`."""
        if labels is None:
            return None
        for key, value in self.node_selector.items():
            if labels.get(key) != value:
                return f"the node lacks the label {key}={value}, which the pod selects"
        required = self.affinity and self.affinity.required
        if required and required.node_selector_terms and not required.matches(name, labels):
            return "the node does not match the pod's required node affinity"
        for taint in taints:
            if not any(toleration.tolerates(taint) for toleration in self.tolerations):
                return f"the pod does not tolerate the taint {taint}"
        return None
