"""The recipes, from the checkout and from an installation outside it."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support.paths import ROOT, TOOLS, unavailable
from tests.support.standins import WITHOUT_TORCH, on_loopback

pytestmark = pytest.mark.slow

LOGIN_NODE = {**os.environ, "PYTHONPATH": str(WITHOUT_TORCH)}


def output_of(*command, code=0, **details):
    result = subprocess.run(
        list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, text=True, **details
    )
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize("name", ["kubeflow", "slurm"])
def test_dry_run_needs_no_cluster_and_leaves_a_preamble_that_binds(name, tmp_path):
    output = output_of(sys.executable, ROOT / f"recipes/{name}.py", "--dry-run", cwd=tmp_path, env=LOGIN_NODE)
    assert re.search(r"torchrun .*--nnodes 8 --nproc-per-node 8 .*/train\.numa\.sh", output)
    preamble = output.split()[-1]
    assert "code=bad-node" in output_of(sys.executable, preamble, env={"NEMO_NUMA_NODES": "999"}, code=78)


def install(requirement, venv):
    """Into a new venv. Returns its Python and its nemo-numa."""
    output_of(sys.executable, "-m", "venv", "--without-pip", venv)
    output_of(sys.executable, "-m", "pip", "--python", venv, "install", "--quiet", "--no-compile", requirement)
    return venv / "bin/python", venv / "bin/nemo-numa"


def test_installed_from_git_it_can_bind(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    _python, program = install(f"git+{ROOT.as_uri()}", tmp_path / "venv")
    assert "Every rank can start." in output_of(program, "check", "--numa-nodes", "0", cwd=tmp_path)


def test_installed_from_the_wheel_it_runs_the_same_job(tmp_path):
    output_of(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
    [wheel] = tmp_path.glob("*.whl")
    venv = tmp_path / "a venv"
    python, program = install(wheel, venv)

    # The base install has the command line and bind(), and names the extra that anything else needs.
    assert "Every rank can start." in output_of(program, "check", "--numa-nodes", "0", cwd=tmp_path)
    assert "cluster" in output_of(program, "--help", cwd=tmp_path)
    assert "pip install '.[cluster]'" in output_of(program, "cluster", "doctor", code=2, cwd=tmp_path)
    wrap = "from nemo_numa import *; bind(options=Options(numa_nodes=[0])); NumaPlugin()"
    assert "pip install '.[nemo-run]'" in output_of(python, "-c", wrap, code=1, cwd=tmp_path).splitlines()[-1]

    # Borrow NeMo-Run and torch. Their folder's own .pth files, which lead to the checkout, are not read.
    [site] = venv.glob("lib/python*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (venv / "bin/torchrun").write_text(f'#!/bin/sh\nexec "{python}" -m torch.distributed.run "$@"\n')
    (venv / "bin/torchrun").chmod(0o755)
    assert (site / "nemo_numa/py.typed").exists()
    assert str(site) in output_of(python, "-c", "import nemo_numa; print(nemo_numa.__file__)", cwd=tmp_path)
    output = output_of(
        *on_loopback(tmp_path, python, shutil.copytree(ROOT / "recipes", tmp_path / "recipes") / "local.py")
    )
    assert sorted(re.findall(r"\[nemo_numa\] .* rank=(\d) .* status=bound", output)) == ["0", "1"]
    assert output.count("memory policy prefer (many):") == 2
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < losses[0] / 4


def test_nemo_run_0_10():
    older = TOOLS / "nemo-run-0.10"
    if not older.is_dir():
        unavailable("nemo-run 0.10")
    env = {**os.environ, "PYTHONPATH": str(older)}
    assert (
        output_of(sys.executable, "-c", "import importlib.metadata as m; print(m.version('nemo_run'))", env=env)
        == "0.10.0\n"
    )
    files = [
        f"tests/submit/test_{name}.py"
        for name in ("kubeflow", "submit_command", "wrap_task", "wrapped_equals_unwrapped")
    ]
    cases = "default_pvc or workdir or stored or plugin or list_of or (test_script and torchrun and bash and inline)"
    output_of(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files, "-k", cases, env=env, cwd=ROOT)
