"""The two settings that are compared: the baseline and the candidate."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nemo_numa._rank import options
from nemo_numa._rank.errors import InputError
from nemo_numa._rank.variables import RECORD_VARIABLE

_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")


@dataclass(frozen=True)
class Side:
    label: str  # The settings as the user wrote them.
    bound: bool
    variables: dict[str, str]  # What the runs get in their environment. This always includes the binding flag.

    @property
    def binding(self) -> str:
        return "on" if self.bound else "off"

    @property
    def options(self) -> dict[str, str]:
        return options.from_environment(self.variables)


@dataclass(frozen=True)
class Sides:
    baseline: Side
    candidate: Side

    @property
    def are_off_and_on(self) -> bool:
        return (self.baseline.label, self.candidate.label) == ("off", "on")

    def side(self, is_candidate: bool) -> Side:
        return self.candidate if is_candidate else self.baseline

    def file_name(self, is_candidate: bool) -> str:
        return self.side(is_candidate).label if self.are_off_and_on else role(is_candidate)

    def in_words(self, is_candidate: bool) -> str:
        label = self.side(is_candidate).label
        return f"binding {label}" if label in ("on", "off") else label


def role(is_candidate: bool) -> str:
    return "candidate" if is_candidate else "baseline"


def choose_sides(baseline: Sequence[str] = (), candidate: Sequence[str] = ()) -> Sides:
    """Each setting is `on`, `off`, `option=value` or `VARIABLE=value`. A side is bound unless it says otherwise."""
    return Sides(_side(baseline or ["off"]), _side(candidate or ["on"]))


def refuse_inherited_binding(sides: Sides, environ: Mapping[str, str]) -> None:
    """A run inherits our own CPUs and memory policy, and its log would not show that."""
    if environ.get(RECORD_VARIABLE) and not (sides.baseline.bound and sides.candidate.bound):
        cause = f"compare was started by a bound process ({RECORD_VARIABLE} is set), so its 'off' runs would be bound"
        raise InputError("off-run-bound", cause, "start compare unbound, and put nemo-numa run after the --")


def _side(settings: Sequence[str]) -> Side:
    label = " ".join(settings)
    variables: dict[str, str] = {}
    for name, value in map(_assignment, settings):
        if variables.setdefault(name, value) != value:
            raise InputError("bad-option", f"{label!r} sets {name} twice", f"give each side one value for {name}")
    bound = options.read_flag(variables) is not False
    # The flag is set even for `off`, because a cluster may bind every job that does not opt out.
    side = Side(label, bound, {**variables, options.FLAG: "1" if bound else "0"})
    options.resolve(side.options, {})  # A bad value is refused before any run is spent.
    if side.options and not bound:
        raise InputError(
            "bad-option", f"the options in {label!r} do nothing with binding off", "drop the options, or drop off"
        )
    return side


def _assignment(setting: str) -> tuple[str, str]:
    if setting in ("on", "off"):
        return options.FLAG, setting
    name, has_value, value = setting.partition("=")
    option = options.OPTIONS.get(name.replace("-", "_"))
    if has_value and option:
        return option.variable, value
    if has_value and _VARIABLE.fullmatch(name):
        return name, value
    remedy = f"use on, off, VARIABLE=VALUE, or OPTION=VALUE with one of {', '.join(options.OPTIONS)}"
    raise InputError("bad-option", f"{setting[:80]!r} is no setting", remedy)
