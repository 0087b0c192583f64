"""The examples in the documentation."""

import os
import re
import subprocess
import sys

from tests.support.paths import ROOT


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def text_of(page):
    """A page under docs/, or with `page#anchor` one of its sections at the second level."""
    name, _, anchor = page.partition("#")
    text = (ROOT / "docs" / name).read_text()
    if not anchor:
        return text
    [section] = [part for part in text.split("\n## ") if anchor_of(part.partition("\n")[0]) == anchor]
    return section


def examples(page, *languages):
    """The fenced blocks of a page or a section."""
    pattern = rf"^```(?:{'|'.join(languages)})\n(.*?)^```"
    return re.findall(pattern, text_of(page), re.DOTALL | re.MULTILINE)


def run_shell(script, folder, env=None):
    """Run an example in `folder`, whose programs come first on PATH, and return what it printed."""
    path = f"{folder}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    command = ["bash", "-eo", "pipefail", "-c", script]
    environment = {**os.environ, "PATH": path, **(env or {})}
    result = subprocess.run(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, script + result.stdout + result.stderr
    return result.stdout


def run_examples(page, folder, env=None):
    """Run each shell block of a page, and return how many there were."""
    return len([run_shell(block, folder, env) for block in examples(page, "bash", "sh")])
