"""The folder that a run of verify leaves behind."""

from __future__ import annotations

import re
from pathlib import Path

from nemo_numa._cluster.doctor.findings import Finding, any_failed
from nemo_numa._rank.errors import InputError, one_line

_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~#!$@]")


def _escaped(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text))


class Evidence:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._names: list[str] = []
        try:
            taken = folder.exists() and any(folder.iterdir())
        except OSError as error:
            raise self._unwritable(error) from None
        if taken:
            raise InputError("file-exists", f"{folder} is not empty", "name another folder with --out")

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(
            "unwritable-file", f"cannot write in {self.folder}: {error.strerror}", "name another with --out"
        )

    def save(self, name: str, text: str) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text, encoding="utf-8", errors="replace")
        except OSError as error:
            raise self._unwritable(error) from None
        self._names.append(name)

    def summarize(self, facts: dict[str, str], findings: list[Finding], *, finished: bool) -> None:
        result = "FAIL" if any_failed(findings) else "PASS" if finished else "stopped early"
        rows = [(one.check, one.status.value, one.detail, one.remedy or "") for one in findings]
        lines = [
            f"## NUMA alignment on Kubernetes: {result}",
            "",
            *(f"- {name}: {_escaped(value)}" for name, value in facts.items()),
            "",
            "| Check | Result | Detail | Remedy |",
            "|---|---|---|---|",
            *(f"| {' | '.join(map(_escaped, row))} |" for row in rows),
            "",
            f"Evidence: {', '.join(f'`{name}`' for name in self._names)}",
        ]
        self.save("summary.md", "\n".join(lines) + "\n")
