"""The settings that are compared: the baseline, and one or more candidates."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence

from nemo_numa._rank import options
from nemo_numa._rank.errors import InputError
from nemo_numa._rank.variables import RECORD_VARIABLE

MOST_CANDIDATES = 16
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")


class Side:
    """Each setting is `on`, `off`, `option=value` or `VARIABLE=value`. A side is bound unless it says otherwise."""

    def __init__(self, role: str, settings: Sequence[str]) -> None:
        self.role = role  # "baseline" or "candidate".
        self.label = " ".join(settings)
        self.in_words = f"binding {self.label}" if self.label in ("on", "off") else self.label

        self.variables: dict[str, str] = {}  # What the runs get in their environment.
        for name, value in map(_assignment, settings):
            if self.variables.setdefault(name, value) != value:
                cause = f"{self.label!r} sets {name} twice"
                raise InputError("bad-option", cause, "give the other values as --candidate")
        self.bound = options.read_flag(self.variables) is not False
        # The flag is set even for `off`, because a cluster may bind every job that does not opt out.
        self.variables[options.FLAG] = "1" if self.bound else "0"

        self.options = options.from_environment(self.variables)
        options.resolve(self.options, {})  # A bad value is refused before any run is spent.
        if self.options and not self.bound:
            cause = f"the options in {self.label!r} do nothing with binding off"
            raise InputError("bad-option", cause, "drop the options, or drop off")


class Sides:
    """The sides that the settings in `--baseline` and `--candidate` make."""

    def __init__(self, baseline: Sequence[str], candidate: Sequence[str]) -> None:
        self.candidates = [Side("candidate", settings) for settings in _combinations(candidate)]
        self.baseline = Side("baseline", baseline)
        self.all = [self.baseline, *self.candidates]
        # A bound side goes first, because only its log shows on which hosts the job runs.
        self.in_running_order = sorted([*self.candidates, self.baseline], key=lambda side: not side.bound)

        self.are_off_and_on = [side.label for side in self.all] == ["off", "on"]
        self.quotient = "on/off" if self.are_off_and_on else "candidate/baseline"
        self.has_several_candidates = len(self.candidates) > 1
        self.round_name = "round" if self.has_several_candidates else "pair"  # What one run of every side is called.

    def file_name(self, side: Side) -> str:
        if self.are_off_and_on:
            return side.label
        if self.has_several_candidates and side in self.candidates:
            return f"candidate{self.candidates.index(side) + 1}"
        return side.role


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
