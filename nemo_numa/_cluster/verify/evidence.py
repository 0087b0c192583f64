"""The evidence folder of `cluster verify`: the pods' logs and statuses, and a summary in Markdown."""

import re
from pathlib import Path

from nemo_numa._cluster.doctor.findings import Findings
from nemo_numa._files.outputs import save_text, writing
from nemo_numa._rank.errors import InputError, one_line

_REMEDY = "name another folder with --out"
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~#!$@]")


def _escaped(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text))


class EvidenceFolder:
    """The folder must be new or empty. It is made only when the first file is saved."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._names: list[str] = []
        with writing(folder, _REMEDY):
            if folder.exists() and any(folder.iterdir()):
                raise InputError("file-exists", f"{folder} is not empty", _REMEDY)

    def save(self, name: str, text: str) -> None:
        with writing(self.folder, _REMEDY):
            self.folder.mkdir(parents=True, exist_ok=True)
        save_text(self.folder / name, text, _REMEDY)
        self._names.append(name)

    def summarize(self, facts: dict[str, str], findings: Findings, result: str) -> None:
        lines = [f"## NUMA alignment on Kubernetes: {result}", ""]
        for name, value in facts.items():
            lines.append(f"- {name}: {_escaped(value)}")
        lines += ["", "| Check | Result | Detail | Remedy |", "|---|---|---|---|"]
        for check, finding in findings.items():
            cells = (check, finding.status, finding.detail, finding.remedy or "")
            lines.append(f"| {' | '.join(map(_escaped, cells))} |")
        files = ", ".join(f"`{name}`" for name in self._names)
        lines += ["", f"Evidence: {files}"]
        self.save("summary.md", "\n".join(lines) + "\n")
