"""The pages on binding: their examples run. Of all pages: the links lead somewhere, and no code is missing."""

import re
import shlex

import pytest

from tests.support.docs import examples, run_examples, run_shell
from tests.support.paths import ROOT, require_program
from tests.support.standins import on_loopback

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ON_NODE_0 = {"NEMO_NUMA_NODES": "0,0,0,0,0,0,0,0"}


@pytest.mark.parametrize("page", ["options.md", "how-it-works.md", pytest.param("nemo-run.md", marks=pytest.mark.slow)])
def test_examples(page, tmp_path):
    (tmp_path / "recipes").symlink_to(ROOT / "recipes")
    assert run_examples(page, tmp_path, {} if "nemo-run" in page else {"NEMO_NUMA_NODES": "0"})
    if programs := examples(page, "python"):
        (tmp_path / "example.py").write_text("\n".join(programs))
        assert "bound" in run_shell("python example.py", tmp_path, ON_NODE_0)


@pytest.mark.slow
def test_three_line_change_in_the_readme(tmp_path):
    [diff] = examples("../README.md", "diff")
    change = "".join(f"    {line[1:]}\n" for line in diff.splitlines())
    (tmp_path / "recipe.py").write_text(f"""
import nemo_run as run
task, executor = run.Script(inline="echo $NEMO_NUMA_BOUND >{tmp_path}/marker"), run.LocalExecutor()
with run.Experiment("readme") as experiment:
{change}
    experiment.run()
""")
    run_shell("python recipe.py", tmp_path, ON_NODE_0)
    assert "status=bound" in (tmp_path / "marker").read_text()


@pytest.mark.slow
def test_run_under_each_launcher(tmp_path):
    (tmp_path / "train.py").write_text("import os; assert os.environ['NEMO_NUMA_BOUND']")
    (tmp_path / "solver").write_text("#!/bin/sh\nexec python train.py")
    (tmp_path / "solver").chmod(0o755)
    (tmp_path / "srun").write_text('#!/bin/sh\nSLURM_LOCALID=0 NEMO_NUMA_NODES=0 exec "$@"')
    (tmp_path / "srun").chmod(0o755)
    require_program("mpirun")
    allow = {
        f"OMPI_{name}": "1"
        for name in ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", "MCA_rmaps_base_oversubscribe")
    }
    [commands] = examples("how-it-works.md", "text")
    log = run_shell(
        f"{shlex.join(on_loopback(tmp_path, 'bash', '-ec', commands))} 2>&1", tmp_path, {**ON_NODE_0, **allow}
    )
    assert log.count("status=bound") == 8 + 1 + 8


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text()
        headings = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"#+ (.*)", text)]
        assert not anchor or anchor in headings, (target, anchor)


def test_every_error_and_warning_code_is_documented():
    sources = "".join(path.read_text() for path in ROOT.glob("nemo_numa/**/*.py"))
    codes = set(re.findall(r'(?:Error|Notice)\(\s*"([a-z-]+)",', sources))
    docs = "".join(page.read_text() for page in PAGES)
    assert len(codes) > 100
    assert sorted(code for code in codes if f"`{code}`" not in docs) == []
