"""The commands in docs/plan.md and docs/nics.md work, and print what the pages show."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.captures.samples import CAPTURE, HWLOC, SMI
from tests.support.paths import ROOT

PAGES = (ROOT / "docs/plan.md").read_text() + (ROOT / "docs/nics.md").read_text()
EXAMPLES = re.findall(r"^```(sh|console)\n(.*?)^```", PAGES, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(("kind", "text"), EXAMPLES, ids=[f"{kind}{place}" for place, (kind, _) in enumerate(EXAMPLES)])
def test_an_example(tmp_path, kind, text):
    for name, sample in {"host.json": CAPTURE, "host.xml": HWLOC, "topo.txt": SMI}.items():
        shutil.copy(sample, tmp_path / name)
    script, shown = text.removeprefix("$ ").split("\n", 1) if kind == "console" else (text, None)
    environ = {**os.environ, "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    result = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environ, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    if shown:
        assert [line.rstrip() for line in result.stdout.splitlines()] == shown.splitlines()


def test_every_code_of_the_readers_and_the_plan_is_documented():
    names = ("plan", "request", "saving")
    files = [*ROOT.glob("nemo_numa/_captures/*.py"), *(ROOT / f"nemo_numa/_planning/{name}.py" for name in names)]
    codes = {code for file in files for code in re.findall(r'(?:Error|Notice)\(\s*"([a-z-]+)"', file.read_text())}
    assert len(codes) > 10
    assert {code for code in codes if f"`{code}`" not in PAGES} <= {"bad-option"}  # Shared by all the commands.
