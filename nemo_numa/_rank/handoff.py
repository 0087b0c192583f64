"""What a wrapped process hands to its descendants, as `key=value` pairs in NEMO_NUMA_HANDOFF."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from .variables import HANDOFF_VARIABLE, numbers_checksum, parse_pairs, placement_checksum


@dataclass(frozen=True)
class Handoff:
    arguments: dict[str, str] = field(default_factory=dict)  # Options that outrank the process's own variables.
    submitted: dict[str, str] = field(default_factory=dict)  # The submitter's options. Those variables outrank them.
    # The `Identity.signature` of an ancestor that has a launcher's numbers and is not bound. Children inherit RANK and
    # LOCAL_RANK, and must not be mistaken for new ranks.
    no_rank: str = ""

    @classmethod
    def read(cls, environ: Mapping[str, str]) -> Handoff | None:
        """None outside a wrapped job."""
        if not (text := environ.get(HANDOFF_VARIABLE)):
            return None
        no_rank = parse_pairs(text).get("no_rank", "")
        return cls(parse_pairs(text, "argument."), parse_pairs(text, "submitted."), no_rank)

    def export(self) -> None:
        """Set the variable. The two checksums are for the hook's first step, in `follow.watch`."""
        fields = {"numbers": numbers_checksum(dict(os.environ)), "placement": placement_checksum()}
        pairs = [f"{key}={value}" for key, value in fields.items()] + [f"no_rank={self.no_rank}"]
        for kind, values in (("argument", self.arguments), ("submitted", self.submitted)):
            pairs += [f"{kind}.{name}={''.join(text.split())}" for name, text in values.items()]
        os.environ[HANDOFF_VARIABLE] = " ".join(pairs)
