"""The settings that are compared: the baseline, and one or more candidates."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nemo_numa._rank import options
from nemo_numa._rank.errors import InputError
from nemo_numa._rank.variables import RECORD_VARIABLE

MOST_CANDIDATES = 16
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")


@dataclass(frozen=True)
class Side:
    role: str  # "baseline" or "candidate".
    label: str  # The settings as the user wrote them.
    bound: bool
    variables: dict[str, str]  # What the runs get in their environment. This always includes the binding flag.

    @property
    def binding(self) -> str:
        return "on" if self.bound else "off"

    @property
    def options(self) -> dict[str, str]:
        return options.from_environment(self.variables)

    @property
    def in_words(self) -> str:
        return f"binding {self.label}" if self.label in ("on", "off") else self.label


@dataclass(frozen=True)
class Sides:
    baseline: Side
    candidates: tuple[Side, ...]

    @property
    def all(self) -> list[Side]:
        return [self.baseline, *self.candidates]

    @property
    def in_running_order(self) -> list[Side]:
        """A bound side goes first, because only its log shows on which hosts the job runs."""
        return sorted([*self.candidates, self.baseline], key=lambda side: not side.bound)

    @property
    def are_off_and_on(self) -> bool:
        return [side.label for side in self.all] == ["off", "on"]

    @property
    def has_several_candidates(self) -> bool:
        return len(self.candidates) > 1

    @property
    def round_name(self) -> str:
        """What one run of every side is called."""
        return "round" if self.has_several_candidates else "pair"

    def file_name(self, side: Side) -> str:
        if self.are_off_and_on:
            return side.label
        if self.has_several_candidates and side in self.candidates:
            return f"candidate{self.candidates.index(side) + 1}"
        return side.role


def choose_sides(baseline: Sequence[str] = (), candidate: Sequence[str] = ()) -> Sides:
    """Each setting is `on`, `off`, `option=value` or `VARIABLE=value`. A side is bound unless it says otherwise."""
    candidates = tuple(_side("candidate", settings) for settings in _combinations(candidate or ["on"]))
    return Sides(_side("baseline", baseline or ["off"]), candidates)


def refuse_inherited_binding(sides: Sides, environ: Mapping[str, str]) -> None:
    """A run inherits our own CPUs and memory policy, and its log would not show that."""
    if environ.get(RECORD_VARIABLE) and not all(side.bound for side in sides.all):
        cause = f"compare was started by a bound process ({RECORD_VARIABLE} is set), so its 'off' runs would be bound"
        raise InputError("off-run-bound", cause, "start compare unbound, and put nemo-numa run after the --")


def _combinations(settings: Sequence[str]) -> list[tuple[str, ...]]:
    """Each candidate's settings. `cpus=node cpus=socket A=1` gives `cpus=node A=1` and `cpus=socket A=1`."""
    choices: dict[str, dict[str, str]] = {}  # By variable, and then by value.
    for setting in settings:
        name, value = _assignment(setting)
        choices.setdefault(name, {})[value] = setting
    count = math.prod(map(len, choices.values()))
    if count > MOST_CANDIDATES:
        cause = f"the settings combine into {count} candidates, over the limit of {MOST_CANDIDATES}"
        raise InputError("bad-option", cause, "vary one option at a time")
    return list(itertools.product(*(values.values() for values in choices.values())))


def _side(role: str, settings: Sequence[str]) -> Side:
    label = " ".join(settings)
    variables: dict[str, str] = {}
    for name, value in map(_assignment, settings):
        if variables.setdefault(name, value) != value:
            raise InputError("bad-option", f"{label!r} sets {name} twice", "give the other values as --candidate")
    bound = options.read_flag(variables) is not False
    # The flag is set even for `off`, because a cluster may bind every job that does not opt out.
    side = Side(role, label, bound, {**variables, options.FLAG: "1" if bound else "0"})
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
