"""Python's command line is read as Python reads it, and a launcher is known however it is started."""

import shlex
import subprocess
import sys

import pytest

from nemo_numa._rank.launchers import launcher_in
from nemo_numa._rank.python_command import parse_python

SHOW = "import sys; print(sys.argv[1:], sys.warnoptions, sys.flags.optimize)"


@pytest.mark.parametrize(
    "line",
    [
        "show.py -m x",
        "-W ignore -X utf8 show.py -W error",
        "-OWignore -m show -c x",
        "-Bumshow a",
        "-O -O -- show.py -- a",
        "--check-hash-based-pycs never show.py a",
        f"-Oc '{SHOW}' -m x",
        "-O - a",
    ],
)
def test_python_itself_agrees(tmp_path, line):
    (tmp_path / "show.py").write_text(SHOW)
    words = shlex.split(line)
    seen = subprocess.check_output([sys.executable, *words], cwd=tmp_path, input=SHOW, text=True)
    python = parse_python(words)
    warnings = [flag[2:] for flag in python.flags if flag.startswith("-W")]
    assert seen == f"{list(python.arguments)} {warnings} {python.flags.count('-O')}\n"
    assert python.program == {"script": "show.py", "module": "show", "code": SHOW, "stdin": ""}[python.kind]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("python -W ignore -m torch.distributed.run train.py", "torch.distributed.run"),
        ("python3.12 -X utf8 /venv/bin/accelerate launch", "accelerate launch"),
        ("time -p srun train", "srun"),
        ("nohup timeout 2h env A=1 mpirun solver", "mpirun"),
        ("command -v srun", None),
        ("python -c torchrun", None),
        ("python train.py torchrun", None),
        ("echo srun", None),
        ("time", None),
    ],
)
def test_launchers(line, name):
    found = launcher_in(line.split())
    assert (found and found[1]) == name
