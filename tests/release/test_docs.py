"""The pages on binding: their examples run. Of all pages: the links lead somewhere, and no code is missing."""

import re
import shlex

import pytest

from tests.support.docs import anchor_of, examples, run_examples, run_shell
from tests.support.paths import ROOT, require_program
from tests.support.standins import WITHOUT_TORCH, log_fields, on_loopback

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
ON_NODE_0 = {"NEMO_NUMA_NODES": "0,0,0,0,0,0,0,0"}


@pytest.mark.parametrize("page", ["options.md", "launchers.md", pytest.param("nemo-run.md", marks=pytest.mark.slow)])
def test_examples(page, tmp_path):
    (tmp_path / "recipes").symlink_to(ROOT / "recipes")
    env = {"PYTHONPATH": str(WITHOUT_TORCH)} if "nemo-run" in page else {"NEMO_NUMA_NODES": "0"}
    blocks = run_examples(f"training/{page}", tmp_path, env)
    programs = examples(f"training/{page}", "python")
    assert blocks or programs
    if programs:
        (tmp_path / "example.py").write_text("\n".join(programs))
        assert "bound" in run_shell("python example.py", tmp_path, {**env, **ON_NODE_0})


def run_on_loopback(script, folder):
    (folder / "train.py").write_text("print('trains with ' + open('/proc/self/numa_maps').readline().split(' ', 1)[1])")
    allow = ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", "MCA_rmaps_base_oversubscribe")
    env = {**ON_NODE_0, **{f"OMPI_{name}": "1" for name in allow}}
    return run_shell(f"{shlex.join(on_loopback(folder, 'bash', '-eo', 'pipefail', '-c', script))} 2>&1", folder, env)


@pytest.mark.slow
def test_commands_in_the_readme(tmp_path):
    [commands] = examples("../README.md", "bash")
    output = run_on_loopback(commands, tmp_path)
    assert "Every rank can start." in output and output.count("trains with prefer (many):0") == 8


@pytest.mark.slow
def test_getting_started(tmp_path):
    *steps, _compare = examples("getting-started.md", "bash")  # tests/commands/compare runs the last step.
    check, wrap, report = (run_on_loopback(step, tmp_path) for step in steps)
    assert "Every rank can start." in check
    assert wrap.count("trains with prefer (many):0") == 8
    assert "8 of 8 ranks: 8 bound." in report


@pytest.mark.slow
@pytest.mark.xdist_group("guest")
def test_getting_started_shows_what_check_prints(guest):
    [example] = examples("getting-started.md", "console")
    printed = guest.run(["python", "-m", "nemo_numa", "check"]).stdout
    assert printed.split() == example.split()[3:]


def test_getting_started_shows_the_real_log_keys(tmp_path):
    [line] = examples("getting-started.md#2-bind-the-job", "text")
    logged = run_shell("RANK=0 LOCAL_RANK=0 nemo-numa run -- true 2>&1", tmp_path, ON_NODE_0)
    assert list(log_fields(line)) == list(log_fields(logged))


@pytest.mark.slow
def test_mpirun_line(tmp_path):
    require_program("mpirun")
    (tmp_path / "solver").write_text("#!/bin/sh\nexec python train.py")
    (tmp_path / "solver").chmod(0o755)
    [line] = re.findall(r"`(mpirun --bind-to .*)`", (ROOT / "docs/training/launchers.md").read_text())
    assert run_on_loopback(line, tmp_path).count("trains with prefer (many):0") == 8


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    assert [page for page in pages if f"({page.relative_to(ROOT)})" not in readme.read_text()] == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    broken = []
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        if not file.exists() or (anchor and anchor not in anchors_in(file)):
            broken.append((target, anchor))
    assert broken == []


def anchors_in(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    return [anchor_of(heading) for heading in re.findall(r"^#+ (.*)", prose, re.MULTILINE)]


def test_every_error_and_warning_code_is_documented():
    sources = "".join(path.read_text() for path in ROOT.glob("nemo_numa/**/*.py"))
    codes = set(re.findall(r'(?:Error|Notice)\(\s*"([a-z-]+)",', sources))
    docs = "".join(page.read_text() for page in PAGES)
    assert len(codes) > 100
    assert sorted(code for code in codes if f"`{code}`" not in docs) == []
